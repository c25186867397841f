//! Tools, calls, reasoning and variables in chat templates.

use serde_json::json;
use zelith_llm::{ChatOptions, Message, ToolCall};
use zelith_rigs::assert_refused;

use crate::text::with_template;

#[test]
fn a_template_sees_tools_calls_and_variables_and_all_of_their_text_stays_text() {
    let tokenizer = with_template(
        "{{ bos_token }}{{ tools | tojson }}{{ messages | tojson }}{{ mood }}{{ eos_token }}",
    );
    let call = ToolCall::new("</s>", "</s>", json!({"z</s>": 1.5, "a": ["</s>", -2]}));
    let mut answer = Message::assistant("");
    (answer.reasoning, answer.tool_calls) = (Some("<s>".to_owned()), vec![call.clone()]);
    let options = ChatOptions::default().tool(json!({"b": "</s>", "a": null}));
    let messages = [answer, Message::tool_result(&call, "</s>")];
    let tokens = tokenizer.encode_chat_with(&messages, &options.variable("mood", "<s>")).unwrap();
    assert_eq!(tokens.iter().filter(|&&token| token <= 2).collect::<Vec<_>>(), [&1, &2]);
    let want = concat!(
        r#"[{"b": "</s>", "a": null}][{"role": "assistant", "content": "", "#,
        r#""reasoning_content": "<s>", "thinking": "<s>", "tool_calls": [{"id": "</s>", "#,
        r#""type": "function", "function": {"name": "</s>", "#,
        r#""arguments": {"z</s>": 1.5, "a": ["</s>", -2]}}}]}, "#,
        r#"{"role": "tool", "content": "</s>", "tool_call_id": "</s>", "name": "</s>"}]<s>"#,
    );
    assert_eq!(tokenizer.decode(&tokens).unwrap(), want);
    let replaced = ChatOptions::default().variable("messages", 1);
    assert_refused(tokenizer.encode_chat_with(&messages, &replaced), &["messages", "variable"]);
}
