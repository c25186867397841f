//! A second process for a test that shares memory over a socket.

use std::env;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::Command;

use crate::rig::Rig;
use crate::system::succeeds;

const IS_RECEIVER: &str = "ZELITH_TEST_RECEIVER";

/// Inside [`Rig::run`], runs the same closure in another process, and waits for its clean end.
/// There, [`socket_from_sender`] gives `far_end`.
#[track_caller]
pub fn run_receiver(far_end: UnixStream) {
    let mut receiver = Command::new(env::current_exe().expect("the test program has a path"));
    receiver.args(env::args_os().skip(1)).env(IS_RECEIVER, "1").stdin(OwnedFd::from(far_end));
    Rig::assert_clean(&succeeds(&mut receiver));
}

/// `None` unless [`run_receiver`] started this process.
pub fn socket_from_sender() -> Option<UnixStream> {
    env::var_os(IS_RECEIVER)?;
    Some(std::io::stdin().as_fd().try_clone_to_owned().expect("a second handle").into())
}
