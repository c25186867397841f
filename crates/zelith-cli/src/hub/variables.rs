//! Environment variables, read as Hugging Face's own tools read them.
//!
//! The older `HUGGINGFACE_HUB_CACHE`, `HUGGING_FACE_HUB_TOKEN` and `TRANSFORMERS_OFFLINE` count
//! too, unless their newer names are set.

use std::path::PathBuf;
use std::time::Duration;
use std::{env, fs};

use anyhow::{Context, Result, ensure};

pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);

pub fn endpoint() -> String {
    let endpoint = variable("HF_ENDPOINT").unwrap_or_else(|| "https://huggingface.co".into());
    endpoint.trim_end_matches('/').to_owned()
}

pub fn cache_folder() -> Result<PathBuf> {
    let stated = path_in("HF_HUB_CACHE").or_else(|| path_in("HUGGINGFACE_HUB_CACHE"));
    let folder = stated.or_else(|| Some(home()?.join("hub")));
    folder.context("there is no home folder to keep models in: set HF_HOME")
}

/// The name of the variable that forbids the network, if one does.
pub fn offline() -> Option<&'static str> {
    let mut names = ["HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"].into_iter();
    names.find(|name| variable(name).is_some()).filter(|name| is_on(name))
}

pub fn token() -> Result<Option<String>> {
    if is_on("HF_HUB_DISABLE_IMPLICIT_TOKEN") {
        return Ok(None);
    }
    let stated = variable("HF_TOKEN").or_else(|| variable("HUGGING_FACE_HUB_TOKEN"));
    let token = stated.or_else(|| {
        let file = path_in("HF_TOKEN_PATH").or_else(|| Some(home()?.join("token")))?;
        fs::read_to_string(file).ok()
    });
    let token = token.unwrap_or_default().trim().to_owned();
    ensure!(
        token.bytes().all(|byte| byte.is_ascii_graphic()),
        "the token in HF_TOKEN or its file holds characters that no token has: set it again"
    );
    Ok(Some(token).filter(|token| !token.is_empty()))
}

pub fn hides_progress() -> bool {
    is_on("HF_HUB_DISABLE_PROGRESS_BARS")
}

/// How long a download may be silent.
pub fn download_timeout() -> Duration {
    seconds_in("HF_HUB_DOWNLOAD_TIMEOUT").unwrap_or(DEFAULT_TIMEOUT)
}

/// How long a question about a file may go unanswered.
pub fn metadata_timeout() -> Duration {
    seconds_in("HF_HUB_ETAG_TIMEOUT").unwrap_or_else(download_timeout)
}

/// huggingface_hub's rule, not that of zelith's cache: one for all platforms, with `~` and `$` expanded.
fn home() -> Option<PathBuf> {
    let caches = path_in("XDG_CACHE_HOME").or_else(|| Some(env::home_dir()?.join(".cache")));
    path_in("HF_HOME").or_else(|| Some(caches?.join("huggingface")))
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

fn is_on(name: &str) -> bool {
    variable(name).is_some_and(|value| ["1", "on", "yes", "true"].contains(&&*value.to_lowercase()))
}

fn seconds_in(name: &str) -> Option<Duration> {
    let seconds = variable(name)?.trim().parse::<u32>().ok().filter(|&seconds| seconds > 0)?;
    Some(Duration::from_secs(seconds.into()))
}

/// A path may start with `~`, and may name other variables, as in `$SCRATCH/models`.
fn path_in(name: &str) -> Option<PathBuf> {
    let value = env::var_os(name).filter(|value| !value.is_empty())?;
    let path = match value.to_str() {
        Some(text) => PathBuf::from(&*shellexpand::env_with_context_no_errors(text, variable)),
        None => PathBuf::from(value),
    };
    match (path.strip_prefix("~"), env::home_dir()) {
        (Ok(rest), Some(home)) => Some(home.join(rest)),
        _ => Some(path),
    }
}
