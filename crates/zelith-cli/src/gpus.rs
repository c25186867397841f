//! Opens the device of a command that runs a model, and names the GPU that an error came from.

use std::mem;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use anyhow::Result;
use zelith::runtime::{self, ContextOptions};
use zelith::{Device, DeviceChoice, ErrorKind};

use crate::power_limit;

/// The devices that the command has opened, kept until [`close`] has asked them about its error.
static OPENED: Mutex<Vec<Device>> = Mutex::new(Vec::new());

/// `--timeout` and `--power-limit`.
#[derive(clap::Args)]
pub struct GpuOptions {
    /// Give up when a GPU has not answered for this long; 0 waits for ever
    #[arg(long, value_name = "SECONDS", default_value = "300", value_parser = seconds)]
    timeout: Duration,
    /// Hold each card's power limit at this until the command ends; needs root
    #[arg(long, value_name = "WATTS", value_parser = power_limit::parse_watts)]
    power_limit: Option<f64>,
}

pub fn seconds(text: &str) -> Result<Duration, &'static str> {
    let duration = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    duration.ok_or("give a number of seconds, such as 30 or 0.5")
}

impl GpuOptions {
    pub fn open(&self, choice: DeviceChoice) -> Result<Device> {
        crate::compiler::try_new_extensions(choice);
        let mut options = ContextOptions::default();
        if !self.timeout.is_zero() {
            options = options.timeout(self.timeout);
        }
        let device = Device::open_with(choice, &options)?;
        OPENED.lock().unwrap_or_else(PoisonError::into_inner).push(device.clone());
        if let Some(watts) = self.power_limit {
            power_limit::hold(&device, watts)?;
        }
        Ok(device)
    }
}

/// Closes the command's devices, after adding to its error which of their GPUs it came from.
pub fn close(result: Result<()>) -> Result<()> {
    let opened = mem::take(&mut *OPENED.lock().unwrap_or_else(PoisonError::into_inner));
    result.map_err(|error| match error.chain().find_map(|cause| blame(&opened, cause)) {
        Some(blame) => error.context(blame),
        None => error,
    })
}

fn blame(opened: &[Device], cause: &(dyn std::error::Error + 'static)) -> Option<String> {
    let error = match (cause.downcast_ref(), cause.downcast_ref()) {
        (Some(zelith_llm::Error::Device(error)), _)
        | (_, Some(zelith_embed::Error::Device(error))) => error,
        _ => cause.downcast_ref::<zelith::Error>()?,
    };
    let gpu = opened.iter().find_map(|device| device.source_of(error))?;
    let name = match index_of(gpu) {
        Some(index) => format!("gpu:{index}, {gpu},"),
        None => gpu.to_string(),
    };
    Some(match error.kind() {
        ErrorKind::TimedOut => format!("{name} reached the --timeout"),
        _ => format!("{name} failed"),
    })
}

/// The `N` of the `gpu:N` that `gpu` is, or is a tile of.
fn index_of(gpu: &runtime::Device) -> Option<usize> {
    let has_it = |whole: &runtime::Device| {
        whole == gpu || whole.sub_devices().is_ok_and(|tiles| tiles.contains(gpu))
    };
    runtime::devices().ok()?.iter().position(has_it)
}
