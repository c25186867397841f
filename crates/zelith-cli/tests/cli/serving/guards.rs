//! What the server refuses, and that it goes on serving.

use std::os::unix::fs::symlink;

use serde_json::{Value, json};

use super::{CHAT, Response, Server, chat};
use crate::models::with_tiny;
use crate::support::exits_with;

#[test]
fn the_command_refuses_an_open_address_and_options_that_would_do_nothing() {
    let folder = with_tiny();
    let refuses = |options: &str, words: &[&str]| {
        folder.assert_refuses(&mut folder.zelith(&format!("serve --listen {options}")), words);
    };
    refuses("0.0.0.0:0 --model tiny", &["0.0.0.0", "--api-key", "--no-api-key"]);
    refuses("0 --model tiny --api-key=", &["API key"]);
    refuses("0 --model tiny --model tiny", &["twice"]);
    refuses("0 --model tiny --allow-origin localhost", &["localhost is no origin"]);
    refuses("0 --model tiny --context 512 --cache 64", &["--cache", "512"]);
    let stderr = exits_with(2, &mut folder.zelith("serve --api-key secret")).stderr;
    assert!(stderr.contains("--model"), "{stderr}");
}

#[test]
fn a_key_a_host_and_an_origin_are_checked() {
    let folder = with_tiny();
    let mut command =
        folder.zelith("serve -m tiny --allow-host gpu.test --allow-origin http://page.test/");
    command.env("ZELITH_API_KEY", "secret");
    let server = Server::start(command);
    let key = "Authorization: Bearer secret\r\n";
    for wrong in ["", "Authorization: Bearer secre\r\n", "Authorization: Basic secret\r\n"] {
        for line in ["GET /v1/models", "GET /metrics", "POST /v1/completions", "GET /elsewhere"] {
            server.ask(line, wrong, "").assert_error(401, "API key");
        }
    }
    assert_eq!(server.ask("GET /health", "", "").json(), json!({"status": "ok"}));
    let with = |header: &str| server.ask("GET /v1/models", &format!("{key}{header}\r\n"), "");
    for host in ["localhost:1", "127.0.0.1", "[::1]:2", "GPU.test:3"] {
        assert_eq!(with(&format!("Host: {host}")).status, 200, "{host}");
    }
    for host in ["other.test", "localhost.other.test", "other.test@localhost", "192.0.2.1", "é"] {
        with(&format!("Host: {host}")).assert_error(403, "--allow-host");
    }
    for origin in ["http://other.test", "null", "http://page.test:81", "http://localhost:3000"] {
        let response = with(&format!("Origin: {origin}"));
        response.assert_error(403, "--allow-origin");
        assert!(!response.head.contains("access-control"));
    }
    assert!(with("Origin: http://page.test").head.contains("allow-origin: http://page.test"));
    let asked = "Origin: http://page.test\r\nAccess-Control-Request-Headers: authorization\r\n";
    let preflight = server.ask(&format!("OPTIONS {CHAT}"), asked, "");
    assert!(preflight.status == 204 && preflight.head.contains("allow-headers: authorization"));
    server.stop();
}

#[test]
fn a_wrong_request_is_refused_by_name() {
    let folder = with_tiny();
    symlink("tiny", folder.join("other")).unwrap();
    let server = Server::tiny(&folder, "--context 512 --max-body 200000");
    let schema = |schema| json!({"response_format": {"type": "json_schema", "json_schema": {"schema": schema}}});
    let nested = (0..60).fold(json!({}), |inner, _| json!({"items": inner}));
    let chain = |links: usize, wraps: usize| {
        let link = |at: usize| {
            let next = json!({"$ref": format!("#/$defs/d{}", (at + 1) % links)});
            (format!("d{at}"), (0..wraps).fold(next, |inner, _| json!({"items": inner})))
        };
        schema(json!({"$ref": "#/$defs/d0", "$defs": (0..links).map(link).collect::<Value>()}))
    };
    // These are as deep as is allowed.
    for mut fields in [chain(500, 0), chain(22, 42)] {
        fields["max_tokens"] = 1.into();
        assert!([200, 400].contains(&server.post(CHAT, &chat("Hi", fields)).status));
    }
    let image = json!([{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "tiny/config.json"}}]}]);
    for (fields, words) in [
        (json!({"temperature": "hot"}), "temperature must be a number"),
        (json!({"top_p": 1.5}), "top_p"),
        (json!({"max_tokens": -1}), "max_tokens"),
        (json!({"n": 0}), "n must be"),
        (json!({"stop": [1]}), "stop"),
        (json!({"logit_bias": {"512": 1}}), "logit_bias"),
        (json!({"top_logprobs": 2}), "top_logprobs"),
        (json!({"store": true}), "store is not supported"),
        (json!({"modalities": ["audio"]}), "modalities is not supported"),
        (json!({"reasoning_effort": "high"}), "reasoning_effort is not supported"),
        (json!({"messages": []}), "messages"),
        (json!({"messages": [{"role": "<|im_end|>", "content": ""}]}), "messages[0].role"),
        (json!({"messages": image}), "image_url"),
        (
            json!({"messages": [{"role": "user", "content": "é".repeat(600)}]}),
            "context length is 512",
        ),
        (json!({"chat_template_kwargs": {"messages": 1}}), "variable"),
        (json!({"tool_choice": "required"}), "tool_choice"),
        (
            json!({"tools": [{"type": "function", "function": {"name": "a\" | \"b"}}]}),
            "tools[0].function.name",
        ),
        (schema(json!({"description": "x".repeat(70_000)})), "schema is too large"),
        (schema(nested), "schema is too large"),
        (chain(1200, 1), "more than 1024 levels"),
        (schema(json!({"$ref": "tiny/config.json"})), "cannot be enforced"),
        (schema(json!({"type": "array", "uniqueItems": true})), "uniqueItems"),
        (schema(json!({"type": "integer", "minimum": 2, "maximum": 1})), "cannot be enforced"),
    ] {
        let mut fields = chat("PRIVATE", fields);
        fields["max_completion_tokens"] =
            fields.get("max_tokens").map_or(1.into(), |_| Value::Null);
        server.post(CHAT, &fields).assert_error(400, words);
    }
    // A model that is on the disk, but was not given to the command.
    for name in ["other", "./tiny", folder.join("tiny").to_str().unwrap()] {
        server.post(CHAT, &chat("Hi", json!({"model": name}))).assert_error(404, "use tiny");
    }
    for body in ["", "{\"model\": PRIVATE", "[]", &"[".repeat(100_000)] {
        server.ask(&format!("POST {CHAT}"), "", body).assert_error(400, "JSON");
    }
    server.post(CHAT, &chat(&"x".repeat(3_000_000), json!({}))).assert_error(413, "200000");
    server.post("/v1/completions", &json!({"prompt": [9999]})).assert_error(400, "no token 9999");
    server
        .post("/v1/completions", &json!({"prompt": "a", "suffix": "b"}))
        .assert_error(400, "suffix");
    server
        .post("/v1/embeddings", &json!({"model": "tiny", "input": "a"}))
        .assert_error(400, "route");
    server.ask("POST /chat/completions", "", "").assert_error(404, "/v1");
    server.ask(&format!("GET {CHAT}"), "", "").assert_error(405, "GET");

    // With no limit, an answer ends where the context does.
    let response = server
        .post("/v1/completions", &json!({"prompt": vec![7; 500], "max_tokens": 99, "new": 1}));
    assert_eq!(response.json()["usage"]["total_tokens"], 512, "{}", response.body);
    server.stop();
}

#[test]
fn a_huge_max_tokens_is_not_taken_as_absent() {
    let folder = with_tiny();
    let server = Server::tiny(&folder, "--context 512");
    let prompt = json!(vec![7; 480]);
    // OpenAI's default is 16, and the context has room for 32. No `Value` holds 2⁶⁴ as an integer.
    for (limit, tokens) in
        [("null", 16), ("18446744073709551615", 32), ("18446744073709551616", 32)]
    {
        let body = format!(r#"{{"prompt": {prompt}, "max_tokens": {limit}}}"#);
        let response = server.ask("POST /v1/completions", "", &body);
        assert_eq!(response.json()["usage"]["completion_tokens"], tokens, "{}", response.body);
    }
    server.stop();
}

#[test]
fn a_full_queue_gives_429_and_a_client_that_leaves_frees_its_place() {
    let folder = with_tiny();
    let server = Server::tiny(&folder, "--sessions 1 --max-queue 1 --context 100000");
    let (short, endless) = (chat("Hi", json!({"max_tokens": 3})), chat("Hi", json!({})));
    let send = |body: &Value| server.send(&format!("POST {CHAT}"), "", &body.to_string());
    let running = server.stream(100_000);
    let waiting = send(&endless);
    server.await_metric("waiting_requests", 1);
    let refused = server.post(CHAT, &short);
    refused.assert_error(429, "try again");
    assert!(refused.head.contains("retry-after"));

    drop(waiting);
    server.await_metric("abandoned_requests_total", 1);
    let next = send(&short);
    server.await_metric("waiting_requests", 1);
    drop(running);
    Response::read(next).content();

    // One that is not streamed is given up too, though nothing is written to it.
    let unstreamed = send(&endless);
    server.await_metric("running_requests", 1);
    drop(unstreamed);
    server.await_metric("abandoned_requests_total", 3);
    server.await_metric("running_requests", 0);
    assert!(server.metric("generated_tokens_total") < 50_000.0);
    server.stop();
}
