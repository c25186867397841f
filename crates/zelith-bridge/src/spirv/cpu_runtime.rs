//! Rewrites that only Intel's OpenCL CPU runtime needs.

use rspirv::spirv::{Op, OpenclStd100Op, Scope};

use super::Result;
use super::module::Module;

/// A GPU's `native_` functions are right at infinities, and kernels rely on it: a softmax takes
/// `exp2(-inf)`. OpenCL does not promise that, so the CPU runtime gets the exact ones.
const EXACT_FUNCTIONS: [(OpenclStd100Op, OpenclStd100Op); 12] = {
    use OpenclStd100Op::*;
    [
        (native_cos, cos),
        (native_exp, exp),
        (native_exp2, exp2),
        (native_exp10, exp10),
        (native_log, log),
        (native_log2, log2),
        (native_log10, log10),
        (native_powr, powr),
        (native_rsqrt, rsqrt),
        (native_sin, sin),
        (native_sqrt, sqrt),
        (native_tan, tan),
    ]
};

/// Adapts a lowered module to the CPU runtime.
pub fn adapt(words: &[u32]) -> Result<Vec<u32>> {
    let mut module = Module::parse(words)?;
    let library = module.imported_library();
    module.rewrite(
        |_| true,
        |code, _, inst| {
            // The runtime would make it a barrier of the whole work-group, which sub-groups that
            // branch apart do not all reach. Its sub-groups run in lockstep, so a fence is enough.
            if inst.op == Op::ControlBarrier
                && code.module.constant(inst.args[0]) == Ok(Scope::Subgroup as u32)
            {
                inst.op = Op::MemoryBarrier;
                inst.args.remove(0);
            }
            if inst.op != Op::ExtInst || Some(inst.args[0]) != library {
                return Ok(false);
            }
            match (OpenclStd100Op::from_u32(inst.args[1]), &inst.args[2..]) {
                (Some(OpenclStd100Op::native_divide), &[dividend, divisor]) => {
                    (inst.op, inst.args) = (Op::FDiv, vec![dividend, divisor])
                }
                (Some(OpenclStd100Op::native_recip), &[divisor]) => {
                    let reciprocal = code.map(inst.ty, divisor, |code, divisor| {
                        let one = code
                            .module
                            .literal(code.module.type_of(divisor), 1f32.to_bits().into());
                        code.binary(Op::FDiv, one, divisor)
                    })?;
                    (inst.op, inst.args) = (Op::CopyObject, vec![reciprocal]);
                }
                (function, _) => {
                    if let Some(&(_, exact)) =
                        EXACT_FUNCTIONS.iter().find(|&&(native, _)| Some(native) == function)
                    {
                        inst.args[1] = exact as u32;
                    }
                }
            }
            Ok(false)
        },
    )?;
    Ok(module.assemble())
}
