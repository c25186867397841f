//! Downloads, from a small hub on the loopback interface.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::mpsc::{Receiver, channel};

use crate::embed::{TINY_ENCODER, with_minilm};
use crate::generate::{press_ctrl_c, with_tiny};
use crate::support::{Folder, succeeds};

const COMMIT: &str = "0123456789abcdef0123456789abcdef01234567";

/// Serves `files` as the model `acme/tiny`, which was once `old/tiny`. As on Hugging Face, a file's
/// bytes come from another host name. Returns the address, and each request's head in lower case.
fn serve(files: PathBuf, whole: bool) -> (String, Receiver<String>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let (log, requests) = channel();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let head: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
            let _ = log.send(head.join("\n").to_lowercase());
            answer(&mut stream, &head[0], &files, whole);
        }
    });
    (address, requests)
}

fn answer(stream: &mut TcpStream, request: &str, files: &Path, whole: bool) {
    let (port, path) = (stream.local_addr().unwrap().port(), request.split(' ').nth(1).unwrap());
    let name = path.splitn(6, '/').last().unwrap();
    let body = fs::read(files.join(name)).unwrap_or_default();
    let (status, sent) = match path.split('/').nth(1).unwrap() {
        "old" => (format!("307 Moved\r\nlocation: {}", path.replace("old", "acme")), 0),
        "private" => ("401 Unauthorized".to_owned(), 0),
        _ if body.is_empty() => ("404 Not Found".to_owned(), 0),
        "acme" => {
            let store = format!("http://localhost:{port}{}", path.replace("acme", "store"));
            let facts = format!("x-repo-commit: {COMMIT}\r\nx-linked-size: {}", body.len());
            (format!("302 Found\r\nlocation: {store}\r\n{facts}"), 0)
        }
        _ => ("200 OK".to_owned(), body.len()),
    };
    let head = format!("HTTP/1.1 {status}\r\ncontent-length: {sent}\r\nconnection: close\r\n\r\n");
    let sent = if whole { sent } else { sent / 2 };
    stream.write_all(&[head.as_bytes(), &body[..sent]].concat()).unwrap();
}

fn online(folder: &Folder, address: &str, model: &str) -> Command {
    with_hub(folder, address, &format!("embed cat --output out.npy --model {model}"))
}

fn with_hub(folder: &Folder, address: &str, line: &str) -> Command {
    let mut command = folder.zelith(line);
    command.env_remove("HF_HUB_OFFLINE").env("HF_ENDPOINT", format!("http://{address}"));
    command.env("NO_PROXY", "127.0.0.1,localhost");
    command
}

#[test]
fn a_model_is_downloaded_once_into_the_cache_that_python_uses() {
    let folder = with_minilm();
    folder.python(TINY_ENCODER);
    let (broken, _) = serve(folder.join("model"), false);
    folder.assert_refuses(&mut online(&folder, &broken, "acme/tiny"), &["model.onnx", "broke off"]);

    let (address, requests) = serve(folder.join("model"), true);
    let notes = succeeds(online(&folder, &address, "acme/tiny").env("HF_TOKEN", "sesame")).stderr;
    assert!(notes.contains("downloading model.onnx"), "{notes}");
    let heads: Vec<String> = requests.try_iter().collect();
    assert!(heads.iter().any(|head| head.contains("/store/")));
    for head in heads {
        assert_eq!(head.contains("bearer sesame"), !head.contains("/store/"), "{head}");
    }
    succeeds(&mut folder.zelith("embed cat --model acme/tiny --output offline.npy"));
    succeeds(&mut folder.zelith("embed cat --model model --output folder.npy"));
    succeeds(&mut online(&folder, &address, "old/tiny"));
    folder.python(
        "for name in ['out.npy', 'offline.npy']: same(np.load(name), np.load('folder.npy'))
from huggingface_hub import try_to_load_from_cache
cached = try_to_load_from_cache('acme/tiny', 'model.onnx', cache_dir='.cache/hub/hub')
assert open(cached, 'rb').read() == open('model/model.onnx', 'rb').read()
assert not [name for name in os.listdir(os.path.dirname(cached)) if name.startswith('.')]",
    );
}

#[test]
fn a_model_that_cannot_be_had_is_refused() {
    let folder = Folder::new();
    let (address, _) = serve(folder.join("nothing"), true);
    folder.assert_refuses(&mut online(&folder, &address, "private/tiny"), &["HF_TOKEN"]);
    folder.assert_refuses(&mut online(&folder, &address, "acme/tiny"), &["acme/tiny", "has no"]);
    folder.assert_refuses(&mut folder.zelith("embed cat"), &["MiniLM", "HF_HUB_OFFLINE"]);
    let closed = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
    folder.assert_refuses(&mut online(&folder, &closed, "acme/tiny"), &["acme/tiny", "network"]);
}

#[test]
fn a_language_models_shards_are_downloaded_only_if_it_can_run() {
    let folder = with_tiny();
    let (address, requests) = serve(folder.join("tiny"), true);
    let mut too_large = with_hub(&folder, &address, "generate Hi --model acme/tiny");
    let config = fs::read_to_string(folder.join("tiny/config.json")).unwrap();
    let huge = config.replace(": 32,", ": 16777216, \"head_dim\": 2,");
    fs::write(folder.join("tiny/config.json"), huge).unwrap();
    folder.assert_refuses(too_large.env("HF_HOME", folder.join(".cache/other")), &["needs", "PiB"]);
    assert!(requests.try_iter().all(|head| !head.contains("safetensors")));

    fs::write(folder.join("tiny/config.json"), config).unwrap();
    let line = "generate Hi -n 9 --model acme/tiny";
    let downloaded = succeeds(&mut with_hub(&folder, &address, line));
    assert!(downloaded.stderr.contains("downloading b.safetensors"), "{}", downloaded.stderr);
    assert_eq!(succeeds(&mut folder.zelith(line)).stdout, downloaded.stdout);
    let from_folder = succeeds(&mut folder.zelith("generate Hi -n 9 --model tiny"));
    assert_eq!(from_folder.stdout, downloaded.stdout);
}

#[test]
fn ctrl_c_during_a_download_leaves_no_part_of_it() {
    let (folder, listener) = (Folder::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    let address = listener.local_addr().unwrap().to_string();
    let mut command = with_hub(&folder, &address, "generate Hi --model acme/endless");
    let child = command.stderr(Stdio::piped()).spawn().unwrap();
    let answer = || {
        let mut stream = listener.accept().unwrap().0;
        BufReader::new(&stream).lines().find(|line| line.as_ref().unwrap().is_empty());
        let facts =
            format!("x-repo-commit: {COMMIT}\r\ncontent-length: 9999999\r\nconnection: close");
        write!(stream, "HTTP/1.1 200 OK\r\n{facts}\r\n\r\n").unwrap();
        stream
    };
    // The first request only asks about the file.
    drop(answer());
    let mut download = answer();
    let snapshot = folder.join(&format!(".cache/hub/hub/models--acme--endless/snapshots/{COMMIT}"));
    assert_eq!(fs::read_dir(&snapshot).unwrap().count(), 1);
    press_ctrl_c(&child);
    while download.write_all(b"more").is_ok() {
        std::thread::sleep(std::time::Duration::from_millis(5));
    }
    let output = child.wait_with_output().unwrap();
    assert_eq!(output.status.code(), Some(130));
    assert!(!String::from_utf8_lossy(&output.stderr).contains("error: "));
    assert_eq!(fs::read_dir(&snapshot).unwrap().count(), 0);
}
