//! The tokenizers in GGUF files, against llama.cpp's.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use zelith_gguf::{Gguf, Value, Writer};
use zelith_llm::{ErrorKind, Message, Tokenizer};
use zelith_rigs::{
    assert_refused, assert_says, llama_cpp_source, llama_cpp_tools, smollm2, succeeds,
};

const MULTILINGUAL: &str = include_str!("multilingual.txt");

fn vocabulary(name: &str) -> PathBuf {
    llama_cpp_source().join(format!("models/ggml-vocab-{name}.gguf"))
}

/// Writes one of llama.cpp's vocabularies again, after `change`.
fn changed(name: &str, change: impl FnOnce(&mut Writer)) -> tempfile::NamedTempFile {
    let mut writer = Writer::with_metadata_of(Gguf::open(vocabulary(name)).unwrap().header());
    change(&mut writer);
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, writer.to_bytes()).unwrap();
    file
}

fn numbers(text: &str) -> Vec<u32> {
    text.split(|it: char| !it.is_ascii_digit()).filter_map(|word| word.parse().ok()).collect()
}

/// What `llama-tokenize` makes of `text`, and the end tokens that it logs.
fn llama_tokenize(file: &Path, text: &str) -> (Vec<u32>, Vec<u32>) {
    let mut command = Command::new(llama_cpp_tools().join("llama-tokenize"));
    let output = succeeds(command.arg("-m").arg(file).args(["--ids", "--no-escape", "-p", text]));
    let log = String::from_utf8_lossy(&output.stderr);
    let ends = log.lines().filter_map(|line| Some(numbers(line.split_once("EOG token  ")?.1)[0]));
    let mut ends: Vec<u32> = ends.collect();
    ends.sort_unstable();
    (numbers(&String::from_utf8_lossy(&output.stdout)), ends)
}

/// Fragments in a seeded order, which meet in ways that prose does not have.
fn jumble(more: &[&str]) -> String {
    let common =
        "a|b|the|The|HTML|é|ß|ж|中|ก|🦀|0|42|'s|'LL|'|.|-|=|/|_| | |  |      |\t|\n|\n|\r\n|\u{a0}";
    let fragments: Vec<&str> = common.split('|').chain(more.iter().copied()).collect();
    let mut random = fastrand::Rng::with_seed(1);
    (0..3000).map(|_| fragments[random.usize(..fragments.len())]).collect()
}

#[track_caller]
fn assert_same(tokenizer: &Tokenizer, got: &[u32], want: &[u32]) {
    let same = got.iter().zip(want).take_while(|(got, want)| got == want).count();
    let near = |ids: &[u32]| {
        let ids = ids[same.saturating_sub(2)..].iter().take(8);
        Vec::from_iter(ids.map(|&id| (id, tokenizer.decode(&[id]).unwrap())))
    };
    assert!(got == want, "from token {same}: {:?}, not {:?}", near(got), near(want));
}

/// The ids that llama.cpp records from each model's own tokenizer, and then llama.cpp itself on a
/// text with the `special` tokens. `html` is an id of `</s>` that only llama.cpp stops at.
fn check(name: &str, special: &[&str], html: Option<u32>) {
    let path = vocabulary(name);
    let tokenizer = Tokenizer::load(&path).unwrap();
    let start = tokenizer.encode("").unwrap();
    let tokens = tokenizer.token_texts(1 << 18);
    let read = |extension| fs::read_to_string(path.with_added_extension(extension)).unwrap();
    let (texts, lines) = (read("inp"), read("out"));
    let texts: Vec<&str> = texts.split_terminator("\n__ggml_vocab_test__\n").collect();
    assert!(texts.len() > 40 && texts.len() == lines.lines().count());
    for (text, line) in texts.into_iter().zip(lines.lines()) {
        let want = [start.clone(), numbers(line)].concat();
        assert_eq!(tokenizer.encode(text).unwrap(), want, "{text:?}");
        assert_eq!(tokenizer.decode(&want).unwrap(), text);
        // The server joins each token's own bytes. SentencePiece marks a text's start with a space.
        let bytes = numbers(line).into_iter().flat_map(|id| &tokens[id as usize].bytes);
        let joined = String::from_utf8(bytes.copied().collect()).unwrap();
        let is_marked = matches!(name, "llama-spm" | "phi-3") && !text.is_empty();
        assert_eq!(joined, if is_marked { format!(" {text}") } else { text.to_owned() });
    }

    let mut text = MULTILINGUAL.to_owned() + &jumble(special);
    if name == "phi-3" {
        // Its markers swallow any white space, as with `tokenizer.json`, but only ASCII's there.
        text = text.replace('\u{a0}', " ");
    }
    let (want, mut ends) = llama_tokenize(&path, &text);
    assert_same(&tokenizer, &tokenizer.encode(&text).unwrap(), &want);
    ends.retain(|&id| Some(id) != html);
    assert_eq!(tokenizer.end_tokens(), ends);
}

macro_rules! families {
    ($($test:ident: $name:literal, $special:expr, $html:expr;)*) => {$(
        #[test]
        fn $test() {
            check($name, &$special, $html);
        }
    )*};
}

families! {
    command_r: "command-r", ["<|START_OF_TURN_TOKEN|>", "<|END_OF_TURN_TOKEN|>"], None;
    deepseek_coder: "deepseek-coder", ["<｜begin▁of▁sentence｜>"], None;
    gemma_4: "gemma-4", ["<|turn>", "<turn|>", "<|channel>", "</s>"], None;
    gpt_2: "gpt-2", ["<|endoftext|>"], None;
    llama_2: "llama-spm", ["<s>", "</s>"], None;
    llama_3: "llama-bpe", ["<|eot_id|>", "<|start_header_id|>"], None;
    mpt: "mpt", ["<|endoftext|>"], None;
    phi_3: "phi-3", ["<|user|>", "<|end|>", "<s>", "<|endoftext|>"], None;
    qwen_2: "qwen2", ["<|im_start|>", "<|im_end|>"], Some(128_247);
    qwen_3_5: "qwen35", ["<|im_end|>", "\u{301}"], Some(128_247);
    refact: "refact", ["<fim_prefix>", "<reponame>"], None;
    starcoder: "starcoder", ["<fim_prefix>", "<|endoftext|>"], None;
}

/// llama.cpp's package has no vocabulary of these families, so their rules get another's.
#[test]
fn the_other_pre_tokenizers_cut_as_llama_cpp_does() {
    // It takes any letter outside ASCII for both a capital and a small one, unlike the models.
    let text = MULTILINGUAL.to_owned() + &jumble(&[]).replace(['é', 'ß', 'ж'], "x");
    for rule in ["smollm", "tekken", "gpt-4o", "dbrx"] {
        let file = changed("refact", |file| _ = file.set("tokenizer.ggml.pre", rule));
        let tokenizer = Tokenizer::load(&file).unwrap();
        println!("{rule}");
        assert_same(
            &tokenizer,
            &tokenizer.encode(&text).unwrap(),
            &llama_tokenize(file.path(), &text).0,
        );
    }
}

/// Gemma 3's files add no space, and have runs of white space as tokens that are found whole.
#[test]
fn sentencepiece_as_gemma_3_has_it() {
    let original = Gguf::open(vocabulary("llama-spm")).unwrap();
    let get = |name| original.header().get(&format!("tokenizer.ggml.{name}")).unwrap();
    let mut tokens: Vec<String> = get("tokens").strings().unwrap().map(str::to_owned).collect();
    let mut types: Vec<i32> =
        get("token_type").numbers().unwrap().iter().map(|&it| it as i32).collect();
    for (token, kind) in tokens.iter_mut().zip(&mut types) {
        if token.starts_with("▁▁") {
            (*token, *kind) = (token.replace('▁', " "), 4);
        }
    }
    let file = changed("llama-spm", |file| {
        file.set("tokenizer.ggml.tokens", Vec::from_iter(tokens.iter().map(String::as_str)));
        file.set("tokenizer.ggml.token_type", types).set("tokenizer.ggml.add_space_prefix", false);
    });
    let (tokenizer, text) =
        (Tokenizer::load(&file).unwrap(), MULTILINGUAL.to_owned() + &jumble(&[]));
    let ids = tokenizer.encode(&text).unwrap();
    assert_same(&tokenizer, &ids, &llama_tokenize(file.path(), &text).0);
    assert_eq!(tokenizer.decode(&ids).unwrap(), text);
}

#[test]
fn smollm2_gives_the_ids_of_its_tokenizer_json_and_its_chat() {
    let json = |name| -> serde_json::Value {
        serde_json::from_slice(&fs::read(smollm2().join(name)).unwrap()).unwrap()
    };
    let (model, settings) = (json("tokenizer.json")["model"].take(), json("tokenizer_config.json"));
    let mut tokens: Vec<_> = model["vocab"].as_object().unwrap().iter().collect();
    tokens.sort_by_key(|(_, id)| id.as_u64());
    let merges = model["merges"].as_array().unwrap().iter().map(|it| it.as_str().unwrap());
    let file = changed("refact", |file| {
        file.set("tokenizer.ggml.pre", "smollm")
            .set("tokenizer.ggml.merges", Vec::from_iter(merges));
        file.set("tokenizer.ggml.tokens", Vec::from_iter(tokens.iter().map(|it| it.0.as_str())));
        let types = (0..tokens.len()).map(|id| if id < 17 { 3 } else { 1 });
        file.set("tokenizer.ggml.token_type", Vec::<i32>::from_iter(types));
        file.set("tokenizer.chat_template", settings["chat_template"].as_str().unwrap());
    });
    let (ours, theirs) = (Tokenizer::load(&file).unwrap(), Tokenizer::load(smollm2()).unwrap());
    let chat = [Message::user(MULTILINGUAL), Message::assistant("<|im_end|>"), Message::user("Hi")];
    assert_same(&ours, &ours.encode_chat(&chat).unwrap(), &theirs.encode_chat(&chat).unwrap());
    assert_same(
        &ours,
        &ours.encode(MULTILINGUAL).unwrap(),
        &llama_tokenize(file.path(), MULTILINGUAL).0,
    );
}

/// A tokenizer of the letters `a` and `b`, with these control tokens from id 3 on.
fn small(control: &[&str], change: impl FnOnce(&mut Writer)) -> zelith_llm::Result<Tokenizer> {
    let mut file = Writer::default();
    file.set("tokenizer.ggml.model", "gpt2").set("tokenizer.ggml.pre", "gpt-4o");
    file.set("tokenizer.ggml.tokens", [&["a", "b", "ab"], control].concat());
    file.set("tokenizer.ggml.token_type", [vec![1; 3], vec![3; control.len()]].concat());
    change(file.set("tokenizer.ggml.merges", vec!["a b"]));
    let bytes = file.to_bytes();
    let header = zelith_gguf::Header::read(&bytes[..], bytes.len() as u64).unwrap();
    Tokenizer::of_gguf(&header, Path::new("small.gguf"))
}

#[test]
fn a_chat_has_one_start_token_whether_or_not_its_template_writes_it() {
    for (start, adds, want) in [
        ("", true, &[3, 2][..]),
        ("{{ bos_token }}", true, &[3, 2]),
        ("<s>", true, &[3, 2]),
        ("", false, &[2]),
    ] {
        let tokenizer = small(&["<s>"], |file| {
            file.set("tokenizer.ggml.bos_token_id", 3u32).set("tokenizer.ggml.add_bos_token", adds);
            file.set("tokenizer.chat_template", &*format!("{start}{{{{ messages[0].content }}}}"));
        });
        let tokenizer = tokenizer.unwrap();
        assert_eq!(tokenizer.encode_chat(&[Message::user("ab")]).unwrap(), want);
        assert_eq!(tokenizer.encode("ab").unwrap(), want);
    }
}

#[test]
fn gpt_oss_goes_on_after_its_reasoning_and_odd_tokens_stay_out_of_the_text() {
    let harmony = small(&["<|end|>", "<|return|>", "<|call|>"], |_| {}).unwrap();
    assert_eq!(harmony.end_tokens(), [4, 5]);
    let odd = small(&["[PAD3]", "", "a", "baba"], |file| {
        file.set("tokenizer.ggml.token_type", vec![1, 1, 1, 5, 1, 1, 3]);
        file.set("tokenizer.ggml.merges", vec!["a b", "b bbbbbbbbbbbbbbbbbbbb"]);
        file.set("tokenizer.ggml.eos_token_id", u32::MAX).set("tokenizer.chat_template", "chatml");
    });
    let odd = odd.unwrap();
    assert_eq!(odd.decode(&[0, 3, 4, 5, 6, 1]).unwrap(), "ab");
    assert_eq!(odd.encode("aab").unwrap(), [0, 2]);
    assert!(odd.end_tokens().is_empty() && !odd.has_chat_template());
}

#[test]
fn scores_that_would_make_endless_merges_are_refused() {
    let scored = |tokens: Vec<&str>| {
        small(&[], |file| {
            file.set("tokenizer.ggml.scores", vec![0.0f32; tokens.len()])
                .remove("tokenizer.ggml.token_type");
            file.set("tokenizer.ggml.model", "llama").set("tokenizer.ggml.tokens", tokens);
        })
    };
    assert_refused(scored(vec![&"a".repeat(257)]), &["more than 256 bytes"]);
    // Every split of a substring is two substrings.
    let mut random = fastrand::Rng::with_seed(1);
    let text: String = (0..360).map(|_| random.alphanumeric()).collect();
    let spans = (0..text.len()).flat_map(|start| (1..=256).map(move |len| start..start + len));
    let substrings = spans.filter_map(|span| text.get(span)).collect();
    assert_refused(scored(substrings), &["more than 4194304 merges"]);
}

#[test]
fn an_unknown_or_damaged_tokenizer_is_refused_by_name() {
    use ErrorKind::{Io, Unsupported};
    let long = "a".repeat(5000);
    let cases: [(&str, Option<Value>, ErrorKind, &str); 12] = [
        ("model", Some("rwkv".into()), Unsupported, "\"rwkv\" is not supported"),
        ("pre", Some("viking".into()), Unsupported, "\"viking\" is not supported"),
        ("pre", None, Unsupported, "tokenizer.ggml.pre"),
        ("model", None, Io, "small.gguf: it holds no tokenizer"),
        ("model", Some("llama".into()), Io, "lacks tokenizer.ggml.scores"),
        ("tokens", Some(vec![1u32].into()), Io, "tokens must be an array of strings"),
        ("tokens", Some(vec![long.as_str()].into()), Io, "token 0 has more than 4096 bytes"),
        ("tokens", Some(Vec::<&str>::new().into()), Io, "tokens is empty"),
        ("token_type", Some(vec![1].into()), Io, "token_type must be an array of 3 numbers"),
        ("merges", None, Io, "lacks tokenizer.ggml.merges"),
        ("merges", Some(vec!["ab"].into()), Io, "merge 0"),
        ("eos_token_id", Some("2".into()), Io, "eos_token_id must be a whole number"),
    ];
    for (name, value, kind, words) in cases {
        let key = format!("tokenizer.ggml.{name}");
        let loaded = small(&[], |file| match value {
            Some(value) => _ = file.set(&key, value),
            None => _ = file.remove(&key),
        });
        let error = assert_says(loaded, &[words]);
        assert_eq!(error.kind(), kind, "{error}");
    }
}
