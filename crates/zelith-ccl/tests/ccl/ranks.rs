//! Runs a test's body once for each rank, by starting the test again.

use std::{
    env,
    fs::{self, File},
    path::Path,
    process::{Child, Command, ExitStatus, Stdio},
    thread,
    time::{Duration, Instant},
};

use zelith_ccl::Communicator;
pub use zelith_rigs::assert_refused;
use zelith_rigs::{Rig, oneccl, use_oneccl, use_oneccl_as_rank};

/// Long enough for ranks that spin on a busy machine.
pub const PATIENCE: Duration = Duration::from_secs(300);
const IS_RANK: &str = "ZELITH_TEST_IS_RANK";
const FINISHED: &str = "this rank ran to its end";

pub fn world() -> Communicator {
    Communicator::from_env(PATIENCE).unwrap()
}

/// In a rank, runs `body` and ends the process. In the test itself, does nothing.
pub fn each_rank(body: impl FnOnce()) {
    if env::var_os(IS_RANK).is_some() {
        body();
        println!("\n{FINISHED}");
        std::process::exit(0);
    }
}

/// The command that runs the current test as a rank, with a GPU and without oneCCL.
pub fn bare_rank(scratch: &Path) -> Command {
    let rig = Rig::interpreted("bmg").for_oneccl().env("ZELITH_CACHE_DIR", scratch);
    let mut command = rig.command(env::current_exe().unwrap());
    command.args([thread::current().name().unwrap(), "--exact", "--nocapture"]);
    command.env(IS_RANK, "1").env("TMPDIR", scratch);
    command
}

/// The command for one rank that is numbered by variables.
pub fn numbered_rank(scratch: &Path, rank: usize, ranks: usize) -> Command {
    let mut command = bare_rank(scratch);
    use_oneccl_as_rank(&mut command, rank, ranks, &scratch.join("rendezvous"));
    command
}

/// How a process ended, and all that it printed.
pub struct Ended(pub ExitStatus, pub String);

impl Ended {
    /// Asserts that it, and this many ranks inside it, ran to the end without misusing Level Zero.
    #[track_caller]
    pub fn assert_finished(&self, ranks: usize) {
        let Self(status, printed) = self;
        let finished = printed.matches(FINISHED).count();
        assert!(status.success() && finished == ranks, "{status}, {finished} finished\n{printed}");
        let stdout = printed.clone().into_bytes();
        Rig::assert_clean(&std::process::Output { status: *status, stdout, stderr: Vec::new() });
    }
}

/// Runs the commands side by side. One that outlasts all patience is killed.
pub fn run_all(scratch: &Path, commands: impl IntoIterator<Item = Command>) -> Vec<Ended> {
    let log = |index| scratch.join(format!("log-{index}"));
    let start = |(index, mut command): (usize, Command)| {
        let log = File::create(log(index)).unwrap();
        command.stdin(Stdio::null()).stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap()
    };
    let children: Vec<Child> = commands.into_iter().enumerate().map(start).collect();
    let deadline = Instant::now() + PATIENCE + Duration::from_secs(30);
    let finish = |(index, mut child): (usize, Child)| {
        while child.try_wait().unwrap().is_none() && Instant::now() < deadline {
            thread::sleep(Duration::from_millis(20));
        }
        child.kill().unwrap();
        let status = child.wait().unwrap();
        Ended(status, String::from_utf8_lossy(&fs::read(log(index)).unwrap()).into_owned())
    };
    children.into_iter().enumerate().map(finish).collect()
}

pub fn from_variables(ranks: usize) -> Vec<Ended> {
    let scratch = tempfile::tempdir().unwrap();
    let folder = scratch.path();
    let ended = run_all(folder, (0..ranks).map(|rank| numbered_rank(folder, rank, ranks)));
    assert!(!folder.join("rendezvous").exists());
    ended
}

pub fn from_mpirun(ranks: usize, options: &[&str]) -> Ended {
    let scratch = tempfile::tempdir().unwrap();
    let rank = bare_rank(scratch.path());
    let mut mpirun = Command::new(oneccl().join("bin/mpirun"));
    mpirun.envs(rank.get_envs().filter_map(|(name, value)| Some((name, value?))));
    use_oneccl(&mut mpirun).env("I_MPI_JOB_TIMEOUT", PATIENCE.as_secs().to_string());
    mpirun.args(["-launcher", "fork", "-hosts", "127.0.0.1", "-localhost", "127.0.0.1"]);
    mpirun.args(options).args(["-n", &ranks.to_string()]);
    mpirun.arg(rank.get_program()).args(rank.get_args());
    run_all(scratch.path(), [mpirun]).remove(0)
}
