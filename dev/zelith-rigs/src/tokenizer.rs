//! A `tokenizer.json` that is small enough to write in a test.

use serde_json::{Value, json};

/// A tokenizer whose tokens are `words` and then the 256 bytes, with which it spells anything else.
/// Each of `specials` comes with its number.
pub fn byte_fallback_tokenizer<'a>(
    words: &[&str],
    specials: impl IntoIterator<Item = (usize, &'a str)>,
) -> Value {
    let bytes = (0..=u8::MAX).map(|byte| format!("<0x{byte:02X}>"));
    let names = words.iter().map(|&word| word.to_owned()).chain(bytes);
    let vocabulary: Value = names.zip(0u32..).collect();
    let special = |(id, content): (usize, &str)| {
        json!({"id": id, "content": content, "special": true, "single_word": false, "lstrip": false,
            "rstrip": false, "normalized": false})
    };
    json!({
        "added_tokens": specials.into_iter().map(special).collect::<Value>(),
        "model": {"type": "BPE", "vocab": vocabulary, "merges": [], "byte_fallback": true},
    })
}
