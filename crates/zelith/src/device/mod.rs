//! Chooses where work runs.

mod choice;
mod members;
mod plan_cache;
mod tiles;

use std::cell::RefCell;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use zelith_error::lock;
use zelith_graph::PlanOptions;
use zelith_ir::Target;
use zelith_ops::Call;
use zelith_runtime::{Context, ContextOptions, Stream};

pub use choice::DeviceChoice;
use members::Members;
pub(crate) use plan_cache::{PlanCache, PlanKey};
pub use tiles::{Tile, tiles};

use crate::error::require;
use crate::gpu::library::Library;
use crate::gpu::{Gpu, Tuning};
use crate::stopwatch::time_per_repeat;
use crate::team::Team;
use crate::{Error, Result};

/// A GPU, [several](Device::all_gpus) that share work, or the CPU, with the kernels and memory in
/// use there.
///
/// Clones are the same device. Opening a GPU twice gives two, whose tensors do not mix.
///
/// ```
/// let device = zelith::Device::auto();
/// println!("running on {}: {}", device.name(), device.reason());
/// ```
#[derive(Clone)]
pub struct Device {
    /// Where its tensors live: a team's first member.
    opened: Arc<Opened>,
    members: Option<Arc<Members>>,
}

struct Opened {
    gpu: Option<Arc<Gpu>>,
    reason: String,
    plans: PlanCache,
}

impl Device {
    /// Opens the chosen device. Asking for a GPU that is not there is an error.
    pub fn open(choice: DeviceChoice) -> Result<Self> {
        Self::open_with(choice, &ContextOptions::default())
    }

    /// As [`open`](Self::open), with a timeout, a memory budget or other options for each GPU.
    pub fn open_with(choice: DeviceChoice, options: &ContextOptions) -> Result<Self> {
        match choice {
            DeviceChoice::Auto => Ok(Self::gpu_or_cpu(options)),
            DeviceChoice::Cpu => Ok(Self::cpu()),
            DeviceChoice::Gpu => Self::preferred_gpu(options),
            DeviceChoice::GpuIndex(index) => Self::gpu_with(index, options),
            DeviceChoice::AllGpus => Self::all_gpus_with(options),
        }
    }

    /// The first GPU if it can be used, else the CPU. [`reason`](Self::reason) says why.
    pub fn auto() -> Self {
        Self::gpu_or_cpu(&ContextOptions::default())
    }

    fn gpu_or_cpu(options: &ContextOptions) -> Self {
        Self::preferred_gpu(options).unwrap_or_else(|error| Self::new(None, error.to_string()))
    }

    /// The CPU, with all its cores.
    pub fn cpu() -> Self {
        Self::new(None, "the CPU was asked for".to_owned())
    }

    /// The GPU at this place in [`runtime::devices`](zelith_runtime::devices).
    pub fn gpu(index: usize) -> Result<Self> {
        Self::gpu_with(index, &ContextOptions::default())
    }

    fn gpu_with(index: usize, options: &ContextOptions) -> Result<Self> {
        let devices = zelith_runtime::devices()?;
        let names = || devices.iter().map(|device| device.info().name.clone()).collect();
        let device =
            devices.get(index).ok_or_else(|| Error::NoSuchGpu { index, found: names() })?;
        Self::on_gpu(
            &Context::with_options(device, options.clone())?,
            format!("gpu:{index} was asked for"),
        )
    }

    /// The GPU of a context that you made: one with a memory budget, a timeout or large buffers,
    /// on one tile, or shared with another library.
    pub fn from_context(context: &Context) -> Result<Self> {
        Self::on_gpu(context, "its context was given".to_owned())
    }

    fn preferred_gpu(options: &ContextOptions) -> Result<Self> {
        let devices = zelith_runtime::devices()?;
        let reason = match devices.len() {
            1 => "it is the only GPU".to_owned(),
            count if devices[0].info().integrated => format!("it is the first of {count} GPUs"),
            count => format!("it is the first discrete one of {count} GPUs"),
        };
        Self::on_gpu(&Context::with_options(&devices[0], options.clone())?, reason)
    }

    fn on_gpu(context: &Context, reason: String) -> Result<Self> {
        Ok(Self::new(Some(Gpu::new(context)?), reason))
    }

    fn new(gpu: Option<Gpu>, reason: String) -> Self {
        let opened =
            Arc::new(Opened { gpu: gpu.map(Arc::new), reason, plans: PlanCache::default() });
        Self { opened, members: None }
    }

    /// The GPU's name as its driver gives it, or `cpu`. Several are named as `2 × A + B`.
    pub fn name(&self) -> &str {
        match &self.members {
            Some(members) => &members.name,
            None => self.as_gpu().map_or("cpu", |gpu| &gpu.info().name),
        }
    }

    /// Why this device was chosen. Where [`auto`](Self::auto) took the CPU, this says what is
    /// wrong with the GPU.
    pub fn reason(&self) -> &str {
        self.members.as_ref().map_or(&self.opened.reason, |members| &members.reason)
    }

    /// Whether it is a GPU.
    pub fn is_gpu(&self) -> bool {
        self.opened.gpu.is_some()
    }

    /// What kernels are generated for, on a GPU; among several, on the first.
    pub fn target(&self) -> Option<&Target> {
        self.as_gpu().map(|gpu| &gpu.target)
    }

    /// The stream that operations on tensors are queued on, on a GPU. Your own kernels can join
    /// them there.
    pub fn stream(&self) -> Option<&Stream> {
        self.as_gpu().map(|gpu| &*gpu.stream)
    }

    /// How many more bytes its tensors can take. On a GPU that is what is left of the context's
    /// budget. On the CPU it is the available memory and swap, within a container's limits.
    /// Only Linux tells that.
    pub fn memory_available(&self) -> Option<u64> {
        if let Some(gpu) = self.as_gpu() {
            return Some(gpu.context().memory_available());
        }
        zelith_runtime::host_memory_with_swap("/".as_ref())
    }

    /// The GPU among this device's [members](Self::members) that `error` came from, if one did.
    ///
    /// ```
    /// # fn run(device: &zelith::Device) -> zelith::Result<()> { Ok(()) }
    /// # let device = zelith::Device::cpu();
    /// if let Err(error) = run(&device) {
    ///     match device.source_of(&error) {
    ///         Some(gpu) => eprintln!("{gpu}: {error}"),
    ///         None => eprintln!("{error}"),
    ///     }
    /// }
    /// ```
    pub fn source_of(&self, error: &Error) -> Option<&zelith_runtime::Device> {
        let mut contexts = self.members().iter().filter_map(Self::as_gpu).map(Gpu::context);
        let context = match error {
            Error::Runtime(error) => contexts.find(|context| context.is_source_of(error)),
            Error::Corrupted if self.members().len() == 1 => contexts.next(),
            _ => None,
        };
        context.map(Context::device)
    }

    /// Waits for every operation queued so far.
    pub fn synchronize(&self) -> Result<()> {
        Ok(self.members().iter().filter_map(Self::stream).try_for_each(Stream::synchronize)?)
    }

    /// The operations on tensors that had no kernel, and so ran on the host. An
    /// [`Executable`](crate::Executable) names its own in its report.
    pub fn host_ops(&self) -> Vec<String> {
        self.as_gpu().map_or(Vec::new(), |gpu| lock(&gpu.host_ops).iter().cloned().collect())
    }

    /// The median time that `work` takes on this device, when it is repeated without waiting.
    pub fn time(&self, work: impl FnMut() -> Result<()>) -> Result<Duration> {
        let work = &RefCell::new(work);
        time_per_repeat(|repeats| {
            Ok(move || {
                (0..repeats).try_for_each(|_| work.borrow_mut()())?;
                self.synchronize()
            })
        })
    }

    /// Lets a library's products compete in tuning, and serve where they have won. `open` opens it
    /// on the stream of each GPU.
    #[doc(hidden)]
    pub fn add_library<L: Library + 'static>(
        &self,
        open: impl Fn(Arc<Stream>) -> Result<L>,
    ) -> Result<()> {
        require!(self.is_gpu(), "that needs a GPU");
        let gpus = self.members().iter().map(Self::known_gpu);
        let opened = gpus.map(|gpu| Ok((gpu, open(Arc::clone(&gpu.stream))?)));
        for (gpu, library) in opened.collect::<Result<Vec<_>>>()? {
            gpu.add_library(library);
        }
        Ok(())
    }

    /// Tunes `call` on the GPU that runs it, or each of its slabs on the one that runs that.
    pub(crate) fn tune(&self, name: &str, call: &Call) -> Result<Vec<Tuning>> {
        let mut calls = match self.team() {
            Some(team) => team.slab_calls(call)?,
            None => Vec::new(),
        };
        if calls.is_empty() {
            calls.push((0, call.clone()));
        }
        let mut results = Vec::new();
        for (member, call) in calls {
            if let Some(gpu) = self.members()[member].as_gpu() {
                results.extend(gpu.tune(name, &call)?);
            }
        }
        Ok(results)
    }

    pub(crate) fn plan_options(&self) -> PlanOptions {
        self.as_gpu().map_or_else(PlanOptions::default, Gpu::plan_options)
    }

    pub(crate) fn plan_cache(&self) -> &PlanCache {
        self.members.as_ref().map_or(&self.opened.plans, |members| &members.plans)
    }

    pub(crate) fn team(&self) -> Option<&Team> {
        self.members.as_ref().map(|members| &members.team)
    }

    /// Rises whenever the kernels that were chosen so far may no longer be the best.
    pub(crate) fn generation(&self) -> u64 {
        self.members().iter().filter_map(Self::as_gpu).map(Gpu::generation).sum()
    }

    /// The GPU of a device that is known to have one.
    pub(crate) fn known_gpu(&self) -> &Gpu {
        self.as_gpu().expect("the device was checked to be a GPU")
    }

    pub(crate) fn as_gpu(&self) -> Option<&Gpu> {
        self.opened.gpu.as_deref()
    }
}

/// Devices are equal when their tensors mix.
impl PartialEq for Device {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.opened, &other.opened) || !(self.is_gpu() || other.is_gpu())
    }
}

impl Eq for Device {}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Device").field(&self.name()).finish()
    }
}
