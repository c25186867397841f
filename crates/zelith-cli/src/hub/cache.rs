//! Hugging Face's own cache folder, so that a model is shared with the other tools that use it.

use std::env;
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::download::Client;
use super::variables::{is_on, path_in, variable};
use crate::interrupt;
use crate::output::temporary_beside;

const BRANCH: &str = "main";

/// One model of the hub. All its files come from the commit that was current when the first was fetched.
pub struct Repository {
    id: String,
    folder: PathBuf,
    home: PathBuf,
}

impl Repository {
    pub fn new(id: &str) -> Result<Self> {
        let caches = path_in("XDG_CACHE_HOME").or_else(|| Some(env::home_dir()?.join(".cache")));
        let home = path_in("HF_HOME").or_else(|| Some(caches?.join("huggingface")));
        let home = home.context("there is no home folder to keep models in: set HF_HOME")?;
        let cache = path_in("HF_HUB_CACHE").unwrap_or_else(|| home.join("hub"));
        let folder = cache.join(format!("models--{}", id.replace('/', "--")));
        Ok(Self { id: id.to_owned(), folder, home })
    }

    /// The path of `file`, which is downloaded unless it is cached. `None` if the model lacks it.
    pub fn fetch(&self, file: &str) -> Result<Option<PathBuf>> {
        let reference = self.folder.join("refs").join(BRANCH);
        let pinned = fs::read_to_string(&reference).ok().map(|text| text.trim().to_owned());
        let pinned = pinned.filter(|text| is_commit(text));
        let entry = |kind: &str, commit: &str| self.folder.join(kind).join(commit).join(file);
        match &pinned {
            Some(commit) if entry("snapshots", commit).is_file() => {
                return Ok(Some(entry("snapshots", commit)));
            }
            Some(commit) if entry(".no_exist", commit).is_file() => return Ok(None),
            _ => {}
        }
        ensure!(!is_on("HF_HUB_OFFLINE"), "it is not cached, and HF_HUB_OFFLINE is set");

        let endpoint = variable("HF_ENDPOINT").unwrap_or_else(|| "https://huggingface.co".into());
        let revision = pinned.as_deref().unwrap_or(BRANCH);
        let url =
            format!("{}/{}/resolve/{revision}/{file}", endpoint.trim_end_matches('/'), self.id);
        let client = Client::new(self.token());
        let Some(remote) = client.describe(&url)? else {
            if let Some(commit) = &pinned {
                // The mark only saves a request, and the cache may be read-only.
                let _ = store(&entry(".no_exist", commit), |_| Ok(()));
            }
            return Ok(None);
        };
        let commit = pinned.clone().or_else(|| remote.commit.clone().filter(|id| is_commit(id)));
        let commit = commit.with_context(|| format!("{endpoint} does not answer as a hub does"))?;
        let path = entry("snapshots", &commit);
        // An unfinished file can be gigabytes long, so Ctrl-C must not leave it behind.
        interrupt::deferred(|ctrl_c| {
            store(&path, |out| client.download(&url, file, remote.size, &mut ctrl_c.guard(out)))
        })?;
        if pinned.is_none() {
            store(&reference, |out| Ok(out.write_all(commit.as_bytes())?))?;
        }
        Ok(Some(path))
    }

    fn token(&self) -> Option<String> {
        let file = path_in("HF_TOKEN_PATH").unwrap_or_else(|| self.home.join("token"));
        let token = variable("HF_TOKEN").or_else(|| fs::read_to_string(file).ok())?;
        let wanted = !token.trim().is_empty() && !is_on("HF_HUB_DISABLE_IMPLICIT_TOKEN");
        wanted.then(|| token.trim().to_owned())
    }
}

/// Fills a file of the cache, which gets its name only once it is complete.
fn store(path: &Path, fill: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    let advice = || format!("cannot write {} (HF_HOME moves the cache)", path.display());
    path.parent().map_or(Ok(()), fs::create_dir_all).with_context(advice)?;
    let mut file = temporary_beside(path).with_context(advice)?;
    fill(&mut file)?;
    file.as_file().sync_data().with_context(advice)?;
    file.persist(path).map(drop).with_context(advice)
}

fn is_commit(text: &str) -> bool {
    text.len() == 40 && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}
