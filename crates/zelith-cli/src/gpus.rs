//! Opens the device of a command that runs a model, and names the GPU that an error came from.

use std::mem;
use std::sync::Mutex;
use std::time::Duration;

use anyhow::Result;
use zelith::runtime::{self, user_timeout};
use zelith::{Device, DeviceChoice, ErrorKind};
use zelith_error::lock;

use crate::{console, power_limit};

/// The devices that the command has opened, kept until [`close`] has asked them about its error.
static OPENED: Mutex<Vec<Device>> = Mutex::new(Vec::new());

/// `--timeout` and `--power-limit`.
#[derive(clap::Args)]
pub struct GpuOptions {
    /// Give up when a GPU has not answered for this long; 0 waits for ever
    #[arg(long, value_name = "SECONDS", default_value = user_timeout::DEFAULT, value_parser = user_timeout::seconds)]
    timeout: Duration,
    /// Hold each card's power limit at this until the command ends; needs root
    #[arg(long, value_name = "WATTS", value_parser = power_limit::parse_watts)]
    power_limit: Option<f64>,
}

impl GpuOptions {
    pub fn open(&self, choice: DeviceChoice) -> Result<Device> {
        crate::compiler::try_new_extensions(&chosen_by(choice));
        let device = Device::open_with(choice, &user_timeout::context_options(self.timeout))?;
        lock(&OPENED).push(device.clone());
        if let Some(watts) = self.power_limit {
            power_limit::hold(&device, watts)?;
        }
        Ok(device)
    }
}

/// The GPUs that `choice` would open, each with its number.
pub fn chosen_by(choice: DeviceChoice) -> Vec<(usize, runtime::Device)> {
    let chosen = match choice {
        DeviceChoice::Cpu => return Vec::new(),
        DeviceChoice::GpuIndex(index) => index..=index,
        DeviceChoice::AllGpus => 0..=usize::MAX,
        _ => 0..=0,
    };
    // Opening the GPU will say why there is none.
    let all = runtime::devices().unwrap_or_default().into_iter().enumerate();
    all.filter(|(index, _)| chosen.contains(index)).collect()
}

/// Says which device runs the model, unless the user chose it.
pub fn announce(device: &Device, choice: DeviceChoice) {
    if choice == DeviceChoice::Auto {
        console::note(format_args!("running on {}: {}", device.name(), device.reason()));
    }
}

/// Closes the command's devices, after adding to its error which of their GPUs it came from.
pub fn close(result: Result<()>) -> Result<()> {
    let opened = mem::take(&mut *lock(&OPENED));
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
