//! The engine `xe`: its table of costs, its slow checks, and its own speed.

use std::process::{Command, Stdio};
use std::time::Instant;

use zelith_rigs::{Rig, minilm};

use crate::peers;
use crate::shell::{Profile, cargo, run, run_in_place, target_dir};

/// Nine tokens each.
const TEXTS: [&str; 2] = ["a cat sat on the warm mat", "the kitten rested on a soft rug"];

/// `costs [ARGS...]`. Debug builds optimise the engine too.
pub fn table(arguments: &[String]) -> Result<(), String> {
    run(&mut cargo("build --quiet --workspace --lib --bin costs"))?;
    let built = target_dir().join("debug");
    // In place, so that a file's name counts from the user's own folder.
    let mut costs = Command::new(built.join("costs"));
    costs.args(arguments).env("ZELITH_TEST_BRIDGE", built.join("libzelith_bridge.so"));
    run_in_place(&mut costs)
}

/// `xe-check`: the tests on machine code that are too slow for every change.
pub fn check() -> Result<(), String> {
    run(&mut cargo("test --workspace --bin zelith --test cli --test llm -- machine_code --ignored"))
}

/// `xe-bench [--debug]`: times whole runs of `zelith embed`, so loading counts against the engine.
pub fn bench(arguments: &[String]) -> Result<(), String> {
    let built = peers::build(true, Profile::take(arguments).0)?;
    for gpu in ["bmg", "acm-g10"] {
        let folder = tempfile::tempdir().map_err(|error| error.to_string())?;
        let rig = Rig::bridge(&format!("{gpu}@xe"))
            .env("ZE_ENABLE_ALT_DRIVERS", built.join("libzelith_bridge.so"))
            .env("ZELITH_BRIDGE_CACHE", "")
            .without_checks();
        let embed = |rig: &Rig, texts: &[&str]| {
            let mut command = rig.command(built.join("zelith"));
            command.args(["embed", "--device", "gpu", "--precision", "f16", "--model"]);
            command.arg(minilm()).args(texts);
            command
        };
        let cold = seconds(&mut embed(&rig, &TEXTS))?;
        println!("{gpu}: MiniLM at 2x9 tokens takes {cold:.1} s with cold caches");

        // The first run builds the kernels of this size, and the second counts their instructions.
        let (texts, log) = (TEXTS.repeat(16), folder.path().join("costs"));
        seconds(&mut embed(&rig, &texts))?;
        seconds(&mut embed(&rig.clone().env("ZELITH_BRIDGE_COSTS", &log), &texts))?;
        let instructions =
            executed(&std::fs::read_to_string(log).map_err(|error| error.to_string())?)?;
        let warm = seconds(&mut on_one_core(&embed(&rig, &texts)))?;
        let millions = instructions as f64 / 1e6;
        println!(
            "{gpu}: 32x9 tokens are {millions:.0} million instructions, at {:.1} million a second on one core",
            millions / warm
        );
    }
    Ok(())
}

fn seconds(command: &mut Command) -> Result<f64, String> {
    let start = Instant::now();
    run(command.stdout(Stdio::null()))?;
    Ok(start.elapsed().as_secs_f64())
}

fn on_one_core(command: &Command) -> Command {
    let mut pinned = Command::new("taskset");
    pinned.args(["--cpu-list", "0"]).arg(command.get_program()).args(command.get_args());
    pinned.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
    pinned
}

fn executed(log: &str) -> Result<u64, String> {
    let instructions = |line: &str| {
        let launch: serde_json::Value = serde_json::from_str(line).ok()?;
        launch["instructions"].as_u64()
    };
    log.lines()
        .map(instructions)
        .sum::<Option<u64>>()
        .ok_or_else(|| "the log is damaged".to_owned())
}
