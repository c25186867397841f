//! Prints each GPU's load and power, through the operating system alone.

use std::time::Duration;

use zelith_telemetry::{Error, Monitor, Options, Reading};

fn main() -> Result<(), Error> {
    let mut monitor = Monitor::open(Options::default())?;
    monitor.sample();
    std::thread::sleep(Duration::from_millis(500));
    for device in monitor.sample().devices {
        println!("{} at {}", device.name, device.pci);
        for (reading, unit) in [(device.utilization_percent, "%"), (device.power_w, "W")] {
            match reading {
                Reading::Known { value, source } => println!("  {value:.0} {unit} from {source}"),
                Reading::Missing(why) => println!("  ? {unit}: {why}"),
            }
        }
    }
    Ok(())
}
