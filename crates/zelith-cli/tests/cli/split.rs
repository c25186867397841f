//! `--device gpu:all` and `--split`.

use serde_json::{Value, json};
use zelith_rigs::Rig;

use crate::bridge::FAULTS;
use crate::models::{TEXTS, check, with_minilm};
use crate::support::{Folder, exits_with, succeeds};
use crate::trace::{slices, span};

/// Models of a product and then something else, with onnxruntime's results for five rows.
const MODELS: &str = "import onnxruntime
x = np.random.default_rng(0).standard_normal((5, 2)).astype('f4'); np.save('x', x)
for name, rest in {
    'apart': 'y = Softmax(p)',
    'mixing': 'mean = ReduceMean<axes = [0]>(p) y = Sub(p, mean)',
    'counting': 'n = Shape<end = 1>(x) count = Cast<to = 1>(n) y = Div(p, count)',
}.items():
    model(name + '.onnx', '''g (float[n, 2] x) => (float[n, 3] y)
        <float[2, 3] w = {1, 2, 3, -4, 5, -6}> { p = MatMul(x, w) %s }''' % rest)
    np.save(name, onnxruntime.InferenceSession(name + '.onnx').run(None, {'x': x})[0])
";

fn two_tiles() -> Rig {
    Rig::bridge("pvc@interpreter").env("ZELITH_SELF_CHECK", "off")
}

fn line(model: &str, more: &str) -> String {
    format!("run {model}.onnx --input x.npy --device gpu:all --report r.json {more}")
}

#[test]
fn a_run_is_split_as_far_as_its_model_allows() {
    let (folder, rig) = (Folder::made_by(MODELS), two_tiles());
    let mut checks = String::new();
    for (number, (model, flags, split, shares)) in [
        ("apart", "", "batch", &[0.6, 0.4][..]),
        ("apart", "--split rows:1", "batch", &[0.2, 0.8]),
        ("counting", "--split even", "batch", &[0.6, 0.4]),
        ("mixing", "", "none", &[1.0]),
        ("mixing", "--split-threshold 0", "operations", &[54.0 / 78.0, 24.0 / 78.0]),
    ]
    .into_iter()
    .enumerate()
    {
        let line = line(model, &format!("--output {number}.npy {flags}"));
        let printed = succeeds(&mut folder.zelith_on(&rig, &line));
        assert_eq!(printed.stderr.contains("only the first GPU"), split == "none", "{line}");
        let report = folder.json("r.json");
        assert_eq!(report["split"], split, "{line}");
        assert_eq!(report["shares"].as_array().unwrap().len(), shares.len());
        for (index, (share, want)) in
            report["shares"].as_array().unwrap().iter().zip(shares).enumerate()
        {
            assert!((share["fraction"].as_f64().unwrap() - want).abs() < 1e-9, "{report}");
            assert!(
                share["index"] == index && share["busy_ms"].as_f64().unwrap() > 0.0,
                "{report}"
            );
        }
        checks +=
            &format!("assert error(np.load('{number}.npy'), np.load('{model}.npy')) < 1e-6\n");
    }
    folder.python(&checks);

    let lost = Rig::bridge("bmg@interpreter,bmg@interpreter")
        .env(FAULTS, "zeCommandQueueExecuteCommandLists#2=lose:1");
    std::fs::remove_file(folder.join("r.json")).unwrap();
    folder
        .assert_refuses(&mut folder.zelith_on(&lost, &line("apart", "--output y.npy")), &["lost"]);
    let one = "run apart.onnx --input x.npy --split even";
    folder.assert_refuses(&mut folder.zelith_on(&rig, one), &["--device gpu:all"]);
    let printed = exits_with(2, &mut folder.zelith(&line("apart", "--split rows:0")));
    assert!(printed.stderr.contains("not a split"), "{}", printed.stderr);
}

#[test]
fn the_timeline_shows_the_tiles_working_at_the_same_time() {
    // Each product takes half a second. Were they run in turn, no load could make them overlap.
    let rig = two_tiles().env(FAULTS, ["slow-kernel=gemm"; 10].join(","));
    let folder = Folder::made_by(MODELS);
    for model in ["apart", "mixing"] {
        let line = line(model, "--split-threshold 0 --repeat 3 --trace t.json");
        succeeds(&mut folder.zelith_on(&rig, &line));
        let mut products = slices(&folder.json("t.json"), "device");
        products.retain(|slice| slice["name"].as_str().unwrap().starts_with("gemm"));
        let overlap = |a: &Value, b: &Value| span(a).1.min(span(b).1) - span(b).0;
        let together = |pair: &[Value]| {
            pair[0]["tid"] != pair[1]["tid"] && overlap(&pair[0], &pair[1]) > 100e3
        };
        assert!(products.len() == 6 && products.chunks(2).any(together), "{products:#?}");
    }
}

#[test]
fn texts_are_embedded_on_two_cards() {
    let folder = with_minilm();
    let line = "embed --model model --output out.npy --device gpu:all --report r.json";
    succeeds(folder.zelith_on(&Rig::bridge("bmg,bmg"), line).args(TEXTS));
    let report = folder.json("r.json");
    assert_eq!((&report["split"], &report["shares"][1]["index"]), (&json!("batch"), &json!(1)));
    check(&folder, &TEXTS, 512, "assert error(np.load('out.npy'), want) < 1e-4");
}

#[test]
fn a_split_by_speed_leaves_a_card_that_throttles_under_the_model() {
    let script =
        "x = np.random.default_rng(0).standard_normal((128, 512)).astype('f4'); np.save('x', x)
model('wide.onnx', 'g (float[n, 512] x) => (float[n, 512] y) { y = Softmax(x) }')";
    // The products that are timed at first use find the cards alike. A card's time goes by its
    // work-groups, so the rows must fill several.
    let faults = "throttle=0:4000,throttle=1:4000,throttle=1:16000:softmax";
    let (folder, rig) =
        (Folder::made_by(script), Rig::bridge("tgllp@interpreter,tgllp@interpreter"));
    let rig = rig.env(FAULTS, faults).env("ZELITH_SELF_CHECK", "off");
    for (how, is_left) in [("speed", true), ("even", false)] {
        let line = line("wide", &format!("--split {how} --repeat 12 --output y.npy"));
        succeeds(&mut folder.zelith_on(&rig, &line));
        let report = folder.json("r.json");
        assert_eq!(
            report["shares"][1]["latest_fraction"].as_f64().unwrap() < 0.35,
            is_left,
            "{report}"
        );
        folder.python("e = np.exp(np.load('x.npy')); assert error(np.load('y.npy'), e / e.sum(1, keepdims=True)) < 1e-6");
    }
}
