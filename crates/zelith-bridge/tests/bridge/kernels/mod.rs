//! What kernels compute. The same expectations hold on every engine, and every module is also translated to PTX
//! and assembled, so a machine with no NVIDIA card still checks that much.

mod commands;
mod integers;
mod language;
mod math;
mod matrices;
mod subgroups;
mod translation;

use bytemuck::Pod;
use zelith_bridge::ptx;
use zelith_rigs::{Rig, opencl_c, ptxas, test_engine};
use zelith_runtime::{Arg, Commands, Context, Device, Grid, Module, ModuleOptions, Stream};

fn compile(source: &str) -> Vec<u8> {
    opencl_c(&format!("#pragma OPENCL EXTENSION cl_khr_fp16 : enable\n{source}"), "bmg")
}

fn translate(spirv: &[u8]) -> Result<String, String> {
    ptx::translate(&bytemuck::pod_collect_to_vec(spirv)).map(|translation| translation.ptx)
}

/// One module on the engine under test.
struct Bench {
    context: Context,
    stream: Stream,
    module: Module,
}

/// Runs `check` on the `native` device, which has NVIDIA's matrix shape on either engine.
fn on_engine(spirv: &[u8], check: impl Fn(&Bench)) {
    on_engine_and(&[], spirv, check);
}

/// The same, and on the machine code of these GPUs, unless the tests run on an NVIDIA card.
fn on_engine_and(machine_code: &[&str], spirv: &[u8], check: impl Fn(&Bench)) {
    if test_engine() == "cpu" {
        ptxas(&translate(spirv).unwrap());
    }
    let body = || {
        let context = Context::new(&Device::preferred().unwrap()).unwrap();
        let extensions = ["SPV_INTEL_bfloat16_conversion", "SPV_INTEL_joint_matrix"];
        let options =
            extensions.into_iter().fold(ModuleOptions::default(), ModuleOptions::assume_extension);
        let (stream, module) =
            (context.stream().unwrap(), context.module_with(spirv, &options).unwrap());
        check(&Bench { context, stream, module });
    };
    for device in ["native", "native@interpreter"] {
        Rig::bridge(device).env("ZELITH_BRIDGE_OPTIONS", "vendor=0x10de").run(body);
    }
    for gpu in machine_code.iter().filter(|_| test_engine() != "cuda") {
        Rig::bridge(&format!("{gpu}@xe")).run(body);
    }
}

impl Bench {
    /// Launches `kernel(inputs..., output, extra...)` and returns the output, which starts as zeros.
    fn run<I: Pod, O: Pod>(
        &self,
        kernel: &str,
        grid: Grid,
        inputs: &[&[I]],
        outputs: usize,
        extra: &[Arg<'_>],
    ) -> Vec<O> {
        let inputs: Vec<_> =
            inputs.iter().map(|input| self.stream.to_device(input).unwrap()).collect();
        let output = self.stream.to_device(&vec![O::zeroed(); outputs]).unwrap();
        let buffers = inputs.iter().map(Arg::read).chain([Arg::write(&output)]);
        let arguments: Vec<Arg<'_>> = buffers.chain(extra.iter().cloned()).collect();
        // SAFETY: each test sizes the buffers for its own kernel.
        unsafe { self.stream.launch(&self.module.kernel(kernel).unwrap(), grid, &arguments) }
            .unwrap();
        self.stream.to_vec(&output).unwrap()
    }
}
