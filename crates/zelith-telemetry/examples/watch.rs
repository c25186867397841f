//! Prints each GPU's load, power and processes for a few seconds, through the operating system alone.

use std::time::Duration;

use zelith_telemetry::{Device, Error, Monitor, Options};

fn main() -> Result<(), Error> {
    let mut monitor = Monitor::open(Options::default())?;
    // Load and power are rates, so the first sample has neither.
    if monitor.sample().devices.is_empty() {
        println!("there is no Intel GPU");
        return Ok(());
    }
    for _ in 0..5 {
        std::thread::sleep(Duration::from_secs(1));
        monitor.sample().devices.iter().for_each(print);
    }
    Ok(())
}

fn print(gpu: &Device) {
    println!("{} at {}: {:.0} %, {:.0} W", gpu.name, gpu.pci, gpu.utilization_percent, gpu.power_w);
    if let Some(why) = gpu.power_w.missing() {
        println!("  power is {why}");
    }
    for process in gpu.processes.value().into_iter().flatten() {
        let name = process.name.map(|name| name.escape_debug().to_string());
        let mebibytes = process.vram_bytes.map(|bytes| bytes >> 20);
        println!("  {:7} {name:<16} {mebibytes:7} MiB", process.pid);
    }
}
