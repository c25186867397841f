//! OpenAI's own client, and LangChain, against real models. `clients.py` has the cases.

use std::fs;
use std::os::unix::fs::symlink;

use zelith_rigs::{minilm, ms_marco_reranker, openai_clients, python, workspace_root};

use super::Server;
use crate::models::{check, with_minilm, with_tiny};
use crate::support::succeeds;

#[test]
fn openais_client_and_langchain_work_by_the_base_url_alone() {
    let folder = with_tiny();
    symlink(minilm(), folder.join("minilm")).unwrap();
    symlink(ms_marco_reranker(), folder.join("marco")).unwrap();
    // As Qwen3.5's does, this template opens the reasoning itself.
    let template = "{{ messages[-1].content }}<think>{{ '</think>' if enable_thinking is false }}";
    fs::write(folder.join("tiny/chat_template.jinja"), template).unwrap();
    let models = "--model real --model tiny --model minilm --model marco";
    let server = Server::start(
        folder.zelith(&format!("serve {models} --precision f32 --context 1024 --api-key secret")),
    );

    let encoder = with_minilm();
    check(
        &encoder,
        &["A kitten rested."],
        512,
        "ids = [int(id) for id in tokenizer.encode(texts[0]).ids]
json.dump(dict(text=texts[0], ids=ids, vector=want[0].tolist()), open('want.json', 'w'))",
    );

    let root = workspace_root();
    let mut script = python();
    script.arg(root.join("crates/zelith-cli/tests/cli/serving/clients.py"));
    script.env("PYTHONPATH", openai_clients()).env("NO_PROXY", "127.0.0.1");
    script
        .env("REFERENCE", root.join("crates/zelith-llm/tests/llm/references/smollm2.json"))
        .env("EMBEDDING", encoder.join("want.json"));
    script
        .env("OPENAI_BASE_URL", format!("http://{}/v1", server.address))
        .env("OPENAI_API_KEY", "secret");
    succeeds(&mut script);
    server.stop();
}
