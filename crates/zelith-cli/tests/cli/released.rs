//! Files that the release 5d36a8b wrote, on the bridge. They are in `released/`, and never change.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;
use zelith_rigs::Rig;
use zelith_telemetry::Snapshot;

use crate::bridge;
use crate::models::PRODUCT;
use crate::support::{Folder, read_json, succeeds};

pub fn released(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/cli/released").join(name)
}

fn report(name: &str) -> Value {
    read_json(&released(name))
}

/// Asserts that `new` has each field of `old`, at any depth, and that `alike` holds of the leaves.
fn assert_covers(new: &Value, old: &Value, path: &str, alike: fn(&Value, &Value) -> bool) {
    match (new, old) {
        (Value::Object(new), Value::Object(old)) => {
            for (name, old) in old {
                let path = format!("{path}/{name}");
                let new = new.get(name).unwrap_or_else(|| panic!("{path} is gone"));
                assert_covers(new, old, &path, alike);
            }
        }
        (Value::Array(new), Value::Array(old)) => {
            assert!(old.is_empty() || !new.is_empty(), "{path} is empty");
            new.iter().zip(old).for_each(|(new, old)| assert_covers(new, old, path, alike));
        }
        _ => assert!(alike(new, old), "{path} was {old}, and is {new}"),
    }
}

/// A script that reads the release's report `name` can read `new`.
pub fn assert_reads_like(new: &Value, name: &str) {
    let old = report(name);
    assert_eq!(new["format"], old["format"]);
    assert_covers(new, &old, name, |new, old| {
        std::mem::discriminant(new) == std::mem::discriminant(old)
    });
}

#[test]
fn each_value_of_a_recording_is_read() {
    let text = fs::read_to_string(released("recording.jsonl")).unwrap();
    assert!(text.lines().count() > 2);
    for line in text.lines().skip(1) {
        let read: Snapshot = serde_json::from_str(line).unwrap();
        let (new, old) = (serde_json::to_value(read).unwrap(), serde_json::from_str(line).unwrap());
        assert_covers(&new, &old, "", Value::eq);
    }
}

/// The release tuned with its default kernels slowed, so no winner would be chosen anyway.
#[test]
fn the_winners_of_tuning_still_serve() {
    for gpu in ["tgllp", "acm-g10", "bmg"] {
        let folder = Folder::new();
        fs::create_dir_all(folder.join("cache/tuning")).unwrap();
        for entry in fs::read_dir(released("tuning")).unwrap().map(Result::unwrap) {
            fs::copy(entry.path(), folder.join("cache/tuning").join(entry.file_name())).unwrap();
        }
        let launched = |cache: &str| {
            let log = folder.join(&format!("{cache}.log"));
            let rig = Rig::bridge(&format!("{gpu}@interpreter"))
                .env("ZELITH_CACHE_DIR", folder.join(cache))
                .env("ZELITH_SELF_CHECK", "off")
                .env("ZELITH_BRIDGE_LOG", &log);
            succeeds(&mut folder.zelith_on(&rig, "bench --size 64 --only f16"));
            fs::read_to_string(log).unwrap()
        };
        let (tuned, untuned) = (launched("cache"), launched("empty"));
        let report = report(&format!("bench-{gpu}.json"));
        for result in report["results"].as_array().unwrap() {
            let winner = result["tuning"][0]["winner"].as_str().unwrap();
            if winner.starts_with("attention") {
                // Faster kernels replaced the release's, so the default serves, as the format says.
                assert_eq!(kernels_in(&tuned, "attention"), kernels_in(&untuned, "attention"));
                assert!(!kernels_in(&tuned, "attention").is_empty());
            } else {
                assert!(kernels_in(&tuned, "gemm").contains(winner), "{winner} is lost on {gpu}");
            }
        }
        assert_ne!(kernels_in(&tuned, "gemm"), kernels_in(&untuned, "gemm"), "{gpu}");
    }
}

fn kernels_in<'a>(log: &'a str, family: &str) -> BTreeSet<&'a str> {
    bridge::launched(log).filter(|name| name.starts_with(family)).collect()
}

#[test]
fn the_reports_of_a_run_and_of_bench_keep_their_fields_and_keys() {
    let (folder, rig) = (Folder::made_by(PRODUCT), Rig::bridge("tgllp@interpreter"));
    succeeds(&mut folder.zelith_on(&rig, "run m.onnx --input x.npy --profile --report run.json"));
    assert_reads_like(&folder.json("run.json"), "run.json");
    succeeds(&mut folder.zelith_on(&rig, "bench --size 64 --only f16 --tune"));
    assert_reads_like(&folder.json("zelith-bench.json"), "bench-tgllp.json");

    let keys = |report: Value| -> Vec<Value> {
        report["results"]
            .as_array()
            .unwrap()
            .iter()
            .map(|it| it["tuning"][0]["key"].clone())
            .collect()
    };
    assert_eq!(keys(folder.json("zelith-bench.json")), keys(report("bench-tgllp.json")));
}
