//! Compares the self-test's kernels with a committed list of their hashes, so that a refactoring
//! can show that it changed none. `ZELITH_WRITE_HASHES=1` writes the list again.
//!
//! That they are right is for `verification::the_self_test_passes_on_every_profile` to show.

#[allow(dead_code, reason = "the cases' inputs are not needed here")]
#[path = "../../src/self_test/cases.rs"]
mod cases;

use std::{env, fs};

use rayon::prelude::*;
use sha2::{Digest, Sha256};
use zelith_ir::{Error, Target};
use zelith_kernels::candidates;

const LIST: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/spirv_hashes/hashes.txt");

/// The start of the SHA-256 of all the modules that the self-test builds for `case`.
fn hash(case: &cases::Case, target: &Target) -> String {
    let mut hasher = Sha256::new();
    for candidate in candidates(&case.call, target).iter().take(case.kernels) {
        let program = match candidate.generate(&case.call, target) {
            Err(Error::Unsupported { .. }) => continue,
            other => other.unwrap(),
        };
        for launch in &program.launches {
            hasher.update(launch.module.build_flags());
            hasher.update(launch.module.spirv());
        }
    }
    format!("{:.16x}", hasher.finalize())
}

fn lines_for(target: &str) -> String {
    let target = Target::named(target).unwrap();
    let line = |case: &cases::Case| {
        format!("{} {} {} {}\n", hash(case, &target), target.name, case.call.op.name(), case.name)
    };
    cases::all().iter().map(line).collect()
}

#[test]
fn the_self_tests_kernels_are_those_of_the_list() {
    let targets: Vec<&str> = Target::names().chain(["native-cpu", "native-cuda"]).collect();
    let now: String = targets.into_par_iter().map(lines_for).collect();
    if env::var_os("ZELITH_WRITE_HASHES").is_some() {
        fs::write(LIST, &now).unwrap();
    }
    let listed = fs::read_to_string(LIST).unwrap();
    let changed: Vec<&str> = now.lines().filter(|line| !listed.contains(line)).collect();
    assert!(
        now.lines().eq(listed.lines()),
        "the kernels differ from the list. If that is meant, run this test with \
         ZELITH_WRITE_HASHES=1. New or changed:\n{}",
        changed.join("\n")
    );
}
