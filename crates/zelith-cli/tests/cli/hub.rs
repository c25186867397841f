//! Downloads, from a small hub on the loopback interface.

use std::fs;
use std::process::Command;

use crate::mock_hub::{COMMIT, Hub, with_endpoint};
use crate::models::{
    SMALL_TEXT, TINY_ENCODER, assert_is_small_vector, with_minilm, with_small_encoder, with_tiny,
};
use crate::process::{start_serving, unused_address};
use crate::support::{Folder, succeeds};

fn online(folder: &Folder, address: &str, model: &str) -> Command {
    with_endpoint(folder, address, &format!("embed cat --output out.npy --model {model}"))
}

#[test]
fn a_model_is_downloaded_once_into_the_cache_that_python_uses() {
    let folder = with_minilm();
    folder.python(TINY_ENCODER);
    let hub = Hub::serve(folder.join("model"));
    let address = &hub.address;
    let notes = succeeds(online(&folder, address, "acme/tiny").env("HF_TOKEN", "sesame")).stderr;
    assert!(notes.contains("downloading model.onnx"), "{notes}");
    let heads = hub.requests();
    assert!(heads.iter().any(|head| head.contains("/store/")));
    for head in heads {
        assert_eq!(head.contains("bearer sesame"), !head.contains("/store/"), "{head}");
    }
    succeeds(&mut folder.zelith("embed cat --model acme/tiny --output offline.npy"));
    succeeds(&mut folder.zelith("embed cat --model model --output folder.npy"));
    succeeds(&mut online(&folder, address, "older/tiny"));
    folder.python(
        "for name in ['out.npy', 'offline.npy']: same(np.load(name), np.load('folder.npy'))
from huggingface_hub import _CACHED_NO_EXIST, scan_cache_dir, try_to_load_from_cache
cached = try_to_load_from_cache('acme/tiny', 'model.onnx', cache_dir='.cache/hub/hub')
assert open(cached, 'rb').read() == open('model/model.onnx', 'rb').read()
assert try_to_load_from_cache('acme/tiny', 'onnx/model.onnx', cache_dir='.cache/hub/hub') is _CACHED_NO_EXIST
assert not scan_cache_dir('.cache/hub/hub').warnings
assert not [name for name in os.listdir(os.path.dirname(cached)) if name.startswith('.')]",
    );
}

#[test]
fn a_model_that_cannot_be_had_is_refused() {
    let folder = Folder::new();
    let address = Hub::serve(folder.join("nothing")).address;
    folder.assert_refuses(&mut online(&folder, &address, "circular/tiny"), &["redirects"]);
    folder.assert_refuses(&mut online(&folder, &address, "private/tiny"), &["HF_TOKEN"]);
    folder.assert_refuses(&mut online(&folder, &address, "acme/tiny"), &["acme/tiny", "has no"]);
    folder.assert_refuses(&mut folder.zelith("embed cat"), &["MiniLM", "HF_HUB_OFFLINE"]);
    let closed = unused_address();
    folder.assert_refuses(&mut online(&folder, &closed, "acme/tiny"), &["acme/tiny", "network"]);
}

#[test]
fn a_language_models_shards_are_downloaded_only_if_it_can_run() {
    let folder = with_tiny();
    let index = fs::read_to_string(folder.join("tiny/model.safetensors.index.json")).unwrap();
    fs::write(
        folder.join("tiny/model.safetensors.index.json"),
        index.replace("a.safe", "a 1.safe"),
    )
    .unwrap();
    fs::rename(folder.join("tiny/a.safetensors"), folder.join("tiny/a 1.safetensors")).unwrap();
    let hub = Hub::serve(folder.join("tiny"));
    let mut too_large = hub.zelith(&folder, "generate Hi --model acme/tiny");
    let config = fs::read_to_string(folder.join("tiny/config.json")).unwrap();
    let huge = config.replace(": 32,", ": 32768, \"head_dim\": 2,");
    let huge = huge.replace("layers\": 1,", "layers\": 500,");
    fs::write(folder.join("tiny/config.json"), huge).unwrap();
    folder.assert_refuses(too_large.env("HF_HOME", folder.join(".cache/other")), &["needs", "TiB"]);
    assert!(hub.requests().iter().all(|head| !head.contains("safetensors")));

    fs::write(folder.join("tiny/config.json"), config).unwrap();
    let line = "generate Hi -n 9 --model acme/tiny";
    let downloaded = succeeds(&mut hub.zelith(&folder, line));
    assert!(downloaded.stderr.contains("downloading b.safetensors"), "{}", downloaded.stderr);
    assert_eq!(succeeds(&mut folder.zelith(line)).stdout, downloaded.stdout);
    let from_folder = succeeds(&mut folder.zelith("generate Hi -n 9 --model tiny"));
    assert_eq!(from_folder.stdout, downloaded.stdout);
}

#[test]
fn serve_downloads_the_template_for_tools() {
    let (folder, file) = (with_tiny(), "additional_chat_templates/tool_use.jinja");
    let template = "{{ tools }}{{ messages[-1].content }}";
    fs::create_dir(folder.join("tiny/additional_chat_templates")).unwrap();
    fs::write(folder.join("tiny").join(file), template).unwrap();
    let hub = Hub::serve(folder.join("tiny"));
    let _server = start_serving(hub.zelith(&folder, "serve --model acme/tiny"), "/v1");
    let cached = format!(".cache/hub/hub/models--acme--tiny/snapshots/{COMMIT}/{file}");
    assert_eq!(fs::read_to_string(folder.join(&cached)).unwrap(), template);
}

#[test]
fn huggingface_hubs_older_variables_and_its_own_downloads_serve_too() {
    let folder = with_small_encoder();
    let hub = Hub::serve(folder.join("model"));
    folder.python(&format!(
        "os.environ['NO_PROXY'] = os.environ['no_proxy'] = '127.0.0.1,localhost'
from huggingface_hub import hf_hub_download
for name in ['onnx/model.onnx', 'onnx/the weights.bin']:
    hf_hub_download('acme/tiny', name, cache_dir='.cache/shared', endpoint='http://{}', token=False)",
        hub.address
    ));
    hub.requests();
    let mut command = hub.zelith(&folder, "embed --model acme/tiny --output out.npy");
    command.env("CACHES", folder.join(".cache")).env("HUGGINGFACE_HUB_CACHE", "$CACHES/shared");
    succeeds(command.env("HUGGING_FACE_HUB_TOKEN", "sesame\r\n").arg(SMALL_TEXT));
    assert_is_small_vector(&folder, "out.npy");
    let heads = hub.requests();
    assert!(heads[0].contains("bearer sesame"), "{heads:?}");
    assert!(heads.iter().all(|head| !head.contains("onnx")), "{heads:?}");
}
