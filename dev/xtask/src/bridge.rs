//! Installs the bridge for use outside this project.

use std::path::Path;
use std::process::Command;

use zelith_rigs::opencl_cpu_runtime;

use crate::shell::{cargo, run, target_dir};

/// `install-bridge PREFIX`: the driver, the runtime of its CPU engine, and a launcher.
pub fn install(prefix: &Path) -> Result<(), String> {
    let prefix = std::path::absolute(prefix).map_err(|error| error.to_string())?;
    let home = prefix.join("lib/zelith-bridge");
    run(&mut cargo("build --release --package zelith-bridge"))?;
    let driver = target_dir().join("release/libzelith_bridge.so");
    run(Command::new("install").arg("-Dt").arg(&home).arg(driver))?;
    let runtime = opencl_cpu_runtime().with_file_name("");
    run(Command::new("cp").arg("-aT").arg(runtime).arg(home.join("opencl")))?;
    let launcher = prefix.join("bin/zelith-bridge");
    run(Command::new("install").args(["-D", "crates/zelith-bridge/launcher.sh"]).arg(&launcher))?;
    eprintln!("Next: {} bmg PROGRAM", launcher.display());
    Ok(())
}
