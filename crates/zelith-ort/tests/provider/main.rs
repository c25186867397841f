//! The provider as its users get it: a wheel in a fresh virtual environment, under onnxruntime.
//!
//! Each test runs one function of a Python file in this folder.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use zelith_rigs::{
    NODE_TEST_ALLOWANCES, NUMPY_TYPES, Rig, build_wheel, install_wheel, installed, minilm, pypi,
    rapidocr, succeeds, workspace_root,
};

/// The Python of an environment that is made anew for each run of these tests.
static PYTHON: LazyLock<PathBuf> = LazyLock::new(|| {
    let library = std::env::current_exe().unwrap().with_file_name("libzelith_ort.so");
    let wheels = tempfile::tempdir().unwrap();
    let wheel = build_wheel(&library, wheels.path()).unwrap();
    let outside = installed("wheel", workspace_root(), |_| Ok(())).join("environment");
    install_wheel(&wheel, &outside).unwrap()
});

fn on_host() -> Command {
    Command::new(&*PYTHON)
}

fn on(rig: Rig) -> Command {
    rig.command(&*PYTHON)
}

/// Runs `FILE FUNCTION ARGUMENT...`, and returns the log on its standard error.
#[track_caller]
fn run(python: &mut Command, words: &[&str]) -> String {
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/provider").join(words[0]);
    python.current_dir(PYTHON.parent().unwrap());
    let output = succeeds(python.arg(script).args(&words[1..]));
    let log = String::from_utf8_lossy(&output.stderr).into_owned();
    println!("{}", String::from_utf8_lossy(&output.stdout));
    Rig::assert_clean(&output);
    log
}

#[track_caller]
fn assert_logged(log: &str, lines: &[&str]) {
    for line in lines {
        assert!(log.contains(line), "{line:?} is not in\n{log}");
    }
}

#[test]
fn the_wheel_follows_the_conventions_of_plugins() {
    run(&mut on_host(), &["sessions.py", "conventions"]);
}

#[test]
fn the_oldest_onnxruntime_works_and_older_ones_are_told_so() {
    let with = |release| {
        let mut python = on_host();
        python.env("PYTHONPATH", pypi(&[release]).join("site"));
        python
    };
    run(&mut with("onnxruntime==1.23.2"), &["sessions.py", "too_old"]);
    run(&mut with("onnxruntime==1.24.1"), &["partitions.py", "strings"]);
}

#[test]
fn wrong_options_and_inputs_are_exceptions() {
    run(&mut on(Rig::interpreted("bmg")), &["sessions.py", "mistakes"]);
}

#[test]
fn without_a_gpu_the_option_device_decides() {
    let log = run(&mut on(Rig::bridge("none")), &["sessions.py", "no_gpu"]);
    assert_logged(&log, &["zelith: no GPU, so onnxruntime keeps", "zelith: running on the CPU"]);
}

#[test]
fn precision_narrows_the_weights_and_its_warning_reaches_the_log() {
    let log = run(&mut on_host(), &["sessions.py", "precision"]);
    assert!(log.lines().any(|line| line.contains("zelith: ") && line.contains("f16")), "{log}");
}

#[test]
fn a_seed_repeats_a_session_s_draws() {
    run(&mut on_host(), &["sessions.py", "seed"]);
}

#[test]
fn a_lost_or_silent_device_is_an_exception() {
    for fault in ["lose", "hang"] {
        run(&mut on(Rig::interpreted("bmg").without_checks()), &["sessions.py", "fault", fault]);
    }
}

#[test]
fn the_library_can_be_unregistered_and_registered_again() {
    run(&mut on_host(), &["sessions.py", "registration"]);
}

#[test]
fn onnxruntime_runs_a_string_operator_between_two_partitions() {
    let log = run(&mut on(Rig::interpreted("bmg")), &["partitions.py", "strings", "gpu"]);
    assert_logged(&log, &["StringConcat node", "is left to onnxruntime", "partitions: 2"]);
}

#[test]
fn what_only_lowering_refuses_is_left_to_onnxruntime_at_any_length() {
    run(&mut on_host(), &["partitions.py", "refused_attribute"]);
}

#[test]
fn control_flow_is_claimed_from_inside_or_without_a_fallback_as_a_whole() {
    run(&mut on_host(), &["partitions.py", "control_flow"]);
}

#[test]
fn the_body_of_a_function_is_claimed_only_once_it_is_expanded() {
    run(&mut on_host(), &["partitions.py", "function_with_a_body"]);
}

#[test]
fn values_that_decide_a_plan_or_replace_an_initializer_may_change() {
    run(&mut on_host(), &["partitions.py", "changing_values"]);
}

#[test]
fn fused_operators_and_int4_weights_need_no_fallback() {
    run(&mut on(Rig::interpreted("bmg")), &["partitions.py", "optimised_and_quantized"]);
}

#[test]
fn weights_may_be_external_and_shared_with_onnxruntime() {
    run(&mut on_host(), &["partitions.py", "external_weights"]);
}

#[test]
fn node_tests_pass_with_no_fallback_and_none_is_wrong() {
    let allowances = NODE_TEST_ALLOWANCES.map(|(name, error)| format!("{name}={error}"));
    let recipe = (
        include_str!("node_tests.py"),
        NUMPY_TYPES,
        &allowances,
        zelith_rigs::python().get_program().to_owned(),
    );
    let cases = installed("provider-node-tests", recipe, |folder| {
        let mut words = vec!["node_tests.py", "collect", folder.to_str().unwrap(), NUMPY_TYPES];
        words.extend(allowances.iter().map(String::as_str));
        run(&mut on_host(), &words);
        Ok(())
    });
    run(&mut on_host(), &["node_tests.py", "check", cases.to_str().unwrap()]);
}

#[test]
fn minilm_runs_on_the_bridge_at_two_shapes_and_from_four_threads() {
    let model = minilm().join("onnx/model.onnx");
    let log = run(&mut on(Rig::bridge("bmg")), &["models.py", "minilm", model.to_str().unwrap()]);
    assert_logged(&log, &["zelith: running on Intel(R) Arc(TM) B580", "partitions: 1"]);
}

#[test]
fn rapidocr_reads_a_picture_with_its_three_models_on_the_provider() {
    run(on_host().env("PYTHONPATH", rapidocr()), &["models.py", "rapidocr", "cpu"]);
}
