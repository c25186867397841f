//! Turns the SPIR-V of an Intel GPU into plainer SPIR-V that any engine runs.
//!
//! Everything here follows the Khronos specifications and shares no code with zelith's kernel
//! builder, so that one misreading cannot sit on both sides of a test.
//!
//! Matrix instructions become broadcasts and multiply-adds, in which tf32 operands lose their low
//! 13 bits. The operand bits for fp8 and fp4 are in no specification, and are those that Intel's
//! compiler takes. 2D block reads outside a surface give zero, and writes there are dropped. A
//! split barrier becomes a whole one at the arrival, or nothing if it fences no memory.

pub mod binary;
mod block_io;
mod check;
mod cooperative;
pub mod cpu_runtime;
mod declarations;
mod emit;
mod formats;
mod fragments;
mod mma;
pub mod module;
mod multiply;
pub mod placement;
mod plain;
mod reference;
mod reflect;
mod sabotage;
mod specialization;
mod split_mma;

use std::collections::HashSet;

pub use block_io::broken_rules;
pub use cooperative::OPERANDS_BF16;
pub use formats::Format;
use module::{Id, Module};
pub use reflect::{Parameter, Signature, signatures};
pub use specialization::specialize;

/// An error is the line for the build log.
pub type Result<T> = std::result::Result<T, String>;

/// What a device's matrix hardware multiplies.
#[derive(Clone, Copy, Debug)]
pub struct MatrixUnit {
    /// The only sub-group size that it works in.
    pub lanes: u32,
    pub formats: &'static [Format],
    /// It has Intel's multiply-accumulate instruction, and cooperative matrices of its shapes.
    pub is_intel: bool,
    /// Further M×N×K of cooperative matrices; on Intel GPUs, for 16-bit operands only.
    pub larger_shapes: &'static [(u32, u32, u32)],
}

impl MatrixUnit {
    fn require(&self, format: Format) -> Result<()> {
        match self.formats.contains(&format) {
            true => Ok(()),
            false => Err(format!("this device cannot multiply {format:?} matrices")),
        }
    }
}

/// What a device's compiler accepts.
#[derive(Clone, Debug)]
pub struct Abilities {
    pub subgroup_sizes: Vec<u32>,
    pub max_group_size: u32,
    pub local_memory_bytes: u32,
    pub fp64: bool,
    pub matrices: Option<MatrixUnit>,
    pub block_io: bool,
    /// The engine runs this device's cooperative matrices itself.
    pub keeps_cooperative_matrices: bool,
}

/// Mistakes to build into the kernels.
#[derive(Clone, Debug, Default)]
pub struct Sabotage {
    /// Every matrix instruction gives a wrong result.
    pub matrices: bool,
    /// A kernel whose name contains one of these writes wrong numbers.
    pub kernels: Vec<String>,
    /// A kernel whose name contains one of these takes sines for hyperbolic tangents.
    pub tangents: Vec<String>,
    /// Offsets into global memory wrap at 2³².
    pub wrap_offsets: bool,
}

/// A module that an engine can build.
pub struct Lowered {
    pub words: Vec<u32>,
    pub kernels: Vec<Signature>,
}

/// Who gets a module.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Consumer {
    /// Intel's compiler, which takes it as it is.
    IntelCompiler,
    /// The interpreter, which keeps block reads and writes of local memory to hold them to their
    /// alignment.
    Interpreter,
    /// Any other engine.
    PlainEngine,
}

/// Checks a specialized module against a device, and replaces the instructions that `consumer` lacks.
pub fn lower(
    words: &[u32],
    abilities: &Abilities,
    sabotage: &Sabotage,
    consumer: Consumer,
) -> Result<Lowered> {
    let mut module = Module::parse(words)?;
    check::module(&module, abilities)?;
    split_mma::check(&module, abilities)?;
    let mut kernels = reflect::signatures(&module)?;
    kernels.iter().try_for_each(|kernel| check::kernel(kernel, abilities))?;

    let victims = |module: &Module, texts: &[String]| -> HashSet<Id> {
        let named =
            kernels.iter().filter(|kernel| texts.iter().any(|text| kernel.name.contains(text)));
        named
            .flat_map(|kernel| module.reachable(kernel.function))
            .map(|function| function.header.id)
            .collect()
    };
    let early_victims = victims(&module, &sabotage.kernels);
    sabotage::corrupt_matrices(&mut module, |function| {
        sabotage.matrices || early_victims.contains(&function)
    })?;
    let tangent_victims = victims(&module, &sabotage.tangents);
    sabotage::corrupt_tangents(&mut module, &tangent_victims)?;
    if sabotage.wrap_offsets {
        sabotage::wrap_offsets(&mut module)?;
    }

    if consumer != Consumer::IntelCompiler {
        if let Some(unit) = &abilities.matrices {
            cooperative::lower(&mut module, unit, abilities.keeps_cooperative_matrices)?;
            split_mma::lower(&mut module, abilities.max_group_size)?;
            mma::lower(&mut module, unit)?;
        }
        block_io::lower(&mut module)?;
        plain::lower(&mut module, consumer == Consumer::PlainEngine)?;
        declarations::drop_lowered(&mut module, abilities.keeps_cooperative_matrices);
    }

    let late_victims = victims(&module, &sabotage.kernels);
    sabotage::corrupt_stores(&mut module, &late_victims)?;
    // Only the lowered form of 2D block I/O reports through a status word.
    if consumer == Consumer::IntelCompiler {
        kernels.iter_mut().for_each(|kernel| kernel.reports_status = false);
    }
    Ok(Lowered { words: module.assemble(), kernels })
}
