//! `zelith oneapi`, and Intel's libraries in `bench` and `selftest`.

use serde_json::Value;
use zelith_rigs::{Rig, onednn, onemkl};

use crate::support::{Folder, Printed, exits_with, succeeds};

fn with_both(rig: Rig) -> Rig {
    rig.with_oneapi(&[onednn(), onemkl()])
}

/// The one line that speaks of the libraries.
#[track_caller]
fn note(printed: &Printed) -> &str {
    let lines: Vec<_> = printed.stderr.lines().filter(|line| line.contains("oneMKL")).collect();
    assert_eq!(lines.len(), 1, "{}", printed.stderr);
    lines[0]
}

fn bench(folder: &Folder, rig: &Rig, only: &str) -> (Printed, Vec<Value>) {
    let printed = succeeds(&mut folder.zelith_on(rig, &format!("bench --size 32 --only {only}")));
    (printed, folder.json("zelith-bench.json")["results"].as_array().unwrap().clone())
}

fn libraries(row: &Value) -> Vec<&str> {
    row["peers"].as_array().unwrap().iter().map(|peer| peer["library"].as_str().unwrap()).collect()
}

#[test]
fn once_the_shim_is_built_bench_and_selftest_use_the_libraries() {
    let (folder, rig) = (Folder::new(), with_both(Rig::simulated("bmg")));
    let (printed, rows) = bench(&folder, &rig, "bf16");
    assert!(note(&printed).ends_with("run `zelith oneapi --build`"));
    assert!(libraries(&rows[0]).is_empty());

    let listing = succeeds(&mut folder.zelith_on(&rig, "oneapi --build")).stdout;
    for file in ["libdnnl.so.3", "libmkl_sycl_blas.so", "oneapi/shim-"] {
        assert!(listing.contains(file), "{listing}");
    }
    for (only, wanted) in [("bf16", &["oneDNN", "oneMKL"][..]), ("relu", &["oneDNN"])] {
        let (printed, rows) = bench(&folder, &rig, only);
        assert!(!printed.stderr.contains("no comparison"), "{}", printed.stderr);
        assert_eq!(libraries(&rows[0]), wanted);
        for peer in rows[0]["peers"].as_array().unwrap() {
            let number = |row: &Value, field: &str| row[field].as_f64().expect(&printed.stdout);
            let ratio = number(peer, "ratio");
            assert!((number(&rows[0], "rate") / number(peer, "rate") / ratio - 1.0).abs() < 1e-9);
            assert!(printed.stdout.contains(&format!("zelith is {ratio:.2}× as fast")));
        }
    }

    // Tuning checks the libraries like any kernel, and nothing is computed in simulation.
    exits_with(
        1,
        &mut folder.zelith_on(&rig, "bench --size 32 --only gemv --oneapi --tune --report t.json"),
    );
    let with_libraries = folder.json("t.json")["error"].as_str().unwrap().to_owned();
    exits_with(
        1,
        &mut folder.zelith_on(&rig, "bench --size 32 --only gemv --tune --report t.json"),
    );
    let tried = |error: &str| -> usize {
        error.split_once(" tried").unwrap().0.rsplit('(').next().unwrap().parse().unwrap()
    };
    assert_eq!(tried(&with_libraries), tried(folder.json("t.json")["error"].as_str().unwrap()) + 2);

    // Here oneMKL keeps the context to the end, so it leaks; destroying it would crash the exit.
    let mut second =
        folder.zelith_on(&rig.clone().second_sycl_adapter(), "bench --size 32 --only bf16");
    let output = second.output().unwrap();
    let compared = String::from_utf8_lossy(&output.stdout).matches("zelith is ").count();
    assert!(output.status.success() && compared == 2, "{output:?}");

    // Nothing is computed in simulation, which each comparison must notice.
    let printed = exits_with(1, &mut folder.zelith_on(&rig, "selftest"));
    assert!(printed.stdout.contains("oneMKL       0 of   6 passed"), "{}", printed.stdout);
}

#[test]
fn absent_libraries_and_other_drivers_take_one_line() {
    let (folder, bridge) = (Folder::new(), Rig::bridge("bmg@interpreter"));
    for (rig, words) in [
        (bridge.clone().env("ZELITH_ONEAPI", "off"), "`pip install onednn`"),
        (with_both(bridge), "driver of Intel's own"),
    ] {
        let (printed, rows) = bench(&folder, &rig, "bf16");
        assert!(note(&printed).starts_with("note: no comparison with oneDNN or oneMKL: "));
        assert_eq!(note(&printed).matches(words).count(), 1);
        assert!(rows[0]["rate"].is_f64() && libraries(&rows[0]).is_empty());
        let mut asked_for = folder.zelith_on(&rig, "bench --size 32 --oneapi");
        folder.assert_refuses(&mut asked_for, &["neither oneDNN nor oneMKL", words]);
    }
}

#[test]
fn a_build_that_cannot_work_says_what_to_install() {
    let (folder, rig) = (Folder::new(), with_both(Rig::simulated("bmg")));
    let build = |name, value| folder.zelith_on(&rig.clone().env(name, value), "oneapi --build");
    folder.assert_refuses(&mut build("ZELITH_ONEAPI", "off"), &["pip install intel-sycl-rt"]);
    folder.assert_refuses(
        &mut build("CXX", "no-such-compiler"),
        &["no-such-compiler", "install g++"],
    );
    folder.assert_refuses(&mut build("CXX", "env false"), &["made no library"]);
    assert!(succeeds(&mut folder.zelith_on(&rig, "oneapi")).stdout.contains("is not built"));
}
