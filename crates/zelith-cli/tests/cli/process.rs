//! A program that runs on while a test watches it.

use std::io::{BufRead, BufReader};
use std::net::TcpListener;
use std::process::{Child, ChildStderr, Command, Stdio};
use std::time::{Duration, Instant};

pub const PATIENCE: Duration = Duration::from_secs(120);

/// A child that is ended with the test.
pub struct Running(pub Child);

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

pub fn send_signal(child: &Child, signal: i32) {
    // SAFETY: the process is our child, and has not been waited for.
    assert_eq!(unsafe { libc::kill(child.id() as i32, signal) }, 0);
}

/// Starts `zelith serve` on a free port. Also gives the rest of its standard error, and its address.
pub fn start_serving(mut serve: Command, path: &str) -> (Running, BufReader<ChildStderr>, String) {
    serve.args(["--listen", "0"]).stderr(Stdio::piped());
    let mut running = Running(serve.spawn().unwrap());
    let (mut log, mut said) = (BufReader::new(running.0.stderr.take().unwrap()), String::new());
    while !said.contains("serving http://") {
        assert!(log.read_line(&mut said).unwrap() > 0, "{said}");
    }
    let url = said.lines().last().unwrap().strip_prefix("serving http://").expect(&said);
    let address = url.strip_suffix(path).expect(&said);
    assert!(address.starts_with("127.0.0.1:"), "{address}");
    (running, log, address.to_owned())
}

/// An address on loopback at which nothing listens.
pub fn unused_address() -> String {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string()
}

/// Tries until `attempt` succeeds, and shows its last failure if that outlasts [`PATIENCE`].
#[track_caller]
pub fn eventually<T>(mut attempt: impl FnMut() -> Result<T, String>) -> T {
    let (start, mut pause) = (Instant::now(), Duration::from_millis(10));
    loop {
        match attempt() {
            Ok(value) => return value,
            Err(state) => assert!(start.elapsed() < PATIENCE, "it stayed at:\n{state}"),
        }
        std::thread::sleep(pause);
        pause = (pause * 2).min(Duration::from_millis(100));
    }
}
