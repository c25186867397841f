//! How the server ends, and what it tells Prometheus.

use std::io::Read;
use std::net::TcpStream;
use std::os::unix::process::ExitStatusExt;
use std::thread;
use std::time::Duration;

use serde_json::json;

use super::{CHAT, Response, Server, chat, events_in, streamed_content};
use crate::bridge::failing;
use crate::models::{with_small_encoder, with_tiny};
use crate::telemetry::serve::assert_promtool_is_content;

#[test]
fn sigterm_finishes_what_is_under_way_and_a_second_does_not() {
    let folder = with_tiny();
    let server = Server::tiny(&folder, "--sessions 1");
    let short = chat("Hi", json!({"max_tokens": 5}));
    let want = server.post(CHAT, &short).content();
    let (_idle, running) = (server.connect(), server.stream(1500));
    let waiting = server.send(&format!("POST {CHAT}"), "", &short.to_string());
    server.await_metric("waiting_requests", 1);
    server.signal(libc::SIGTERM);
    Response::read(running).content();
    assert_eq!(Response::read(waiting).content(), want);
    let (status, said) = server.wait();
    assert_eq!((status.code(), &*said), (Some(0), ""));

    let server = Server::tiny(&folder, "--context 100000");
    let _endless = server.stream(100_000);
    server.signal(libc::SIGTERM);
    while TcpStream::connect(&server.address).is_ok() {
        thread::sleep(Duration::from_millis(20));
    }
    server.signal(libc::SIGTERM);
    assert_eq!(server.wait().0.signal(), Some(libc::SIGTERM));
}

#[track_caller]
fn assert_ends_with_the_gpu(server: Server) {
    let (status, said) = server.wait();
    assert_eq!(status.code(), Some(1), "{said}");
    assert!(["gpu:0", "lost"].iter().all(|word| said.contains(word)), "{said}");
}

#[test]
fn a_lost_gpu_gives_503_and_a_failing_status_but_no_wrong_token() {
    let folder = with_tiny();
    let line = "serve --model tiny --precision f32 --device gpu --sessions 1 --context 512";
    let cpu = Server::tiny(&folder, "");
    let want = Response::read(cpu.stream(400)).content();

    let server = Server::start(
        folder.zelith_on(&failing("bmg", "zeCommandQueueExecuteCommandLists#150=lose"), line),
    );
    let mut running = server.stream(400);
    let waiting = server.post(CHAT, &chat("Hi", json!({"stream": true})));
    waiting.assert_error(503, "device");
    let mut text = String::new();
    running.read_to_string(&mut text).unwrap();
    let events = events_in(&text);
    assert_eq!(events.last().unwrap()["error"]["code"], "device_lost");
    let got = streamed_content(&events);
    assert!(!got.is_empty() && want.starts_with(&got), "{got:?} of {want:?}");
    assert_ends_with_the_gpu(server);
}

#[test]
fn a_gpu_that_is_lost_under_an_encoder_does_the_same() {
    let folder = with_small_encoder();
    let rig = failing("bmg", "zeCommandQueueExecuteCommandLists#40=lose");
    let server = Server::start(folder.zelith_on(&rig, "serve --model model --device gpu"));
    let responses = (0..40).map(|_| server.post("/v1/embeddings", &json!({"input": "rain"})));
    responses.into_iter().find(|it| it.status != 200).unwrap().assert_error(503, "device");
    assert_ends_with_the_gpu(server);
}

#[test]
fn metrics_keep_the_exporters_series_and_count_tokens() {
    let folder = with_tiny();
    let server = Server::tiny(&folder, "--context 1024 --cache 4096");
    let ask =
        || server.post("/v1/completions", &json!({"prompt": vec![7; 300], "max_tokens": 5})).json();
    let cached = [ask(), ask()]
        .map(|it| it["usage"]["prompt_tokens_details"]["cached_tokens"].as_f64().unwrap());
    assert!(cached[0] == 0.0 && cached[1] >= 256.0, "{cached:?}");
    for (name, value) in [
        ("prompt_tokens_total", 600.0),
        ("cached_tokens_total", cached[1]),
        ("generated_tokens_total", 10.0),
        ("first_token_seconds_count", 2.0),
        ("request_seconds_count", 2.0),
        ("running_requests", 0.0),
        ("cache_size_tokens", 4096.0),
    ] {
        assert_eq!(server.metric(name), value, "{name}");
    }
    let page = server.ask("GET /metrics", "", "").body;
    assert!(page.contains("\nzelith_gpu_devices "), "{page}");
    assert_promtool_is_content(&page);
    server.stop();
}
