//! Hardware counters for each node of a profile, and over time.

use serde_json::Value;
use zelith_rigs::Rig;

use crate::bridge::FAULTS;
use crate::models::with_tiny;
use crate::support::{Folder, exits_with, succeeds};

/// `NonZero` cuts the plan, and runs on the host.
const MODEL: &str = "np.save('x', np.ones((4, 4), 'f4'))
model('m.onnx', '''g (float[n, 4] x) => (float[2, m] y) {
    p = MatMul(x, x) s = Softmax(p) at = NonZero(s) f = Cast<to = 1>(at) y = Softmax(f) }''')";

#[test]
fn each_node_of_a_profile_has_its_own_counters() {
    let rig = Rig::interpreted("bmg").env("ZELITH_SELF_CHECK", "off");
    for (folder, command, on_host) in [
        (Folder::made_by(MODEL), "run m.onnx --input x.npy --profile", 1),
        (with_tiny(), "generate Hi -n 1 --model tiny", 0),
    ] {
        let line = format!("{command} --counters ComputeBasic --report r.json");
        let stderr = succeeds(&mut folder.zelith_on(&rig, &line)).stderr;
        let report = folder.json("r.json");
        let nodes = report["profile"].as_array().unwrap();
        let (counted, rest): (Vec<_>, Vec<_>) =
            nodes.iter().partition(|node| node["on_host"] == false);
        assert!(counted.len() >= 3 && rest.len() == on_host, "{report}");
        assert!(rest.iter().all(|node| node["counters"].is_null()));
        for node in &counted {
            // The bridge counts the launches inside each query.
            let launches = &node["counters"][1];
            assert_eq!(
                (&launches["name"], &launches["value"]),
                (&"Launches".into(), &node["launches"])
            );
        }
        assert_eq!(stderr.matches("XveActive=62.50 percent").count(), counted.len(), "{stderr}");
    }
}

#[test]
fn counters_that_cannot_be_had_are_refused_before_the_run() {
    let (folder, rig) =
        (Folder::made_by(MODEL), Rig::interpreted("bmg").env(FAULTS, "lose-kernel="));
    for (more, words) in [
        ("Typo", "ComputeBasic, EuStallSampling"),
        ("EuStallSampling", "over time"),
        ("ComputeBasic --device cpu", "needs a GPU"),
    ] {
        let line = format!("run m.onnx --input x.npy --counters {more}");
        folder.assert_refuses(&mut folder.zelith_on(&rig, &line), &[words]);
    }
}

#[test]
fn metrics_streams_a_group_as_csv_or_as_json() {
    let (folder, rig) = (Folder::new(), Rig::interpreted("bmg"));
    let line = "metrics ComputeBasic --stream --interval 0.02 --duration 0.2";
    let printed = succeeds(&mut folder.zelith_on(&rig, line));
    assert!(printed.stderr.contains("sampling every 16.777216ms"), "{}", printed.stderr);
    let lines: Vec<_> = printed.stdout.lines().collect();
    let header =
        "unix_time_ms,tile,GpuTime [ns],QueryBeginTime [ns],Launches [events],XveActive [percent]";
    assert!(lines[0] == header && lines.len() > 10, "{lines:?}");
    assert!(lines[2].ends_with(",0,16777216,33554432,0,0.00"), "{lines:?}");

    let printed = succeeds(&mut folder.zelith_on(&rig, &format!("{line} --json")));
    for (line, period) in printed.stdout.lines().zip(1u64..) {
        let sample: Value = serde_json::from_str(line).unwrap();
        assert_eq!(sample["values"]["QueryBeginTime"], period << 24);
    }
    assert!(printed.stdout.lines().count() >= 10);

    let mut too_slow = folder.zelith_on(&rig, "metrics ComputeBasic --stream --interval 5");
    folder.assert_refuses(&mut too_slow, &["to 4 s"]);
    exits_with(2, &mut folder.zelith("metrics ComputeBasic --duration 1"));
}
