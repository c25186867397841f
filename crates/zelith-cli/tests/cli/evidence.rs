//! `selftest`, `bench` and `prove`, and their reports.

use serde_json::Value;
use zelith_rigs::{Rig, onemkl};

use crate::bridge::{FAULTS, launched};
use crate::models::PRODUCT;
use crate::released::assert_reads_like;
use crate::support::{Folder, closed_pipe, exits_with, succeeds};

fn results(report: &Value) -> &[Value] {
    assert_eq!(report["format"], 1);
    report["results"].as_array().unwrap()
}

#[test]
fn selftest_passes_with_progress_and_a_report() {
    let (folder, rig) = (Folder::new(), Rig::bridge("native@interpreter").with_oneapi(&[onemkl()]));
    let printed = succeeds(&mut folder.zelith_on(&rig, "selftest"));
    assert!(printed.stderr.contains("note: no comparison with oneMKL: Intel's libraries need"));
    let report = folder.json("zelith-selftest.json");
    let checks = results(&report);
    assert!(checks.len() > 40 && checks.iter().all(|check| check["failure"].is_null()));
    assert!(printed.stderr.contains(&format!("0 of {}", checks.len())), "{}", printed.stderr);
    assert!(printed.stdout.contains("attention") && !printed.stdout.contains("FAILED"));
    assert_eq!(report["device"]["target"], "native-cpu");
    assert_reads_like(&report, "selftest.json");
}

#[test]
fn selftest_fails_under_a_fault_and_names_the_kernels() {
    let rig = Rig::bridge("bmg@interpreter").env(FAULTS, "corrupt-matrix,corrupt-kernel=scan");
    let folder = Folder::new();
    let printed = exits_with(1, &mut folder.zelith_on(&rig, "selftest --report card.json"));
    assert!(
        printed.stderr.contains("checks failed") && printed.stderr.contains("attach card.json")
    );
    assert!(printed.stdout.contains("FAILED f16 "), "{}", printed.stdout);
    let report = folder.json("card.json");
    let fails = |family: &str| {
        results(&report)
            .iter()
            .any(|check| check["family"] == family && check["failure"].is_string())
    };
    assert_eq!(["gemm", "attention", "scan", "reduce"].map(fails), [true, true, true, false]);
}

#[test]
fn a_lost_device_still_leaves_a_report() {
    let (folder, rig) =
        (Folder::new(), Rig::bridge("bmg@interpreter").env(FAULTS, "lose-kernel=gemm"));
    for (line, report) in
        [("selftest", "zelith-selftest.json"), ("bench --size 16", "zelith-bench.json")]
    {
        exits_with(1, &mut folder.zelith_on(&rig, line));
        assert!(folder.json(report)["error"].as_str().unwrap().contains("was lost"));
    }
}

#[test]
fn bench_gives_rates_against_the_peak_where_it_is_known() {
    let (folder, rig) = (Folder::new(), Rig::bridge("bmg@interpreter"));
    let printed = succeeds(&mut folder.zelith_on(&rig, "bench --size 16"));
    let report = folder.json("zelith-bench.json");
    let row = |name: &str| results(&report).iter().find(|row| row["name"] == name).unwrap();
    let number = |name, field: &str| row(name)[field].as_f64().unwrap();
    // Intel publishes 117 TFLOP/s and 456 GB/s for the Arc B580.
    assert!((number("gemm f16", "peak") / 117.0 - 1.0).abs() < 0.02);
    assert_eq!(number("copy", "peak"), 456.0);
    let amount = |name, per_unit: f64| {
        (number(name, "rate") * per_unit * number(name, "median_ms") / 1e3).round()
    };
    assert_eq!((amount("gemm f32", 1e12), amount("add", 1e9)), (8192.0, 12288.0));
    assert_eq!(number("add", "bound_ms"), 12288.0 / 1e9 / 456.0 * 1e3);
    assert!(
        printed.stdout.contains("TFLOP/s") && printed.stdout.contains("% of the peak of 456.0")
    );

    let printed = succeeds(&mut folder.zelith("bench --size 16 --only softmax"));
    assert!(printed.stdout.contains("GB/s") && printed.stdout.trim_end().ends_with("peak unknown"));
    assert!(results(&folder.json("zelith-bench.json"))[0]["peak"].is_null());
}

#[test]
fn bench_holds_a_sum_against_the_bandwidth_of_the_card_or_of_the_tile() {
    let folder = Folder::new();
    for (card, hierarchy, more, rated) in [
        ("acm-g10", "FLAT", "", 560.0),
        ("pvc", "FLAT", "", 1638.4),
        ("pvc", "COMPOSITE", "", 3276.8),
        ("lnl-m", "FLAT", "", 136.5),
        ("tgllp", "FLAT", "--bandwidth 68", 68.0),
    ] {
        let rig = Rig::interpreted(card).env("ZE_FLAT_DEVICE_HIERARCHY", hierarchy);
        let printed =
            succeeds(&mut folder.zelith_on(&rig, &format!("bench --size 16 --only sum {more}")));
        assert!(
            printed.stdout.contains(&format!("% of the peak of {rated:.1}")),
            "{}",
            printed.stdout
        );
    }
}

#[test]
fn a_model_is_tuned_at_its_own_sizes_and_a_second_process_uses_the_winner() {
    let (folder, rig) = (Folder::made_by(PRODUCT), Rig::bridge("tgllp@interpreter"));
    let logged = rig.clone().env("ZELITH_BRIDGE_LOG", folder.join("log"));
    let last_product = || {
        succeeds(&mut folder.zelith_on(&logged, "run m.onnx --input x.npy"));
        let log = std::fs::read_to_string(folder.join("log")).unwrap();
        launched(&log).rfind(|name| name.starts_with("gemm")).unwrap().to_owned()
    };
    let default = last_product();
    let slowed = rig.env(FAULTS, format!("slow-kernel={default}"));
    let stderr = succeeds(&mut folder.zelith_on(&slowed, "run m.onnx --input x.npy --tune")).stderr;
    let winner = last_product();
    assert!(winner != default && stderr.contains(&format!("{winner} is the fastest")), "{stderr}");
    folder.assert_refuses(
        &mut folder.zelith("run m.onnx --input x.npy --tune"),
        &["leave out --tune"],
    );
}

#[test]
fn bench_tunes_and_a_second_process_uses_the_winner() {
    let (folder, rig) = (Folder::new(), Rig::bridge("tgllp@interpreter"));
    let line = "bench --size 64 --only bf16";
    let tune = |rig: &Rig| {
        succeeds(&mut folder.zelith_on(rig, &format!("{line} --tune")));
        results(&folder.json("zelith-bench.json"))[0]["tuning"][0].clone()
    };
    let default = tune(&rig)["candidates"][0]["name"].as_str().unwrap().to_owned();
    let tuning = tune(&rig.clone().env(FAULTS, format!("slow-kernel={default}")));
    assert_ne!(tuning["winner"], default.as_str());
    succeeds(&mut folder.zelith_on(&rig.env(FAULTS, format!("lose-kernel={default}")), line));
}

#[test]
fn prove_writes_one_report_with_each_timing_beside_its_bound() {
    let (folder, rig) = (Folder::new(), Rig::bridge("bmg@interpreter"));
    let printed = succeeds(&mut folder.zelith_on(&rig, "prove --size 16"));
    for words in ["ok       gpu:0", " passed\n", "; the bound is "] {
        assert!(printed.stdout.contains(words), "{}", printed.stdout);
    }
    let report = folder.json("zelith-proof.json");
    let part = |name: &str| report["results"][name].as_array().unwrap();
    assert_eq!(report["results"]["doctor"]["problems"], serde_json::json!([]));
    assert!(part("selftest").len() > 40 && part("bench").len() == 15);
    assert!(part("bench").iter().all(|row| row["median_ms"].is_f64() && row["bound_ms"].is_f64()));

    // What `devices` prints after `at` is the card's place in this machine.
    let listed = succeeds(&mut folder.zelith_on(&rig, "devices")).stdout;
    let address = listed.split_once(", at ").unwrap().1.split(')').next().unwrap();
    assert!(!report.to_string().contains(address) && !report.to_string().contains("uuid"));
}

#[test]
fn prove_reports_a_missing_or_lost_gpu_without_naming_the_user() {
    let folder = Folder::new();
    let home = folder.join("maria");
    exits_with(1, folder.zelith("prove").env("HOME", &home));
    let report = folder.json("zelith-proof.json");
    assert!(report["device"].is_null() && report["results"]["doctor"]["problems"][0].is_string());
    assert_eq!(report["error"], "no usable GPU");
    assert!(!report.to_string().contains("maria"), "{report}");

    let rig = Rig::bridge("bmg@interpreter").env(FAULTS, "lose-kernel=gemm");
    exits_with(1, &mut folder.zelith_on(&rig, "prove --size 16"));
    assert!(folder.json("zelith-proof.json")["error"].as_str().unwrap().contains("was lost"));
}

#[test]
fn a_reader_that_has_gone_turns_no_failure_into_a_success() {
    let (folder, rig) = (Folder::new(), Rig::bridge("bmg@interpreter"));
    exits_with(1, folder.zelith("doctor").stdout(closed_pipe()));
    exits_with(1, folder.zelith_on(&rig, "prove --size 16").stdout(closed_pipe()));
    assert!(folder.json("zelith-proof.json")["error"].as_str().unwrap().contains("was closed"));
}

#[test]
fn what_cannot_be_done_is_refused_before_any_work() {
    let folder = Folder::new();
    for (line, words) in [
        ("selftest", &["no usable GPU"][..]),
        ("selftest --device cpu", &["choose a GPU"]),
        ("bench --tune", &["leave out --tune"]),
        ("bench --only fft", &["no benchmark", "gemm f32"]),
        ("prove --only fft", &["no benchmark"]),
        ("bench --report absent/report.json", &["cannot write", "absent"]),
    ] {
        folder.assert_refuses(&mut folder.zelith(line), words);
    }
    exits_with(2, &mut folder.zelith("bench --size 0"));
}
