//! Translates Kernel-flavour SPIR-V to PTX, NVIDIA's portable assembly.
//!
//! Every value becomes a list of scalar registers. The translator does only what NVIDIA's assembler cannot do
//! afterwards: it keeps variables out of memory, picks state spaces and access widths, and folds constant offsets.
//!
//! For fast code:
//!
//! - Declare `LocalSize`. Otherwise a kernel must fit 1,024 work-items, with 64 registers each.
//! - Load and store vectors, of up to 16 bytes, and mark read-only pointers `NoWrite`.
//! - Add constants to the pointer, or mark 32-bit index sums as not wrapping.
//! - Give cooperative matrices a constant stride that is a multiple of 16 bytes. Their pointer must
//!   then be aligned to 16 bytes too, unless an `Aligned` operand says less.
//! - Prefer `exp`, `exp2`, `log`, `log2`, `tanh`, `erf` and `rsqrt`. Others, such as `pow` and
//!   `sin`, are computed in `f64`, which is slow on consumer cards.
//!
//! These are build errors: images, `printf`, `OpGroupNonUniform` instructions, work-group
//! collectives, 8- and 16-bit integer atomics, recursion, the geometric and gamma functions,
//! `frexp`, `ilogb`, `logb`, `nan`, `nextafter`, `remquo`, `rootn` and `mad_sat`. A value holds at
//! most 4,096 scalars, and calls nest at most 64 deep.

/// Emits an instruction that writes a fresh register of type `$ty`, and returns that register.
macro_rules! op {
    ($code:expr, $ty:expr, $opcode:literal $(, $operand:expr)*) => {
        $code.operation($ty, format_args!($opcode), &[$(&$operand),*])
    };
}

/// Emits one statement as written.
macro_rules! emit {
    ($code:expr, $($text:tt)*) => {
        $code.statement(format_args!($($text)*))
    };
}

mod arithmetic;
mod bits;
mod body;
mod builtins;
mod calls;
mod code;
mod composite;
mod control;
mod convert;
mod math;
mod matrix;
mod memory;
mod module;
mod opencl;
mod pointers;
mod subgroup;
mod sync;
mod types;
mod variables;

use crate::spirv::Result;
use body::{Body, KernelState};
use code::Code;
use module::{EntryPoint, Module};
use std::collections::HashSet;

/// Every piece of local memory starts at a multiple of this, so that it begins in the first bank.
pub const LOCAL_ALIGNMENT: usize = 128;

/// A module as PTX.
#[derive(Debug)]
pub struct Translation {
    /// The text, for compute capability 8.0 and later.
    pub ptx: String,
    /// The entry points, in the module's order.
    pub kernels: Vec<Entry>,
}

/// How to launch one kernel.
///
/// A `Workgroup` pointer parameter takes a `u32` offset into the launch's dynamic shared memory. One more
/// parameter follows the kernel's own: `[first y, first z, count y, count z]`, in work-groups, as four `u32`.
/// It lets several launches make up a grid that is larger than CUDA allows.
#[derive(Clone, Debug)]
pub struct Entry {
    /// The name in the SPIR-V.
    pub name: String,
    /// The name in the PTX.
    pub symbol: String,
    /// The kernel's own `Workgroup` variables take this much, from the start of dynamic shared memory.
    pub local_bytes: usize,
}

/// Translates a module. The error names the instruction that could not be translated.
pub fn translate(spirv: &[u32]) -> Result<Translation> {
    let module = Module::parse(spirv)?;
    let mut ptx = String::from(".version 7.8\n.target sm_80\n.address_size 64\n");
    ptx += &format!(".extern .shared .align {LOCAL_ALIGNMENT} .b8 local_memory[];\n");
    let mut declared = HashSet::new();
    let mut kernels = Vec::new();
    for (index, entry) in module.entry_points.iter().enumerate() {
        let readable: String =
            entry.name.chars().filter(|&c| c.is_ascii_alphanumeric() || c == '_').collect();
        let symbol = format!("k{index}_{readable}");
        let (text, state) = translate_kernel(&module, entry, &symbol)
            .map_err(|error| format!("kernel `{}`: {error}", entry.name))?;
        for (name, declaration) in state.declarations {
            if declared.insert(name) {
                ptx += &declaration;
            }
        }
        ptx += &text;
        kernels.push(Entry { name: entry.name.clone(), symbol, local_bytes: state.local_bytes });
    }
    Ok(Translation { ptx, kernels })
}

/// Translates on the best [`Assumptions`](body::Assumptions), and again without those that proved false.
fn translate_kernel(
    module: &Module<'_>,
    entry: &EntryPoint,
    symbol: &str,
) -> Result<(String, KernelState)> {
    let mut assumptions = body::Assumptions::default();
    loop {
        let mut state = KernelState::new(module, entry, assumptions.clone())?;
        let code = Code::default();
        let text = Body::new(module, &code, &mut state).kernel(symbol)?;
        if state.assumptions == assumptions {
            return Ok((text, state));
        }
        assumptions = state.assumptions;
    }
}
