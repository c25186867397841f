//! The example in C, which knows only Level Zero's headers and Intel's loader.

use std::process::Command;

use zelith_rigs::{Rig, succeeds};

use crate::spirv::samples;

#[test]
fn the_c_client_runs_and_bad_settings_are_explained() {
    let folder = tempfile::tempdir().unwrap();
    let (program, module) = (folder.path().join("client"), folder.path().join("triple.spv"));
    std::fs::write(&module, samples()).unwrap();
    let mut compiler = Command::new("cc");
    compiler
        .args([
            "-Wall",
            "-Wextra",
            "-Werror",
            concat!(env!("CARGO_MANIFEST_DIR"), "/examples/client.c"),
            "-o",
        ])
        .arg(&program);
    // Only this folder: the one above it holds the headers of another C library.
    std::os::unix::fs::symlink(zelith_rigs::level_zero_headers(), folder.path().join("level_zero"))
        .unwrap();
    compiler
        .arg("-I")
        .arg(folder.path())
        .arg(zelith_rigs::intel_stack().libraries().join("libze_loader.so.1"));
    succeeds(compiler.arg("-Wl,--allow-shlib-undefined"));

    let run = |rig: Rig| rig.command(&program).arg(&module).output().unwrap();
    let output = run(Rig::bridge("bmg@cpu"));
    Rig::assert_clean(&output);
    assert!(
        output.stdout.starts_with(b"Intel(R) Arc(TM) B580 Graphics (bridge, cpu): 3 6 9 12\n"),
        "{output:?}"
    );

    for (variable, value, advice) in [
        ("ZELITH_BRIDGE", "b580", "no profile `b580`"),
        ("ZELITH_BRIDGE", "bmg@metal", "no engine `metal`"),
        ("ZELITH_BRIDGE", "none", "zeInit"),
        ("ZELITH_BRIDGE_OPTIONS", "api=two", "`api=two` is not an option"),
        ("ZELITH_BRIDGE_FAULTS", "zeInit=melt", "`zeInit=melt` is not a fault"),
    ] {
        let output = run(Rig::bridge("bmg").env(variable, value));
        assert!(
            output.status.code() == Some(1)
                && String::from_utf8_lossy(&output.stderr).contains(advice),
            "{output:?}"
        );
    }
}
