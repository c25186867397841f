//! Load, memory, power and temperature of Intel GPUs, per card, tile and process.
//!
//! A [`Monitor`] merges what the operating system knows (sysfs, hwmon, DRM fdinfo, the memory
//! ioctls and the PMU on Linux; WMI on Windows) into a [`Snapshot`]. Each value is a [`Reading`]:
//! a number with its [`Source`], or the reason why it is [`Missing`]. Unknown is never zero.
//!
//! ```
//! use zelith_telemetry::{Monitor, Options, Reading};
//!
//! let mut monitor = Monitor::open(Options::default())?;
//! monitor.sample(); // Load and power are rates: they need two samples.
//! std::thread::sleep(std::time::Duration::from_millis(100));
//! for device in monitor.sample().devices {
//!     match device.power_w {
//!         Reading::Known { value, source } => println!("{}: {value:.0} W ({source})", device.name),
//!         Reading::Missing(why) => println!("{}: {why}", device.name),
//!     }
//! }
//! # Ok::<(), zelith_telemetry::Error>(())
//! ```
//!
//! | Cargo feature | Adds |
//! |---|---|
//! | none | The operating system's figures. The binary holds no reference to Level Zero |
//! | `sysman` | Level Zero Sysman as a further source, and the `control` module |
//! | `metrics` | Hardware counters around a launch or over time, in the `metrics` module |

#[cfg(feature = "sysman")]
pub mod control;
mod counter;
mod engine;
mod error;
#[cfg(unix)]
mod linux;
mod load;
#[cfg(feature = "sysman")]
mod merge;
#[cfg(feature = "metrics")]
pub mod metrics;
mod monitor;
mod options;
mod pci;
#[cfg(any(unix, feature = "sysman"))]
mod power;
mod product;
mod reading;
mod record;
mod snapshot;
#[cfg(feature = "sysman")]
mod sysman;
mod totals;
#[cfg(any(windows, test))]
mod windows;
mod words;

pub use engine::{Engine, EngineClass};
pub use error::Error;
pub use monitor::Monitor;
pub use options::Options;
pub use pci::PciAddress;
pub use reading::{Cause, Missing, Reading, Source};
pub use snapshot::{
    Clock, Device, ErrorCount, Fan, Kind, Process, Snapshot, State, Temperature, Tile,
};
#[cfg(feature = "sysman")]
pub use sysman::{is_wsl, needs_sysman_variable};
pub use zelith_error::ErrorKind;
