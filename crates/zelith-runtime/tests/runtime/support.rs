//! A GPU to test on, and a kernel to test with.

use std::{env, fmt::Debug};

use bytemuck::Pod;
use zelith_ir::Target;
use zelith_rigs::{Rig, spirv_as};
pub use zelith_rigs::{assert_says, counter, ok, set_faults};
use zelith_runtime::{kind::Kind, *};

pub const MIB: usize = 1 << 20;
pub const GIB: usize = 1 << 30;

pub fn bridge(devices: &str, options: &str) -> Rig {
    Rig::bridge(devices).env("ZELITH_BRIDGE_OPTIONS", options)
}

pub fn with_fault(devices: &str, fault: &str) -> Rig {
    Rig::bridge(devices).env("ZELITH_BRIDGE_FAULTS", fault)
}

/// An empty kernel `k`, with more declarations in the places where SPIR-V wants them.
pub fn empty_kernel(requirements: &str, modes: &str) -> Vec<u8> {
    spirv_as(&format!(
        r#"OpCapability Addresses
        OpCapability Kernel
        OpCapability SubgroupDispatch
        {requirements}
        OpMemoryModel Physical64 OpenCL
        OpEntryPoint Kernel %k "k"
        {modes}
        %void = OpTypeVoid
        %signature = OpTypeFunction %void
        %k = OpFunction %void None %signature
        %entry = OpLabel
        OpReturn
        OpFunctionEnd"#
    ))
}

/// An empty kernel that declares these extensions.
pub fn kernel_declaring(extensions: &[&str]) -> Vec<u8> {
    let lines: String = extensions.iter().map(|name| format!("OpExtension {name:?}\n")).collect();
    empty_kernel(&lines, "")
}

/// A kernel that any device takes, with work-groups of 32.
pub fn kernel_source(name: &str) -> zelith_ir::Kernel {
    zelith_ir::Kernel::new(name, &Target::named("tgllp").unwrap(), [32, 1, 1], 32)
}

/// `y[i] = x[i] * factor + 1` for `i < len`. Two of these with different factors do not commute.
pub fn affine_spirv() -> Vec<u8> {
    let k = kernel_source("affine");
    let (x, y) = (k.input::<u32>(), k.output::<u32>());
    let (factor, len) = (k.argument::<u32>(), k.argument::<i32>());
    let i = k.global_id(0);
    k.when(i.less(len), || y.at(i).store(x.at(i).load() * factor + 1));
    k.finish().unwrap().spirv().into()
}

pub fn affine_of(values: &[u32], factor: u32) -> Vec<u32> {
    values.iter().map(|value| value.wrapping_mul(factor).wrapping_add(1)).collect()
}

pub fn affine(
    queue: &impl Commands,
    kernel: &Kernel,
    (x, y): (&Buffer<u32, impl Kind>, &Buffer<u32, impl Kind>),
    factor: u32,
) -> Result<()> {
    assert_eq!(x.len(), y.len());
    let args = [Arg::read(x), Arg::write(y), factor.into(), (x.len() as i32).into()];
    // SAFETY: the kernel stays below `len`, which both buffers have, and writes only `y`.
    unsafe { queue.launch(kernel, Grid::linear(x.len() as u32, 32), &args) }
}

pub fn random(len: usize) -> Vec<u32> {
    let mut generator = fastrand::Rng::with_seed(len as u64);
    (0..len).map(|_| generator.u32(..)).collect()
}

/// A context with the default options, in which nothing has been built or allocated.
pub fn bare_context() -> Context {
    Context::new(&Device::preferred().unwrap()).unwrap()
}

pub struct Gpu {
    pub context: Context,
    pub stream: Stream,
    pub affine: Kernel,
    /// False on Intel's driver in simulation, which takes work and runs none.
    pub executes: bool,
}

impl Gpu {
    pub fn open() -> Self {
        Self::with(ContextOptions::default())
    }

    pub fn with(options: ContextOptions) -> Self {
        Self::on(&Device::preferred().unwrap(), options).unwrap()
    }

    pub fn on(device: &Device, options: ContextOptions) -> Result<Self> {
        let context = Context::with_options(device, options)?;
        Ok(Self {
            stream: context.stream()?,
            affine: context.module(&affine_spirv())?.kernel("affine")?,
            executes: env::var_os("ProductFamilyOverride").is_none(),
            context,
        })
    }

    #[track_caller]
    pub fn assert_holds<T: Pod + PartialEq + Debug>(
        &self,
        buffer: &Buffer<T, impl Kind>,
        want: &[T],
    ) {
        self.assert_computed(&self.stream.to_vec(buffer).unwrap(), want);
    }

    #[track_caller]
    pub fn assert_computed<T: PartialEq + Debug>(&self, got: &[T], want: &[T]) {
        assert_eq!(got.len(), want.len());
        if self.executes && got != want {
            let at = got.iter().zip(want).position(|(got, want)| got != want).unwrap();
            panic!("element {at} is {:?}, not {:?}", got[at], want[at]);
        }
    }

    /// Uploads, launches and downloads.
    pub fn round_trip(&self) -> Result<()> {
        let values = random(100);
        let buffer = self.stream.to_device(&values)?;
        affine(&self.stream, &self.affine, (&buffer, &buffer), 3)?;
        self.assert_computed(&self.stream.to_vec(&buffer)?, &affine_of(&values, 3));
        Ok(())
    }
}

pub type Scenario = fn(&Gpu);
