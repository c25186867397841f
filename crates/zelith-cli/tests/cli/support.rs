//! Starting the program, and judging how it ended.

use std::process::{Command, Output};

use zelith_rigs::Rig;

/// The path of the program, for `Rig::command`.
pub const ZELITH: &str = env!("CARGO_BIN_EXE_zelith");

/// The program with no rig, given the words of `line`.
pub fn zelith(line: &str) -> Command {
    let mut command = Command::new(ZELITH);
    command.args(line.split_whitespace());
    command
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
    Rig::assert_clean(&output);
    Printed { stdout, stderr }
}

/// Runs `command`, which must succeed.
#[track_caller]
pub fn succeeds(command: &mut Command) -> Printed {
    exits_with(0, command)
}
