//! Many clients at once, of which some leave, some are slow and some send nonsense.

use std::io::{Read, Write};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;
use std::{fs, thread};

use serde_json::{Value, json};

use super::{CHAT, Response, Server, chat, request};
use crate::models::with_tiny;

const CLIENTS: usize = 64;
const QUESTIONS: usize = 67;

/// Some are drawn with a seed, so that a sampler which is shared would show too.
fn question(number: usize, streams: bool) -> Value {
    let text = format!("{number} {}", "and so on ".repeat(number % 7));
    let (temperature, max_tokens) = (number % 2, 6 + number % 5);
    chat(
        &text,
        json!({"max_tokens": max_tokens, "temperature": temperature, "seed": number, "stream": streams}),
    )
}

fn visit(server: &Server, answers: &[String], turn: usize) {
    let (number, line) = (turn % QUESTIONS, format!("POST {CHAT}"));
    let body = question(number, turn.is_multiple_of(3));
    match turn % 20 {
        0 => drop(server.stream(2000)),
        10 => drop(server.send(&line, "", &chat("Go on", json!({})).to_string())),
        3 => server.ask(&line, "", &body.to_string()[..turn % 40]).assert_error(400, "JSON"),
        7 if turn % 40 == 7 => {
            let mut stream = server.connect();
            stream.write_all(b"\x16\x03 nonsense\r\n\r\n").unwrap();
            assert_eq!(Response::read(stream).status, 400);
        }
        13 => {
            let mut stream = server.connect();
            for piece in request(&line, "", &body.to_string()).as_bytes().chunks(30) {
                stream.write_all(piece).unwrap();
                thread::sleep(Duration::from_millis(20));
            }
            let mut start = [0; 20];
            stream.read_exact(&mut start).unwrap();
            thread::sleep(Duration::from_millis(200));
            assert_eq!(Response::read(start.chain(stream)).content(), answers[number]);
        }
        _ => assert_eq!(server.post(CHAT, &body).content(), answers[number], "turn {turn}"),
    }
}

/// Its resident memory in KiB, and how many files it has open.
fn footprint(server: &Server) -> (usize, usize) {
    let process = format!("/proc/{}", server.process.0.id());
    let status = fs::read_to_string(format!("{process}/status")).unwrap();
    let resident = status.split("VmRSS:").nth(1).and_then(|it| it.split_whitespace().next());
    (resident.unwrap().parse().unwrap(), fs::read_dir(format!("{process}/fd")).unwrap().count())
}

/// The footprint after each of five rounds.
fn crowd(requests: usize) -> Vec<(usize, usize)> {
    let folder = with_tiny();
    let server = Server::tiny(&folder, "--context 4096");
    let answers: Vec<_> =
        (0..QUESTIONS).map(|it| server.post(CHAT, &question(it, false)).content()).collect();
    let distinct: std::collections::HashSet<_> = answers.iter().collect();
    assert!(distinct.len() > QUESTIONS / 2, "the answers are too alike to show a mix-up");
    let mut footprints = Vec::new();
    for round in 0..5 {
        let turns = AtomicUsize::new(round * requests / 5);
        let next = || {
            Some(turns.fetch_add(1, Ordering::Relaxed))
                .filter(|&it| it < (round + 1) * requests / 5)
        };
        thread::scope(|scope| {
            for _ in 0..CLIENTS {
                scope.spawn(|| {
                    std::iter::from_fn(next).for_each(|turn| visit(&server, &answers, turn))
                });
            }
        });
        server.await_metric("waiting_requests", 0);
        server.await_metric("running_requests", 0);
        footprints.push(footprint(&server));
    }
    assert!(server.metric("abandoned_requests_total") >= (requests / 20) as f64);
    assert!(footprints[4].1 <= footprints[0].1 + 2, "{footprints:?}");
    server.stop();
    footprints
}

#[test]
fn no_answer_is_lost_or_mixed_up_in_a_crowd() {
    crowd(400);
}

#[test]
#[ignore = "it takes a minute or more: `cargo xtask serve-check` runs it"]
fn memory_is_flat_over_5000_requests() {
    let footprints = crowd(5000);
    println!("KiB resident and files open, after each 1,000 requests: {footprints:?}");
    // Half a kilobyte kept for each request would exceed this.
    assert!(footprints[4].0 < footprints[1].0 + 1500, "{footprints:?}");
}
