//! Makes every specialization constant a plain one.

use std::collections::HashMap;

use rspirv::spirv::{Decoration, Op};

use super::Result;
use super::module::Module;

/// `value(id, size)` gives the client's value for a constant of that many bytes, if there is one.
pub fn specialize(words: &[u32], value: impl Fn(u32, usize) -> Option<u64>) -> Result<Vec<u32>> {
    let mut module = Module::parse(words)?;
    let mut ids = HashMap::new();
    module.preamble.retain(|inst| match (inst.op, &inst.args[..]) {
        (Op::Decorate, &[target, decoration, id]) if decoration == Decoration::SpecId as u32 => {
            ids.insert(target, id);
            false
        }
        _ => true,
    });
    for index in 0..module.globals.len() {
        let mut inst = module.globals[index].clone();
        let given = |size: u64| ids.get(&inst.id).and_then(|&id| value(id, size as usize));
        inst.op = match inst.op {
            Op::SpecConstantTrue | Op::SpecConstantFalse => {
                match given(1).map_or(inst.op == Op::SpecConstantTrue, |byte| byte != 0) {
                    true => Op::ConstantTrue,
                    false => Op::ConstantFalse,
                }
            }
            Op::SpecConstant => {
                if let Some(bits) = given(module.size_of(inst.ty)?.min(8)) {
                    inst.args
                        .iter_mut()
                        .zip([bits as u32, (bits >> 32) as u32])
                        .for_each(|(word, new)| *word = new);
                }
                Op::Constant
            }
            Op::SpecConstantComposite => Op::ConstantComposite,
            _ => continue,
        };
        module.globals[index] = inst;
    }
    module.reindex();
    Ok(module.assemble())
}
