//! Both sides of a trial: a copy of this program builds sample kernels, and may die of it.

use std::ffi::OsString;
use std::io::{self, Read};
use std::process::{Command, ExitCode, ExitStatus, Stdio};
use std::sync::mpsc;
use std::time::Duration;
use std::{env, thread};

use anyhow::{Context as _, Result};
use zelith_runtime::sys::ZE_RESULT_ERROR_MODULE_BUILD_FAILURE;
use zelith_runtime::{Context, ContextOptions, Error};

use super::samples;
use crate::console;

/// The child's first argument. The GPU's number and the extensions follow. It is no part of the
/// command's interface, so the parser of the command line does not know it.
const REQUEST: &str = "--internal-try-extensions";
/// The child prints this line when nothing but the compiler can stop it any more.
const BUILDING: &str = "zelith: building\n";
/// The child's status if something other than the compiler stopped it all the same.
const GAVE_UP: u8 = 75;
/// The samples take well under a second.
const PATIENCE: Duration = Duration::from_secs(60);
const MAX_QUOTED_CHARACTERS: usize = 200;

pub enum Outcome {
    Built,
    /// The compiler died, hung or refused, in this way.
    Failed(String),
    /// The trial says nothing about the compiler, for this reason.
    Unknown(String),
}

pub fn try_in_child(gpu: usize, extensions: &[&str]) -> Outcome {
    let _span = tracing::debug_span!("try_extensions", gpu).entered();
    let (status, printed) = match run_child(gpu, extensions) {
        Ok(ended) => ended,
        Err(error) => return Outcome::Unknown(error.to_string()),
    };
    let Some((_, while_building)) = printed.split_once(BUILDING) else {
        return Outcome::Unknown(printed);
    };
    match status {
        None => Outcome::Failed(format!("it did not finish within {PATIENCE:?}")),
        Some(status) if status.success() => Outcome::Built,
        Some(status) if status.code() == Some(GAVE_UP.into()) || was_stopped(status) => {
            Outcome::Unknown(printed)
        }
        Some(status) => {
            let line = while_building.lines().next().unwrap_or("no message");
            let line: String = line.chars().take(MAX_QUOTED_CHARACTERS).collect();
            Outcome::Failed(format!("{status}; {line}"))
        }
    }
}

/// How the child ended, unless it had to be killed, and all that it printed.
fn run_child(gpu: usize, extensions: &[&str]) -> io::Result<(Option<ExitStatus>, String)> {
    let (mut reader, writer) = io::pipe()?;
    let mut child = Command::new(env::current_exe()?)
        .args(linker_arguments())
        .args([REQUEST, &gpu.to_string()])
        .args(extensions)
        .stdin(Stdio::null())
        .stdout(writer.try_clone()?)
        .stderr(writer)
        .spawn()?;
    let (ended, has_ended) = mpsc::channel();
    thread::spawn(move || {
        let mut printed = Vec::new();
        reader.read_to_end(&mut printed).ok();
        ended.send(String::from_utf8_lossy(&printed).into_owned()).ok();
    });
    if let Ok(printed) = has_ended.recv_timeout(PATIENCE) {
        return Ok((Some(child.wait()?), printed));
    }
    child.kill()?;
    // A process that is stuck in the kernel's driver does not die, and so is not waited for.
    Ok((None, has_ended.recv_timeout(Duration::from_secs(1)).unwrap_or_default()))
}

/// What must precede this program's arguments. Run by hand, a dynamic linker is the process's
/// executable, and hides its own arguments and the program's path. The kernel still has them.
#[cfg(target_os = "linux")]
fn linker_arguments() -> Vec<OsString> {
    let line = std::fs::read("/proc/self/cmdline").unwrap_or_default();
    let words: Vec<&[u8]> =
        line.strip_suffix(b"\0").unwrap_or(&line).split(|&byte| byte == 0).collect();
    let hidden = words.len().saturating_sub(env::args_os().len());
    let word = |bytes: &[u8]| std::os::unix::ffi::OsStringExt::from_vec(bytes.to_vec());
    words.into_iter().skip(1).take(hidden).map(word).collect()
}

#[cfg(not(target_os = "linux"))]
fn linker_arguments() -> Vec<OsString> {
    Vec::new()
}

/// Whether somebody else ended the process.
#[cfg(target_os = "linux")]
fn was_stopped(status: ExitStatus) -> bool {
    let signal = std::os::unix::process::ExitStatusExt::signal(&status);
    signal.is_some_and(|signal| !super::crash::FAULTS.contains(&signal))
}

#[cfg(not(target_os = "linux"))]
fn was_stopped(status: ExitStatus) -> bool {
    const CONTROL_C_EXIT: u32 = 0xc000_013a;
    status.code() == Some(CONTROL_C_EXIT.cast_signed())
}

/// If this process is the child of a trial, does its work.
pub fn serve_if_asked() -> Option<ExitCode> {
    let mut arguments = env::args_os().skip(1);
    if arguments.next()? != REQUEST {
        return None;
    }
    let arguments: Vec<String> = arguments.map(|word| word.to_string_lossy().into()).collect();
    let Err(error) = build_samples(&arguments) else { return Some(ExitCode::SUCCESS) };
    console::line(&error);
    let is_refused = matches!(
        error.downcast_ref(),
        Some(Error::Build { code: ZE_RESULT_ERROR_MODULE_BUILD_FAILURE, .. })
    );
    Some(if is_refused { ExitCode::FAILURE } else { GAVE_UP.into() })
}

fn build_samples(arguments: &[String]) -> Result<()> {
    let (gpu, extensions) = arguments.split_first().context("no GPU is named")?;
    let devices = zelith_runtime::devices()?;
    let device = devices.get(gpu.parse::<usize>()?).context("there is no such GPU")?;
    let context = Context::with_options(device, ContextOptions::default().module_cache(None))?;
    let samples = extensions.iter().map(|extension| samples::using(extension, device));
    let samples = samples.collect::<Result<Vec<_>>>()?;
    console::line(BUILDING.trim_end());
    for (module, options) in samples {
        context.module_with(module.spirv(), &options)?;
    }
    Ok(())
}
