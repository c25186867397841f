//! `--trace`.

use serde_json::Value;
use zelith_rigs::Rig;

use crate::bridge::{FAULTS, launched};
use crate::support::{Folder, exits_with, succeeds};

const MODEL: &str = "model('m.onnx', '''g (float[2, 8] x) => (float[2, 8] y) {
    row = Softmax(x) column = Softmax<axis = 0>(row) y = Add(column, x) }''')
np.save('x', np.ones((2, 8), 'f4'))";

/// The slices of one category, in order of time.
pub fn slices(trace: &Value, category: &str) -> Vec<Value> {
    let events = trace["traceEvents"].as_array().unwrap().iter();
    let mut slices: Vec<_> = events.filter(|event| event["cat"] == category).cloned().collect();
    slices.sort_by(|a, b| span(a).0.total_cmp(&span(b).0));
    slices
}

pub fn span(slice: &Value) -> (f64, f64) {
    let start = slice["ts"].as_f64().unwrap();
    (start, start + slice["dur"].as_f64().unwrap())
}

#[test]
fn holds_each_launch_that_the_driver_ran() {
    let folder = Folder::made_by(MODEL);
    let rig = Rig::bridge("bmg@interpreter").env("ZELITH_SELF_CHECK", "off");
    let rig = rig.env("ZELITH_BRIDGE_LOG", folder.join("log"));
    succeeds(
        &mut folder
            .zelith_on(&rig, "run m.onnx --input x.npy --device gpu --repeat 3 --trace t.json"),
    );

    let log = std::fs::read_to_string(folder.join("log")).unwrap();
    let ran: Vec<_> = launched(&log).collect();
    let trace = folder.json("t.json");
    let (on_device, recorded) = (slices(&trace, "device"), slices(&trace, "launch"));
    assert_eq!(
        on_device.iter().map(|slice| slice["name"].as_str().unwrap()).collect::<Vec<_>>(),
        ran
    );
    assert!(recorded.len() >= 2 && ran.len() >= 3 * recorded.len(), "{ran:?}");
    for (launch, kernel) in recorded.iter().zip(&on_device) {
        assert_eq!((&launch["ph"], &launch["name"]), (&"X".into(), &kernel["name"]));
        assert!(launch["args"]["global_size"].is_string());
        assert_eq!(launch["args"]["global_size"], kernel["args"]["global_size"]);
        assert_ne!(launch["tid"], kernel["tid"]);
    }
    assert!(span(&recorded[0]).1 <= span(&on_device[0]).0);
    assert!(!slices(&trace, "compile").is_empty());
}

#[test]
fn a_failed_command_leaves_a_whole_trace_and_a_bad_path_is_named() {
    let folder = Folder::new();
    let rig = Rig::bridge("bmg").env(FAULTS, "zeDeviceGet=fail");
    exits_with(1, &mut folder.zelith_on(&rig, "devices --trace t.json"));
    assert_eq!(slices(&folder.json("t.json"), "devices").len(), 1);
    for path in ["absent/t.json", "/dev/full"] {
        let printed = exits_with(1, &mut folder.zelith(&format!("man --trace {path}")));
        assert!(printed.stderr.contains(&format!("cannot write {path}")), "{}", printed.stderr);
    }
}

#[test]
fn it_replaces_an_earlier_trace_and_no_other_file() {
    let folder = Folder::made_by(MODEL);
    let run = |trace: &str| folder.zelith(&format!("run m.onnx --input x.npy --trace {trace}"));
    for input in ["m.onnx", "x.npy"] {
        let before = std::fs::read(folder.join(input)).unwrap();
        folder.assert_refuses(&mut run(input), &[input, "another name"]);
        assert_eq!(std::fs::read(folder.join(input)).unwrap(), before);
    }
    for _ in 0..2 {
        succeeds(&mut run("t.json"));
        assert_eq!(slices(&folder.json("t.json"), "plan").len(), 1);
    }
}
