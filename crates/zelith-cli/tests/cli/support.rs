//! Starting the program, and judging how it ended.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use tempfile::TempDir;
use zelith_rigs::{Rig, python};

/// The path of the program, for `Rig::command`.
pub const ZELITH: &str = env!("CARGO_BIN_EXE_zelith");

/// The program with no rig, given the words of `line`.
pub fn zelith(line: &str) -> Command {
    let mut command = Command::new(ZELITH);
    command.args(line.split_whitespace());
    command
}

/// The program on `rig`, given the words of `line`.
pub fn on(rig: &Rig, line: &str) -> Command {
    let mut command = rig.command(ZELITH);
    command.args(line.split_whitespace());
    command
}

/// A test that was started by `nohup` or a script's `&` would pass on that these are ignored.
fn heed_signals() -> std::io::Result<()> {
    for signal in [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT] {
        // SAFETY: the default action needs no handler.
        unsafe { libc::signal(signal, libc::SIG_DFL) };
    }
    Ok(())
}

/// What a program printed.
pub struct Printed {
    pub stdout: String,
    pub stderr: String,
}

/// Runs `command`, which must end with this exit status and no misuse of Level Zero.
#[track_caller]
pub fn exits_with(status: i32, command: &mut Command) -> Printed {
    let output: Output = command.output().expect("the program starts");
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    let (stdout, stderr) = (text(&output.stdout), text(&output.stderr));
    assert_eq!(output.status.code(), Some(status), "{command:?}\n{stdout}\n{stderr}");
    assert!(!stderr.contains("internal fault"), "{stderr}");
    assert!(str::from_utf8(&output.stdout).is_ok(), "this is not UTF-8: {stdout}");
    Rig::assert_clean(&output);
    Printed { stdout, stderr }
}

/// Runs `command`, which must succeed.
#[track_caller]
pub fn succeeds(command: &mut Command) -> Printed {
    exits_with(0, command)
}

/// A temporary folder that programs run in, and that NumPy and ONNX fill and inspect.
pub struct Folder(TempDir);

/// What the scripts of [`Folder::python`] can use.
const PRELUDE: &str = concat!(
    include_str!("../../../../benchmarks/arrays.py"),
    include_str!("../../../../benchmarks/weights.py"),
    "import json, os, numpy as np, onnx, onnx.parser
same, error = np.testing.assert_array_equal, same_type_error
def model(name, graph):
    onnx.save(onnx.parser.parse_model('<ir_version: 8, opset_import: [\"\": 17]>' + graph), name)
"
);

impl Folder {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    /// A folder in which `script` has run.
    #[track_caller]
    pub fn made_by(script: &str) -> Self {
        let folder = Self::new();
        folder.python(script);
        folder
    }

    pub fn join(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    #[track_caller]
    pub fn python(&self, script: &str) {
        succeeds(python().args(["-c", &format!("{PRELUDE}{script}")]).current_dir(&self.0));
    }

    /// The program in this folder, with no GPU, its own caches, and no hub.
    pub fn zelith(&self, line: &str) -> Command {
        let mut command = self.prepared(zelith(line));
        command.env("ZE_ENABLE_ALT_DRIVERS", self.join("no-driver.so"));
        command.env("ZELITH_CACHE_DIR", self.join(".cache"));
        command
    }

    /// The program in this folder, on `rig`.
    pub fn zelith_on(&self, rig: &Rig, line: &str) -> Command {
        self.prepared(on(rig, line))
    }

    fn prepared(&self, mut command: Command) -> Command {
        for (name, _) in std::env::vars_os() {
            if name.to_string_lossy().starts_with("HF_") {
                command.env_remove(name);
            }
        }
        command.current_dir(&self.0).env("HF_HOME", self.join(".cache/hub"));
        command.env("HF_HUB_OFFLINE", "1").env("NO_PROXY", "127.0.0.1");
        // SAFETY: `signal` may be called between a fork and an exec.
        unsafe { command.pre_exec(heed_signals) };
        command
    }

    pub fn json(&self, name: &str) -> serde_json::Value {
        read_json(&self.join(name))
    }

    /// Runs `command`, which must fail with one message that holds all of `words`, and must
    /// leave no file behind.
    #[track_caller]
    pub fn assert_refuses(&self, command: &mut Command, words: &[&str]) {
        let before = self.listing();
        let Printed { stderr, .. } = exits_with(1, command);
        assert_eq!(stderr.matches("error: ").count(), 1, "{stderr}");
        let (_, message) = stderr.split_once("error: ").unwrap();
        assert!(words.iter().all(|word| message.contains(word)), "{words:?} in: {message}");
        assert_eq!(self.listing(), before);
    }

    /// The names and sizes of the files, apart from the caches.
    fn listing(&self) -> BTreeMap<OsString, u64> {
        let entries = fs::read_dir(&self.0).unwrap().map(Result::unwrap);
        let files = entries.filter(|entry| entry.file_name() != ".cache");
        files.map(|entry| (entry.file_name(), entry.metadata().unwrap().len())).collect()
    }
}

pub fn read_json(path: &Path) -> serde_json::Value {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

/// The writing end of a pipe that nobody reads.
pub fn closed_pipe() -> std::io::PipeWriter {
    std::io::pipe().unwrap().1
}
