//! GGUF models, from a file and from a small hub on the loopback interface.

use std::fs;

use serde_json::json;
use zelith_rigs::{Rig, gguf_package, spirv_val};

use crate::mock_hub::{self, ALWAYS, Fault, Hub, files_under};
use crate::models::{TINY_TENSORS, text_of, with_tiny};
use crate::support::{Folder, succeeds};

/// `save` writes the model `tiny` as llama.cpp's converter would, with any `changes` to its keys.
const SAVE: &str = "
import gguf
def save(path, kind='F32', architecture='llama', pre='smollm', odd=None, **options):
    os.makedirs(os.path.dirname(path), exist_ok=True)
    file, bpe = gguf.GGUFWriter(path, architecture, **options), json.load(open('tiny/tokenizer.json'))['model']
    file.add_context_length(100000), file.add_embedding_length(32), file.add_feed_forward_length(32)
    file.add_block_count(1), file.add_head_count(2), file.add_layer_norm_rms_eps(1e-6)
    file.add_tokenizer_model('gpt2'), file.add_tokenizer_pre(pre), file.add_eos_token_id(2)
    file.add_token_list(sorted(bpe['vocab'], key=bpe['vocab'].get)), file.add_token_types([3] * 17 + [1] * 495)
    file.add_token_merges(bpe['merges']), file.add_chat_template(json.load(open('tiny/tokenizer_config.json'))['chat_template'])
    for name, values in tensors():
        if 'q_proj' in name or 'k_proj' in name: values = values.reshape(2, 2, 8, 32).swapaxes(1, 2).reshape(32, 32)
        name = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, 1).get_name(name, ['.weight'])
        stored = gguf.GGMLQuantizationType[kind if values.ndim == 2 else 'F32']
        if odd == 'absent' and 'ffn_up' in name: continue
        if odd and 'ffn_up' in name: file.add_tensor(name, values.astype(odd))
        else: file.add_tensor(name, gguf.quantize(values, stored), raw_dtype=stored)
    file.write_header_to_file(), file.write_kv_data_to_file(), file.write_tensors_to_file(), file.close()
";

/// Each file holds another type than the others, so that the text tells which was taken.
const REPOSITORY: &str = "
save('repo/F32/tiny-F32.gguf', split_max_tensors=5)
save('repo/tiny-Q4_K_M.gguf', 'Q4_0')
save('repo/tiny.q8_0.gguf', 'Q8_0')
save('repo/mmproj-Q4_K_M.gguf', architecture='clip')
";

const FIRST_PART: &str = "repo/F32/tiny-F32-00001-of-00003.gguf";

fn with_gguf(script: &str) -> Folder {
    let (folder, site) = (with_tiny(), gguf_package());
    folder.python(&format!("import sys; sys.path.append({site:?}){TINY_TENSORS}{SAVE}{script}"));
    folder
}

fn generate(model: &str) -> String {
    format!("generate Hi -n 24 --precision f32 --model {model}")
}

fn cached_models(folder: &Folder) -> Vec<String> {
    let files = files_under(folder.join(".cache/hub/hub")).into_iter();
    let names = files.map(|path| path.file_name().unwrap().to_string_lossy().into_owned());
    let mut names: Vec<_> =
        names.filter(|it| it.contains("gguf") || it.contains("incomplete")).collect();
    names.sort();
    names
}

#[test]
fn a_file_gives_the_text_of_the_safetensors_that_it_was_made_from() {
    let folder = with_gguf(REPOSITORY);
    let text = |model| text_of(&mut folder.zelith(&generate(model)));
    let want = text("tiny");
    assert!(want.len() > 24);
    for model in [FIRST_PART, "repo/F32/tiny-F32-00003-of-00003.gguf", "repo:f32", "repo/F32"] {
        assert_eq!(text(model), want, "{model}");
    }
    fs::copy(folder.join("repo/tiny-Q4_K_M.gguf"), folder.join("sha256-blob")).unwrap();
    assert_eq!(text("repo"), text("sha256-blob"));
    assert_ne!(text("repo"), want);

    let refuses = |model, words| folder.assert_refuses(&mut folder.zelith(&generate(model)), words);
    refuses("absent.gguf", &["no file absent.gguf"]);
    refuses("tiny/config.json", &["not GGUF"]);
    fs::write(folder.join("page.gguf"), "<!doctype html>").unwrap();
    refuses("page.gguf", &["page.gguf", "HTML"]);
    let clash = format!("{FIRST_PART} --report repo/F32/tiny-F32-00002-of-00003.gguf");
    refuses(&clash, &["already uses"]);
    fs::remove_file(folder.join("repo/F32/tiny-F32-00002-of-00003.gguf")).unwrap();
    refuses(FIRST_PART, &["00002-of-00003.gguf", "part 2 of 3"]);
    refuses("repo:F32", &["00002-of-00003.gguf", "part 2 of 3"]);
}

#[test]
fn a_tag_downloads_that_quantization_alone_and_then_needs_no_hub() {
    let folder = with_gguf(REPOSITORY);
    let hub = Hub::serve(folder.join("repo"));
    let online = |model| text_of(&mut hub.zelith(&folder, &generate(model)));
    let offline = |model| text_of(&mut folder.zelith(&generate(model)));

    // The header survives a broken connection as a download does.
    hub.fail("GET", "00001-of", Fault::Cut, 1);
    hub.fail("GET", "/api/", Fault::Status("503 Busy"), 1);
    assert_eq!(online("acme/tiny:f32"), offline(FIRST_PART));
    assert_eq!(
        cached_models(&folder),
        [1, 2, 3].map(|it| format!("tiny-F32-0000{it}-of-00003.gguf"))
    );
    assert_eq!(online("acme/tiny"), offline("repo/tiny-Q4_K_M.gguf"));
    assert_eq!(cached_models(&folder)[3..], ["tiny-Q4_K_M.gguf"]);

    hub.requests();
    assert_eq!(online("acme/tiny:F32"), offline("acme/tiny:F32"));
    assert_eq!(online("acme/tiny"), offline("acme/tiny:Q4_K_M"));
    assert_eq!(hub.requests(), [""; 0]);
    let mut uncached = folder.zelith(&generate("acme/tiny:Q8_0"));
    folder.assert_refuses(&mut uncached, &["tiny.q8_0.gguf", "not cached", "HF_HUB_OFFLINE"]);
    let mut unknown = hub.zelith(&folder, &generate("acme/tiny:Q5_K_M"));
    folder.assert_refuses(&mut unknown, &["no Q5_K_M file", "one of F32, Q4_K_M, q8_0"]);
    folder.python("import huggingface_hub; assert not huggingface_hub.scan_cache_dir('.cache/hub/hub').warnings");

    // Other tools fill the cache too, and leave no listing there.
    fs::remove_dir_all(folder.join(".cache/hub/hub/models--acme--tiny/.zelith")).unwrap();
    assert_eq!(offline("acme/tiny:F32"), offline(FIRST_PART));
    hub.fail("GET", "/api/", Fault::Status("404 Not Found"), ALWAYS);
    folder.assert_refuses(
        &mut hub.zelith(&folder, &generate("acme/tiny:Q8_0")),
        &["acme/tiny:FILE.gguf"],
    );
    assert_eq!(online("acme/tiny:tiny.q8_0.gguf"), offline("repo:Q8_0"));
    let mut outside = hub.zelith(&folder, &generate("acme/tiny:../other.gguf"));
    folder.assert_refuses(&mut outside, &["not a file inside"]);
}

#[test]
fn what_cannot_run_is_refused_from_its_header_before_the_download() {
    let folder = with_gguf(
        "
save('repo/m-type.gguf', odd='<i2'), save('repo/m-arch.gguf', architecture='mamba')
save('repo/m-pre.gguf', pre='viking'), save('repo/m-good.gguf'), save('repo/m-cut.gguf')
save('repo/m-hole.gguf', odd='absent'), os.truncate('repo/m-cut.gguf', 100000)
save('repo/m-part.gguf', split_max_tensors=5), os.remove('repo/m-part-00003-of-00003.gguf')",
    );
    let hub = Hub::serve(folder.join("repo"));
    // No whole file would ever arrive.
    hub.fail("GET", "/store/", Fault::Stall, ALWAYS);
    let cases: [(&str, &[&str]); 7] = [
        (":type", &["I16", "ffn_up"]),
        (":arch", &["mamba", "not supported"]),
        (":pre", &["viking", "not supported"]),
        (":hole", &["blk.0.ffn_up.weight"]),
        (":cut", &["m-cut.gguf", "cut short"]),
        (":part", &["m-part-00003-of-00003.gguf", "no such file"]),
        ("", &["no Q4_K_M or Q8_0", "arch, cut, good, hole, part, pre, type"]),
    ];
    for (tag, words) in cases {
        folder
            .assert_refuses(&mut hub.zelith(&folder, &generate(&format!("acme/tiny{tag}"))), words);
    }
    let small_card =
        Rig::bridge("bmg@interpreter").env("ZELITH_BRIDGE_OPTIONS", "memory=0x1000000");
    let line = generate("acme/tiny:good --device gpu --context 100000");
    let mut too_large = mock_hub::online(folder.zelith_on(&small_card, &line), &hub.address);
    folder.assert_refuses(&mut too_large, &["needs", "16.0 MiB free"]);
    let described = succeeds(&mut hub.zelith(&folder, "info acme/tiny:pre")).stdout;
    assert!(described.contains("unsupported  the pre-tokenizer \"viking\""), "{described}");
    assert_eq!(cached_models(&folder), [""; 0]);
}

#[test]
fn info_and_kernels_take_a_file() {
    let folder = with_gguf(REPOSITORY);
    let shown = succeeds(&mut folder.zelith("info repo/tiny.q8_0.gguf")).stdout;
    let lines = [
        "architecture llama",
        "40032 parameters, 12 tensors",
        "Q8_0: 9 tensors",
        "tokens: 512 items",
        "epsilon: 1e-6",
        "unsupported  nothing",
    ];
    assert!(lines.iter().all(|line| shown.contains(line)), "{shown}");
    let json = succeeds(&mut folder.zelith(&format!("info {FIRST_PART} --json"))).stdout;
    let json: serde_json::Value = serde_json::from_str(&json).unwrap();
    assert_eq!(
        json["tensors"][0],
        json!({"name": "token_embd.weight", "type": "F32", "shape": [512, 32]})
    );
    assert_eq!([&json["bytes"], &json["metadata"]["llama.block_count"]], [4 * 40032, 1]);

    succeeds(&mut folder.zelith("kernels repo/tiny.q8_0.gguf --target bmg --out k"));
    let manifest = folder.json("k/manifest.json");
    let files: Vec<_> =
        manifest.as_array().unwrap().iter().map(|it| it["file"].as_str().unwrap()).collect();
    assert!(files.iter().any(|file| file.contains("attention")), "{files:?}");
    for file in files {
        spirv_val(&fs::read(folder.join("k").join(file)).unwrap());
    }
}
