//! `--power-limit`: holds the GPUs' power limits until the command ends, however it ends.

use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result, ensure};
use zelith::Device;
use zelith_telemetry::PciAddress;
use zelith_telemetry::control::{Control, Guard};

use crate::{console, interrupt};

/// It stays locked while limits are set or restored, so that a signal cannot end either halfway.
static HELD: Mutex<Vec<(PciAddress, Guard<f64>)>> = Mutex::new(Vec::new());

fn held() -> MutexGuard<'static, Vec<(PciAddress, Guard<f64>)>> {
    HELD.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn parse_watts(text: &str) -> Result<f64, &'static str> {
    let watts = text.parse().ok().filter(|watts| (1.0..=1e4).contains(watts));
    watts.ok_or("give a number of watts from 1 to 10000; `zelith control` shows what a card allows")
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

    let mut held = held();
    interrupt::tidy_before_signals(restore_or_warn)?;
    for card in cards {
        let (pci, guard) = (card.pci(), card.limit_power(watts)?);
        let change = guard.change();
        held.push((pci, guard));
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
    let (mut held, mut failures) = (held(), Vec::new());
    while let Some((pci, guard)) = held.pop() {
        let watts = guard.change().before;
        match guard.restore() {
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

/// For a command that is ending with another failure already.
pub fn restore_or_warn() {
    if let Err(error) = restore() {
        console::warning(error);
    }
}
