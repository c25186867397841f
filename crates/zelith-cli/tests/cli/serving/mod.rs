//! `zelith serve --model` on loopback, with real clients and with plain HTTP.

mod clients;
mod crowd;
mod guards;
mod life;

use std::io::{BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{ChildStderr, Command, ExitStatus};

use serde_json::{Value, json};

use crate::process::{PATIENCE, Running, eventually, send_signal, start_serving};
use crate::support::Folder;

const CHAT: &str = "/v1/chat/completions";

struct Server {
    process: Running,
    log: BufReader<ChildStderr>,
    address: String,
}

struct Response {
    status: u16,
    head: String,
    body: String,
}

impl Server {
    /// Serves the model that `with_tiny` makes, which never ends an answer by itself.
    fn tiny(folder: &Folder, options: &str) -> Self {
        Self::start(folder.zelith(&format!("serve --model tiny --precision f32 {options}")))
    }

    fn start(command: Command) -> Self {
        let (process, log, address) = start_serving(command, "/v1");
        Self { process, log, address }
    }

    fn connect(&self) -> TcpStream {
        let stream = TcpStream::connect(&self.address).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream
    }

    /// `line` is a method and a path, and each of `headers` ends in a line break.
    fn send(&self, line: &str, headers: &str, body: &str) -> TcpStream {
        let mut stream = self.connect();
        stream.write_all(request(line, headers, body).as_bytes()).unwrap();
        stream
    }

    fn ask(&self, line: &str, headers: &str, body: &str) -> Response {
        Response::read(self.send(line, headers, body))
    }

    fn post(&self, path: &str, body: &Value) -> Response {
        self.ask(&format!("POST {path}"), "", &body.to_string())
    }

    /// A streamed answer that has begun.
    fn stream(&self, max_tokens: usize) -> TcpStream {
        let body = chat("Go on", json!({"stream": true, "max_tokens": max_tokens}));
        let stream = self.send(&format!("POST {CHAT}"), "", &body.to_string());
        stream.peek(&mut [0]).unwrap();
        stream
    }

    fn metric(&self, name: &str) -> f64 {
        let page = self.ask("GET /metrics", "", "").body;
        let line = page.lines().find(|it| it.starts_with(&format!("zelith_server_{name}{{")));
        line.unwrap_or_else(|| panic!("{page}")).rsplit(' ').next().unwrap().parse().unwrap()
    }

    #[track_caller]
    fn await_metric(&self, name: &str, value: usize) {
        eventually(|| {
            let now = self.metric(name);
            if now == value as f64 { Ok(()) } else { Err(format!("{name} is {now}")) }
        });
    }

    fn signal(&self, signal: i32) {
        send_signal(&self.process.0, signal);
    }

    /// How it ended, and all that it said once it was serving.
    fn wait(mut self) -> (ExitStatus, String) {
        let mut said = String::new();
        self.log.read_to_string(&mut said).unwrap();
        (self.process.0.wait().unwrap(), said)
    }

    /// It must end well, having logged nothing: no fault, and no prompt.
    #[track_caller]
    fn stop(self) {
        self.signal(libc::SIGTERM);
        let (status, said) = self.wait();
        assert_eq!((status.code(), &*said), (Some(0), ""));
    }
}

/// In HTTP/1.0, a response has no chunks, and ends with its connection.
fn request(line: &str, headers: &str, body: &str) -> String {
    format!("{line} HTTP/1.0\r\nContent-Length: {}\r\n{headers}\r\n{body}", body.len())
}

fn chat(question: &str, mut fields: Value) -> Value {
    fields["model"] = fields.get("model").cloned().unwrap_or("tiny".into());
    fields["messages"] =
        fields.get("messages").cloned().unwrap_or(json!([{"role": "user", "content": question}]));
    fields
}

fn events_in(stream: &str) -> Vec<Value> {
    let events = stream.lines().filter_map(|line| line.strip_prefix("data: "));
    events.map(|it| it.parse().unwrap()).collect()
}

fn streamed_content(events: &[Value]) -> String {
    events.iter().filter_map(|it| it["choices"][0]["delta"]["content"].as_str()).collect()
}

impl Response {
    fn read(mut stream: impl Read) -> Self {
        let mut text = String::new();
        stream.read_to_string(&mut text).unwrap();
        let (head, body) = text.split_once("\r\n\r\n").unwrap_or_else(|| panic!("{text:?}"));
        Self {
            status: head[9..12].parse().unwrap(),
            head: head.to_lowercase(),
            body: body.to_owned(),
        }
    }

    fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap_or_else(|_| panic!("{}", self.body))
    }

    /// The content of a chat's answer, streamed or not, which must have ended at its limit.
    #[track_caller]
    fn content(&self) -> String {
        assert_eq!(self.status, 200, "{}", self.body);
        assert!(self.body.contains(r#""finish_reason":"length""#), "{}", self.body);
        if !self.head.contains("text/event-stream") {
            return self.json()["choices"][0]["message"]["content"].as_str().unwrap().to_owned();
        }
        streamed_content(&events_in(self.body.strip_suffix("data: [DONE]\n\n").unwrap()))
    }

    /// It must be an error in OpenAI's shape, whose message has `words`.
    #[track_caller]
    fn assert_error(&self, status: u16, words: &str) {
        assert_eq!(self.status, status, "{words}: {}", self.body);
        let error = &self.json()["error"];
        assert!(error["message"].as_str().unwrap().contains(words), "{words}: {error}");
        assert!(
            error["type"].is_string()
                && error.get("param").is_some()
                && error.get("code").is_some()
        );
    }
}
