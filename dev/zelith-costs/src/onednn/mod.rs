//! oneDNN's own binaries. They are captured on Intel's simulated driver, where nothing executes,
//! and replayed on the bridge.

mod replay;

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};
use serde::Deserialize;
use zelith::DType;
use zelith_rigs::{Rig, installed, intel_stack, onednn, succeeds, sycl_runtime};

use crate::operations::{INT4_GROUP, Operation};
pub use replay::Replay;

const CAPTURE_SOURCE: &str = include_str!("capture.c");

/// A line of what `capture.c` prints. Handles and addresses are those of its process.
#[derive(Deserialize)]
enum Call {
    Allocate {
        address: u64,
        size: usize,
    },
    Tensor {
        name: String,
        address: u64,
    },
    Kernel {
        kernel: u64,
        name: String,
        file: String,
    },
    /// The operation itself lies between these two.
    Begin,
    End,
    Copy {
        to: u64,
        from: u64,
        size: usize,
    },
    Argument {
        kernel: u64,
        index: u32,
        size: usize,
        value: Option<Vec<u8>>,
    },
    GroupSize {
        kernel: u64,
        size: [u32; 3],
    },
    Launch {
        kernel: u64,
        groups: [u32; 3],
    },
    Fill {
        address: u64,
        size: usize,
        pattern: Vec<u8>,
    },
}

/// What oneDNN asked of Level Zero for one operation.
pub struct Capture {
    gpu: &'static zelith_xe::Gpu,
    folder: PathBuf,
    calls: Vec<Call>,
}

impl Capture {
    /// Captures are kept on disk. `None` if `capture.c` has no such operation.
    pub fn of(operation: Operation, gpu: &str) -> Result<Option<Self>> {
        let Some(words) = command_line(operation) else { return Ok(None) };
        let gpu = zelith_xe::Gpu::named(gpu).context("the engine xe has no such GPU")?;
        let recipe = (capture_program(), &words);
        let folder = installed(&format!("onednn-captures/{}", gpu.name), recipe, |folder| {
            let mut command = capturing_rig(gpu).command(capture_program());
            let output = succeeds(command.args(words.split(' ')).current_dir(folder));
            Ok(std::fs::write(folder.join("calls.jsonl"), output.stdout)?)
        });
        let text = std::fs::read_to_string(folder.join("calls.jsonl"))?;
        let calls = text.lines().map(serde_json::from_str).collect::<Result<_, _>>()?;
        Ok(Some(Self { gpu, folder, calls }))
    }
}

fn command_line(operation: Operation) -> Option<String> {
    Some(match operation {
        Operation::Matmul {
            dtype: dtype @ (DType::F32 | DType::F16 | DType::BF16),
            shape: [m, n, k],
            bias,
        } => {
            format!("matmul {dtype} {m} {n} {k} {}", u8::from(bias))
        }
        Operation::Linear { dtype, shape: [m, n, k] } => format!("linear {dtype} {m} {n} {k} 0"),
        Operation::Int4Matmul { dtype, shape: [m, n, k] } => {
            format!("int4 {dtype} {m} {n} {k} {INT4_GROUP}")
        }
        Operation::Attention { dtype: DType::F16, heads, key_heads, queries, keys, head_size } => {
            let is_causal = u8::from(queries > 1);
            format!("attention {heads} {key_heads} {queries} {keys} {head_size} {is_causal}")
        }
        Operation::Conv { dtype, batch, channels, side, filters, taps, groups } => {
            format!("conv {dtype} {batch} {channels} {side} {filters} {taps} {groups}")
        }
        Operation::Transpose { rows, columns } => format!("transpose {rows} {columns}"),
        Operation::Softmax { rows, columns } => format!("softmax {rows} {columns}"),
        Operation::LayerNorm { rows, columns } => format!("layer-norm {rows} {columns}"),
        Operation::Matmul { .. }
        | Operation::GgufMatmul { .. }
        | Operation::Attention { .. }
        | Operation::PagedAttention { .. } => return None,
    })
}

fn capturing_rig(gpu: &zelith_xe::Gpu) -> Rig {
    // oneDNN chooses its tiles by the number of cores.
    let [slices, cores, units] = gpu.topology();
    let prefixes = [onednn()].into_iter().chain(sycl_runtime());
    Rig::simulated(gpu.name)
        .with_oneapi(&[onednn()])
        .libraries(prefixes.map(|prefix| prefix.join("lib")))
        .without_checks()
        .env("ONEAPI_DEVICE_SELECTOR", "level_zero:gpu")
        .env("HardwareInfoOverride", format!("{slices}x{cores}x{units}"))
        .env("ZE_ENABLE_TRACING_LAYER", "1")
}

fn capture_program() -> PathBuf {
    let (stack, onednn) = (intel_stack(), onednn());
    let folder = installed("onednn-capture", (CAPTURE_SOURCE, stack.root(), &onednn), |folder| {
        std::fs::write(folder.join("capture.c"), CAPTURE_SOURCE)?;
        let mut compiler = Command::new("cc");
        compiler.args(["capture.c", "-o", "capture", "-I"]).arg(onednn.join("include"));
        // After the system's own headers, which match the compiler.
        compiler.arg("-idirafter").arg(stack.root().join("usr/include"));
        compiler
            .arg(onednn.join("lib/libdnnl.so"))
            .arg(stack.libraries().join("libze_loader.so.1"));
        succeeds(compiler.arg("-Wl,--allow-shlib-undefined").current_dir(folder));
        Ok(())
    });
    folder.join("capture")
}
