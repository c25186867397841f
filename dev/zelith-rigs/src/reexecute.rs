//! Runs one closure of a test in a process of its own.
//!
//! The loader reads its environment once, so each rig needs a fresh process. That process runs the same test
//! again, passes over the closures before the one that it was started for, runs that one and exits.

use std::cell::Cell;
use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};

/// Holds, in a child, the position of its closure among those of the test.
pub(crate) const POSITION: &str = "ZELITH_RIG_RUN";
const FINISHED: &str = "zelith-rigs: the closure ran to its end";

thread_local! {
    static CLOSURES_SEEN: Cell<usize> = const { Cell::new(0) };
}

/// Runs `body` as [`Rig::run`](crate::Rig::run) does, in the process that `command` makes of the test
/// program's path. `rig` names that process in messages.
#[track_caller]
pub fn in_own_process(rig: &str, command: impl FnOnce(&Path) -> Command, body: impl FnOnce()) {
    let position = CLOSURES_SEEN.replace(CLOSURES_SEEN.get() + 1);
    match std::env::var(POSITION).ok().and_then(|wanted| wanted.parse::<usize>().ok()) {
        Some(wanted) if position < wanted => {}
        Some(wanted) => {
            assert_eq!(position, wanted, "Rig::run cannot be nested; use Rig::command inside it");
            body();
            writeln!(std::io::stdout(), "\n{FINISHED}").expect("the log is writable");
            std::process::exit(0);
        }
        None => supervise(
            rig,
            position,
            command(&std::env::current_exe().expect("the test program has a path")),
        ),
    }
}

#[track_caller]
fn supervise(rig: &str, position: usize, mut child: Command) {
    let thread = std::thread::current();
    let test = thread
        .name()
        .filter(|&name| name != "main")
        .expect("call Rig::run on the thread of a #[test]");
    // The child exits without dropping the test's locals, so its temporary files go where they are swept up.
    let scratch = tempfile::tempdir().expect("a temporary folder");
    let log_path = scratch.path().join("log");
    let log = File::create(&log_path).expect("a temporary file");
    child.args([test, "--exact", "--nocapture", "--include-ignored", "--test-threads=1"]);
    child.env(POSITION, position.to_string()).env("TMPDIR", scratch.path());
    child.stdin(Stdio::null()).stdout(log.try_clone().expect("a second handle")).stderr(log);
    let status = child.status().expect("the test program starts again");
    let printed =
        String::from_utf8_lossy(&fs::read(log_path).expect("the log is readable")).into_owned();

    // A failed test skips its destructors, so the leak checker's table would only bury the failure.
    let failure = printed.split("Check balance of create/destroy calls").next().unwrap_or_default();
    assert!(status.success(), "on {rig}, the test ended with {status}\n{failure}");
    let Some((own, _)) = printed.split_once(FINISHED) else {
        panic!("on {rig}, the closure did not run to its end\n{printed}");
    };
    if let Some(line) = complaint(&printed) {
        panic!("on {rig}, Level Zero was misused: {line}\n{printed}");
    }
    println!("--- on {rig}{own}");
}

/// The first line in which the loader's leak checker or a driver reports misuse.
pub(crate) fn complaint(printed: &str) -> Option<&str> {
    // The checker does not count zeContextCreateEx, so such a context shows as a negative leak.
    let is_miscount = |line: &str| line.contains("zeContextDestroy") && line.contains("LEAK = -");
    printed
        .lines()
        .filter(|line| !is_miscount(line))
        .find(|line| line.contains("LEAK =") || line.to_lowercase().contains("validation error"))
}
