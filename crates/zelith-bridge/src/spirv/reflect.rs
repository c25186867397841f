//! What the driver needs to know about each kernel of a module.

use rspirv::spirv::{ExecutionMode, Op, StorageClass};

use super::Result;
use super::block_io::is_block_io;
use super::module::{Id, Inst, Module, string};
use super::split_mma;

/// What a kernel parameter takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Parameter {
    Pointer,
    Local,
    /// That many bytes, by value.
    Value(usize),
}

/// A kernel as its client sees it.
#[derive(Clone, Debug)]
pub struct Signature {
    pub name: String,
    pub function: Id,
    pub parameters: Vec<Parameter>,
    pub group_size: Option<[u32; 3]>,
    pub subgroup_size: Option<u32>,
    /// Bytes of local memory in the module's own variables.
    pub local_bytes: u64,
    /// Its lowered form takes the address of a status word after `parameters`.
    pub reports_status: bool,
    /// It has matrix instructions of any extension.
    pub uses_matrices: bool,
}

impl Signature {
    /// The sub-group size that it runs with.
    pub fn lanes(&self) -> u32 {
        self.subgroup_size.unwrap_or(32)
    }
}

pub fn signatures(module: &Module) -> Result<Vec<Signature>> {
    module.declared(Op::EntryPoint).map(|entry| signature(module, entry)).collect()
}

fn signature(module: &Module, entry: &Inst) -> Result<Signature> {
    let (function, name) = (entry.args[1], string(&entry.args[2..]));
    let reachable = module.reachable(function);
    let root = reachable.first().ok_or_else(|| format!("kernel {name} has no function"))?;
    let mode = |mode: ExecutionMode| {
        let mut modes = module.declared(Op::ExecutionMode);
        modes.find(|inst| inst.args[..2] == [function, mode as u32]).map(|inst| &inst.args[2..])
    };
    let split = split_mma::imports(module);
    let mut local_bytes = 0u64;
    for variable in module.globals.iter().filter(|inst| inst.op == Op::Variable) {
        if let Some((StorageClass::Workgroup, pointee)) = module.pointer(variable.ty)
            && reachable
                .iter()
                .any(|function| function.body.iter().any(|inst| inst.args.contains(&variable.id)))
        {
            local_bytes = local_bytes.saturating_add(module.size_of(pointee)?);
        }
    }
    Ok(Signature {
        name,
        function,
        parameters: root
            .parameters
            .iter()
            .map(|inst| parameter(module, inst.ty))
            .collect::<Result<_>>()?,
        group_size: mode(ExecutionMode::LocalSize).and_then(|sizes| sizes.try_into().ok()),
        subgroup_size: mode(ExecutionMode::SubgroupSize).and_then(|size| size.first().copied()),
        local_bytes,
        reports_status: module.reaches(function, is_block_io),
        uses_matrices: reachable.iter().any(|it| split.contains_key(&it.header.id))
            || module.reaches(function, |op| {
                matches!(
                    op,
                    Op::SubgroupMatrixMultiplyAccumulateINTEL
                        | Op::CooperativeMatrixLoadKHR
                        | Op::CooperativeMatrixStoreKHR
                        | Op::CooperativeMatrixMulAddKHR
                )
            }),
    })
}

fn parameter(module: &Module, ty: Id) -> Result<Parameter> {
    Ok(match module.pointer(ty) {
        Some((StorageClass::Workgroup, _)) => Parameter::Local,
        // A structure by value arrives as a pointer to a private copy.
        Some((StorageClass::Function, pointee)) => {
            Parameter::Value(module.size_of(pointee)? as usize)
        }
        Some(_) => Parameter::Pointer,
        None => Parameter::Value(module.size_of(ty)? as usize),
    })
}
