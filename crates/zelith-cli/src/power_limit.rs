//! `--power-limit`: holds the GPUs' power limits until the command ends, however it ends.
//!
//! The old limit is restored and read back. Before a signal ends the command, that may take five
//! seconds, even while the GPU is stuck. This covers Ctrl-C, `SIGTERM`, `SIGHUP`, `SIGQUIT`, user
//! signals, alarms and resource limits, but no other fatal signal. After a crash on Linux it fails
//! only if the driver was left locked.

use std::sync::{Mutex, MutexGuard};

use anyhow::{Context, Result, ensure};
use signal_hook::consts::SIGINT;
use zelith::Device;
use zelith_error::lock;
use zelith_telemetry::PciAddress;
use zelith_telemetry::control::{Control, Guard, POWER_LIMITS_W};

use crate::{console, ending, interrupt};

/// It stays locked while limits are set or restored, so that a signal cannot end either halfway.
/// Nothing is printed meanwhile.
static HELD: Mutex<Vec<(PciAddress, Guard<f64>)>> = Mutex::new(Vec::new());

fn held() -> MutexGuard<'static, Vec<(PciAddress, Guard<f64>)>> {
    lock(&HELD)
}

pub fn parse_watts(text: &str) -> Result<f64, String> {
    let (least, most) = POWER_LIMITS_W.into_inner();
    let watts = text.parse().ok().filter(|watts| POWER_LIMITS_W.contains(watts));
    watts.ok_or(format!(
        "give a number of watts from {least} to {most}; `zelith control` shows what a card allows"
    ))
}

/// Limits each card of `device`, until [`restore`].
pub fn hold(device: &Device, watts: f64) -> Result<()> {
    ensure!(device.is_gpu(), "--power-limit needs a GPU, but this is the CPU: {}", device.reason());
    let mut cards = Vec::new();
    for stream in device.members().iter().filter_map(Device::stream) {
        let info = stream.context().device().info();
        let unknown = || format!("cannot limit {}: its driver gives no PCI address", info.name);
        let pci: PciAddress = info.pci_address.as_deref().with_context(unknown)?.parse()?;
        // The tiles of a card share its limit.
        if cards.iter().all(|card: &Control| card.pci() != pci) {
            cards.push(Control::open(pci)?);
        }
    }

    ending::tidy_first(|| _ = restore_or_warn())?;
    if !ending::is_ignored(SIGINT) {
        interrupt::catch()?;
    }
    let (mut held, mut changes) = (held(), Vec::new());
    for card in cards {
        let (pci, guard) = (card.pci(), card.limit_power(watts)?);
        changes.push((pci, guard.change()));
        held.push((pci, guard));
    }
    // A full pipe could block a message for good.
    drop(held);
    for (pci, change) in changes {
        if change.was_adjusted() {
            console::warning(format_args!(
                "the driver set the power limit of {pci} to {} W, not {watts} W",
                change.after
            ));
        }
        console::note(format_args!("the power limit of {pci} is {} W for this run", change.after));
    }
    Ok(())
}

/// Puts back every limit that is held, even after one of them has failed.
pub fn restore() -> Result<()> {
    let restore = |(pci, guard): (_, Guard<f64>)| (pci, guard.change().before, guard.restore());
    let outcomes: Vec<_> = held().drain(..).rev().map(restore).collect();
    let mut failures = Vec::new();
    for (pci, watts, outcome) in outcomes {
        match outcome {
            Ok(()) => console::note(format_args!("the power limit of {pci} is {watts} W again")),
            Err(error) => {
                failures
                    .push(format!("{error}; run `zelith control -i {pci} --power-limit {watts}`"));
            }
        }
    }
    ensure!(failures.is_empty(), failures.join("; "));
    Ok(())
}

/// For a command that is ending early. Says whether all is as it was.
pub fn restore_or_warn() -> bool {
    restore().inspect_err(|error| console::warning(error)).is_ok()
}
