//! Downloads from a hub that fails, and caches that earlier failures left.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::UNIX_EPOCH;

use crate::mock_hub::{ALWAYS, COMMIT, Fault, Hub, files_under, with_endpoint};
use crate::models::{SMALL_TEXT, assert_is_small_vector, with_small_encoder};
use crate::process::{eventually, send_signal, unused_address};
use crate::support::{Folder, succeeds};

/// Failures that ask for no pause, which keeps the tests quick.
const BUSY: Fault = Fault::Status("503 Unavailable\r\nretry-after: 0");
const BARE_404: Fault = Fault::Status("404 Not Found\r\nretry-after: 0");
/// The optional file that holds the model's limit, without which the result is wrong.
const LIMIT: &str = "tokenizer_config.json";
const WEIGHTS: &str = ".bin";

struct Setup {
    folder: Folder,
    hub: Hub,
}

impl Setup {
    fn new() -> Self {
        let folder = with_small_encoder();
        Self { hub: Hub::serve(folder.join("model")), folder }
    }

    fn embed_from(&self, address: &str) -> Command {
        let line = "embed --model acme/tiny --device cpu --output out.npy";
        let mut command = with_endpoint(&self.folder, address, line);
        command.arg(SMALL_TEXT);
        command
    }

    fn embed(&self) -> Command {
        self.embed_from(&self.hub.address)
    }

    /// Runs `command`, which must give the right vector and leave no part of a file. Returns its notes.
    #[track_caller]
    fn is_right(&self, command: &mut Command) -> String {
        let notes = succeeds(command).stderr;
        assert_is_small_vector(&self.folder, "out.npy");
        assert_eq!(self.leftovers(), [""; 0].map(PathBuf::from));
        notes
    }

    fn cached(&self, path: &str) -> PathBuf {
        self.folder.join(".cache/hub/hub/models--acme--tiny").join(path)
    }

    fn leftovers(&self) -> Vec<PathBuf> {
        let mut files = files_under(self.cached(""));
        files.retain(|path| path.file_name().unwrap().to_string_lossy().contains(".zelith"));
        files
    }

    fn start_afresh(&self) {
        let _ = fs::remove_dir_all(self.cached(""));
        self.hub.recover();
        self.hub.requests();
    }

    /// The requests to the store for the weights.
    fn downloads(&self) -> Vec<String> {
        let is_download = |head: &String| head.starts_with("get /store") && head.contains(WEIGHTS);
        self.hub.requests().into_iter().filter(is_download).collect()
    }

    fn half_of_the_weights(&self) -> u64 {
        fs::metadata(self.folder.join("model/onnx/the weights.bin")).unwrap().len() / 2
    }

    /// Starts a run, and returns once it is halfway through the weights.
    fn halfway(&self, fault: Fault) -> Child {
        self.hub.fail("GET", WEIGHTS, fault, 1);
        let child = self.embed().stderr(Stdio::piped()).spawn().unwrap();
        let half = self.half_of_the_weights();
        let is_half = |path: &PathBuf| path.metadata().is_ok_and(|it| it.len() == half);
        eventually(|| {
            let parts = self.leftovers();
            if parts.iter().any(is_half) { Ok(()) } else { Err(format!("{parts:?}")) }
        });
        child
    }
}

#[test]
fn a_failure_that_passes_is_tried_again() {
    let setup = Setup::new();
    let limited = Fault::Status("429 Too Many Requests\r\nratelimit: \"resolvers\";r=0;t=1");
    for (method, file, fault, times, note) in [
        ("HEAD", LIMIT, BUSY, 5, "503"),
        ("HEAD", LIMIT, Fault::Status("404 Not Found"), 1, "trying again in 0.5 s"),
        ("HEAD", LIMIT, limited, 1, "trying again in 1 s"),
        ("HEAD", LIMIT, Fault::Silence, 1, "timeout"),
        ("HEAD", "model.onnx", Fault::HangUp, 1, "no answer"),
        ("GET", WEIGHTS, BUSY, 1, "503"),
        ("GET", WEIGHTS, Fault::Corrupt, 1, "damaged"),
        ("GET", LIMIT, Fault::Corrupt, 1, "damaged"),
    ] {
        setup.start_afresh();
        setup.hub.fail(method, file, fault, times);
        let notes = setup.is_right(setup.embed().env("HF_HUB_ETAG_TIMEOUT", "2"));
        assert!(notes.contains(note) && !notes.contains("warning"), "{fault:?}: {notes}");
    }
}

#[test]
fn a_download_goes_on_from_where_it_was_cut_or_stalled() {
    let setup = Setup::new();
    let range = format!("range: bytes={}-", setup.half_of_the_weights());
    // Seven cuts are more than the retries, which only count while nothing arrives.
    for (fault, times) in [(Fault::Cut, 7), (Fault::Stall, 1)] {
        setup.start_afresh();
        setup.hub.fail("GET", WEIGHTS, fault, times);
        setup.is_right(setup.embed().env("HF_HUB_DOWNLOAD_TIMEOUT", "2"));
        let downloads = setup.downloads();
        assert!(downloads.len() > times && downloads[1].contains(&range), "{downloads:?}");
    }
    for refusal in [Fault::IgnoreRange, Fault::Status("416 Range Not Satisfiable")] {
        setup.start_afresh();
        setup.hub.fail("GET", WEIGHTS, Fault::Cut, 1);
        setup.hub.fail("GET", WEIGHTS, refusal, 1);
        let notes = setup.is_right(&mut setup.embed());
        assert!(!notes.contains("damaged"), "{notes}");
    }
}

#[test]
fn a_failure_that_lasts_is_an_error_and_the_next_run_is_right() {
    let setup = Setup::new();
    let limited = Fault::Status("429 Too Many Requests\r\nretry-after: 3600");
    let gated = Fault::Status("403 Forbidden\r\nx-error-code: GatedRepo");
    let moved_on = Fault::Status("404 Not Found\r\nx-error-code: RevisionNotFound");
    for (method, file, fault, words) in [
        ("HEAD", LIMIT, BUSY, [LIMIT, "503"]),
        ("HEAD", LIMIT, BARE_404, [LIMIT, "404"]),
        ("HEAD", LIMIT, limited, ["429", "3600 s"]),
        ("HEAD", LIMIT, gated, ["gated", "HF_TOKEN"]),
        ("HEAD", LIMIT, moved_on, ["revision", "delete"]),
        ("HEAD", "model.onnx", BUSY, ["onnx/model.onnx", "503"]),
        ("GET", WEIGHTS, Fault::Corrupt, ["the weights.bin", "checksum"]),
        ("GET", LIMIT, Fault::Corrupt, [LIMIT, "checksum"]),
    ] {
        setup.start_afresh();
        setup.hub.fail(method, file, fault, ALWAYS);
        setup.folder.assert_refuses(&mut setup.embed(), &words);
        assert!(setup.leftovers().is_empty());
        setup.hub.recover();
        setup.is_right(&mut setup.embed());
    }
}

#[test]
fn the_next_run_finishes_a_download_that_failed_or_was_killed() {
    let setup = Setup::new();
    let range = format!("range: bytes={}-", setup.half_of_the_weights());
    let resumes = || {
        setup.hub.recover();
        setup.hub.requests();
        let notes = setup.is_right(&mut setup.embed());
        assert!(setup.downloads()[0].contains(&range));
        setup.start_afresh();
        notes
    };
    let kill_halfway = || {
        let mut child = setup.halfway(Fault::Stall);
        child.kill().unwrap();
        child.wait().unwrap();
    };
    setup.hub.fail("GET", WEIGHTS, Fault::Cut, 1);
    setup.hub.fail("GET", WEIGHTS, BUSY, ALWAYS);
    setup.folder.assert_refuses(&mut setup.embed(), &["the weights.bin", "503"]);
    assert!(!resumes().contains("damaged"));
    kill_halfway();
    assert!(!resumes().contains("damaged"));
    // A loss of power can leave zeros in place of what was written.
    kill_halfway();
    fs::write(&setup.leftovers()[0], vec![0; setup.half_of_the_weights() as usize]).unwrap();
    assert!(resumes().contains("damaged"));
}

#[test]
fn what_no_download_will_finish_is_removed() {
    let setup = Setup::new();
    setup.is_right(&mut setup.embed());
    let leave = |path: &str| File::create(setup.cached(path)).unwrap();
    leave("blobs/outdated.zelith.incomplete");
    leave(&format!("snapshots/{COMMIT}/onnx/.zelith-Ab12Cd")).set_modified(UNIX_EPOCH).unwrap();
    let busy = ["blobs/busy.zelith.incomplete", &format!("snapshots/{COMMIT}/.zelith-recent")];
    drop(busy.map(leave));
    let lock = leave("../.locks/models--acme--tiny/busy.lock");
    lock.lock().unwrap();
    succeeds(&mut setup.embed());
    let mut left = setup.leftovers();
    left.sort();
    assert_eq!(left, busy.map(|path| setup.cached(path)));
}

#[test]
fn ctrl_c_ends_a_stalled_download_and_leaves_no_part_of_it() {
    let setup = Setup::new();
    let child = setup.halfway(Fault::Stall);
    send_signal(&child, libc::SIGINT);
    let output = child.wait_with_output().unwrap();
    let notes = String::from_utf8_lossy(&output.stderr);
    assert_eq!(output.status.code(), Some(130));
    assert!(!notes.contains("error: ") && !notes.contains("broke off"), "{notes}");
    assert!(setup.leftovers().is_empty());
    setup.is_right(&mut setup.embed());
}

#[test]
fn two_runs_at_once_download_a_file_once() {
    let setup = Setup::new();
    let first = setup.halfway(Fault::Hold);
    let mut second = setup.embed().stderr(Stdio::piped()).spawn().unwrap();
    let mut notes = BufReader::new(second.stderr.take().unwrap()).lines().map(Result::unwrap);
    assert!(notes.any(|note| note.contains("waiting for another process")));
    setup.hub.release();
    assert!(first.wait_with_output().unwrap().status.success() && second.wait().unwrap().success());
    assert_is_small_vector(&setup.folder, "out.npy");
    assert_eq!(setup.downloads().len(), 1);
}

#[test]
fn a_bare_404_means_absent_only_if_the_hubs_listing_agrees() {
    let setup = Setup::new();
    let absent = "sentence_bert_config.json";
    setup.hub.fail("HEAD", absent, BARE_404, ALWAYS);
    assert!(!setup.is_right(&mut setup.embed()).contains("warning"));
    setup.hub.requests();
    setup.is_right(&mut setup.embed());
    assert!(setup.hub.requests().is_empty());

    // With no listing, it is a failure of a hub that confirms the absence of other files.
    setup.start_afresh();
    setup.hub.fail("GET", "/api/", BARE_404, ALWAYS);
    setup.hub.fail("HEAD", absent, BARE_404, ALWAYS);
    setup.folder.assert_refuses(&mut setup.embed(), &[absent, "404"]);

    // A mirror that confirms nothing can be used, but is asked each time.
    setup.hub.fail("HEAD", "no-such-file", BARE_404, ALWAYS);
    for _ in 0..2 {
        let notes = setup.is_right(&mut setup.embed());
        assert!(notes.contains(&format!("warning: going on without {absent}")), "{notes}");
    }
}

#[test]
fn a_wrong_mark_of_absence_from_an_earlier_version_is_corrected() {
    let setup = Setup::new();
    setup.is_right(&mut setup.embed());
    let mark = |file: &str| setup.cached(&format!(".no_exist/{COMMIT}/{file}"));
    fs::write(mark("sentence_bert_config.json"), "").unwrap();
    let closed = unused_address();
    assert!(!setup.is_right(&mut setup.embed_from(&closed)).contains("warning"));

    fs::remove_file(setup.cached(&format!("snapshots/{COMMIT}/{LIMIT}"))).unwrap();
    fs::write(mark(LIMIT), "").unwrap();
    setup.is_right(&mut setup.embed());
    assert!(!mark(LIMIT).exists());
    setup.hub.requests();
    setup.is_right(&mut setup.embed());
    assert!(setup.hub.requests().is_empty());
}

#[test]
fn with_no_network_a_cached_model_runs_and_names_what_could_not_be_asked_for() {
    let setup = Setup::new();
    setup.is_right(&mut setup.embed());
    fs::remove_dir_all(setup.cached(".no_exist")).unwrap();
    let closed = unused_address();
    let notes = setup.is_right(&mut setup.embed_from(&closed));
    assert!(
        notes.contains("without config.json") && notes.contains("check the network"),
        "{notes}"
    );
    let notes = setup.is_right(setup.embed().env("TRANSFORMERS_OFFLINE", "1"));
    assert!(
        notes.contains("without config.json") && notes.contains("TRANSFORMERS_OFFLINE"),
        "{notes}"
    );
}
