//! A small hub on the loopback interface, which fails in the ways that a test tells it to.

use std::fs;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Arc, Condvar, Mutex};
use std::thread;

use sha1::Sha1;
use sha2::{Digest, Sha256};
use walkdir::WalkDir;

use crate::support::Folder;

pub const COMMIT: &str = "0123456789abcdef0123456789abcdef01234567";
pub const ALWAYS: usize = usize::MAX;

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    /// This status line, and any headers after it.
    Status(&'static str),
    /// Closes the connection without a word.
    HangUp,
    /// Says nothing until the client leaves.
    Silence,
    /// Sends half of the bytes, and closes the connection.
    Cut,
    /// Sends half of the bytes, and waits until the client leaves.
    Stall,
    /// Sends half of the bytes, and the rest after [`Hub::release`].
    Hold,
    /// Changes the last byte.
    Corrupt,
    /// Sends the whole file, whatever was asked for.
    IgnoreRange,
}

/// Serves a folder as the model `acme/tiny`, which was once `old/tiny`, and `older/tiny` before that.
/// As on Hugging Face, a file's bytes come from another host name, under `/store`.
pub struct Hub {
    pub address: String,
    state: Arc<State>,
}

#[derive(Default)]
struct State {
    files: PathBuf,
    script: Mutex<Script>,
    changed: Condvar,
}

#[derive(Default)]
struct Script {
    /// The method, a part of the path, what to do and how often.
    faults: Vec<(&'static str, &'static str, Fault, usize)>,
    requests: Vec<String>,
    is_released: bool,
}

impl Hub {
    pub fn serve(files: PathBuf) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let state = Arc::new(State { files, ..State::default() });
        let hub = Self { address, state: state.clone() };
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let state = state.clone();
                thread::spawn(move || state.answer(stream));
            }
        });
        hub
    }

    /// Answers the next `times` such requests with `fault`. A `GET` of a file fails at the store.
    pub fn fail(&self, method: &'static str, path: &'static str, fault: Fault, times: usize) {
        self.state.script.lock().unwrap().faults.push((method, path, fault, times));
    }

    pub fn recover(&self) {
        self.state.script.lock().unwrap().faults.clear();
    }

    pub fn release(&self) {
        self.state.script.lock().unwrap().is_released = true;
        self.state.changed.notify_all();
    }

    /// The head of each request since the last call, in lower case.
    pub fn requests(&self) -> Vec<String> {
        std::mem::take(&mut self.state.script.lock().unwrap().requests)
    }

    pub fn zelith(&self, folder: &Folder, line: &str) -> Command {
        with_endpoint(folder, &self.address, line)
    }
}

pub fn with_endpoint(folder: &Folder, address: &str, line: &str) -> Command {
    online(folder.zelith(line), address)
}

/// `command` with the hub at `address`.
pub fn online(mut command: Command, address: &str) -> Command {
    command.env_remove("HF_HUB_OFFLINE").env("HF_ENDPOINT", format!("http://{address}"));
    command.env("NO_PROXY", "127.0.0.1,localhost");
    command
}

impl State {
    fn answer(&self, mut stream: TcpStream) -> io::Result<()> {
        let lines = BufReader::new(&stream).lines().map_while(Result::ok);
        let head: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
        let [method, path, _] = head[0].split(' ').collect::<Vec<_>>()[..] else {
            panic!("{head:?}")
        };
        let head = head.join("\n").to_lowercase();
        let fault = self.record(method, path, &head);
        let start = head.lines().find_map(|line| line.strip_prefix("range: bytes="));
        let start = start.filter(|_| !matches!(fault, Some(Fault::IgnoreRange)));
        let start = start.map(|start| start.trim_end_matches('-').parse().unwrap());
        let (status, mut body) = match fault {
            Some(Fault::Status(status)) => (status.to_owned(), Vec::new()),
            Some(Fault::HangUp) => return Ok(()),
            Some(Fault::Silence) => return stream.read(&mut [0]).map(drop),
            _ => self.healthy(path, stream.local_addr()?.port(), start),
        };
        let length = body.len();
        write!(
            stream,
            "HTTP/1.1 {status}\r\ncontent-length: {length}\r\nconnection: close\r\n\r\n"
        )?;
        if method == "HEAD" {
            return Ok(());
        }
        if let Some(Fault::Corrupt) = fault {
            body[length - 1] ^= 1;
        }
        stream.write_all(&body[..length / 2])?;
        match fault {
            Some(Fault::Cut) => return Ok(()),
            Some(Fault::Stall) => return stream.read(&mut [0]).map(drop),
            Some(Fault::Hold) => {
                drop(self.changed.wait_while(self.script.lock().unwrap(), |it| !it.is_released));
            }
            _ => {}
        }
        stream.write_all(&body[length / 2..])
    }

    fn record(&self, method: &str, path: &str, head: &str) -> Option<Fault> {
        let mut script = self.script.lock().unwrap();
        script.requests.push(head.to_owned());
        if method == "GET" && path.starts_with("/acme") {
            return None;
        }
        let mut faults = script.faults.iter_mut();
        let (.., fault, times) =
            faults.find(|it| it.0 == method && path.contains(it.1) && it.3 > 0)?;
        *times -= 1;
        Some(*fault)
    }

    /// The status line with its headers, and the body.
    fn healthy(&self, path: &str, port: u16, start: Option<usize>) -> (String, Vec<u8>) {
        let name = path.splitn(6, '/').last().unwrap().replace("%20", " ");
        let status = match (path.split('/').nth(1).unwrap(), fs::read(self.files.join(&name))) {
            ("api", _) => return ("200 OK".to_owned(), self.listing()),
            ("older", _) => {
                let moved = path.replace("older", "old");
                format!("308 Moved\r\nlocation: http://127.0.0.1:{port}{moved}")
            }
            ("old", _) => format!("307 Moved\r\nlocation: {}", path.replace("old", "acme")),
            ("circular", _) => format!("307 Moved\r\nlocation: {path}"),
            ("private", _) => "401 Unauthorized".to_owned(),
            (_, Err(_)) => {
                format!("404 Not Found\r\nx-error-code: EntryNotFound\r\nx-repo-commit: {COMMIT}")
            }
            ("acme", Ok(bytes)) => format!(
                "302 Found\r\nlocation: http://localhost:{port}{}\r\nx-repo-commit: {COMMIT}\r\n\
                 x-linked-size: {}\r\nx-linked-etag: \"{}\"",
                path.replace("acme", "store"),
                bytes.len(),
                etag(&name, &bytes)
            ),
            (_, Ok(bytes)) => {
                let Some(start) = start else { return ("200 OK".to_owned(), bytes) };
                let range = format!("bytes {start}-{}/{}", bytes.len() - 1, bytes.len());
                return (format!("206 Part\r\ncontent-range: {range}"), bytes[start..].to_vec());
            }
        };
        (status, Vec::new())
    }

    fn listing(&self) -> Vec<u8> {
        let names = files_under(self.files.clone()).into_iter();
        let siblings: Vec<_> = names
            .map(|path| serde_json::json!({"rfilename": path.strip_prefix(&self.files).unwrap()}))
            .collect();
        serde_json::json!({"sha": COMMIT, "siblings": siblings}).to_string().into()
    }
}

/// Git holds the small files, and names them as it names any blob.
fn etag(name: &str, bytes: &[u8]) -> String {
    if name.ends_with(".json") {
        let header = format!("blob {}\0", bytes.len());
        format!("{:x}", Sha1::new_with_prefix(header).chain_update(bytes).finalize())
    } else {
        format!("{:x}", Sha256::digest(bytes))
    }
}

/// Unlike a walk of sysfs it follows links, which a hub's cache is made of, and passes over what is
/// absent or vanishes.
pub fn files_under(path: PathBuf) -> Vec<PathBuf> {
    let entries = WalkDir::new(path).follow_links(true).into_iter().flatten();
    entries.filter(|it| it.file_type().is_file()).map(|it| it.into_path()).collect()
}
