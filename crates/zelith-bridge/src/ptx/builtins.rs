//! Built-in variables. A sub-group is an aligned part of a warp.

use super::Result;
use super::body::Body;
use super::code::Value;
use super::types::Scalar::{I32, I64};
use rspirv::spirv::{BuiltIn, Decoration};

/// The last parameter of every kernel; see [`Entry`](super::Entry).
pub const GRID_PARAMETER: &str = "grid_part";

impl Body<'_> {
    pub fn builtin(&self, builtin: u32, ty: u32) -> Result<Vec<Value>> {
        let code = self.code;
        let size = self.state.subgroup_size;
        let axes = |value: &dyn Fn(usize) -> Value| (0..3).map(value).collect();
        let values: Vec<Value> = match BuiltIn::from_u32(builtin) {
            Some(BuiltIn::LocalInvocationId) => axes(&|axis| self.local_id(axis)),
            Some(BuiltIn::WorkgroupSize | BuiltIn::EnqueuedWorkgroupSize) => {
                axes(&|axis| self.local_size(axis))
            }
            Some(BuiltIn::WorkgroupId) => axes(&|axis| self.group_id(axis)),
            Some(BuiltIn::NumWorkgroups) => axes(&|axis| self.group_count(axis)),
            Some(BuiltIn::GlobalInvocationId) => axes(&|axis| self.global_id(axis)),
            Some(BuiltIn::GlobalSize) => axes(&|axis| self.global_size(axis)),
            Some(BuiltIn::GlobalOffset) => axes(&|_| code.constant(I32, 0)),
            Some(BuiltIn::GlobalLinearId) => {
                let inner = |outer, axis| {
                    op!(
                        code,
                        I64,
                        "mad.lo.u64",
                        outer,
                        self.global_size(axis),
                        self.global_id(axis)
                    )
                };
                vec![inner(inner(self.global_id(2), 1), 0)]
            }
            Some(BuiltIn::LocalInvocationIndex) => vec![self.local_index()],
            Some(BuiltIn::SubgroupLocalInvocationId) => vec![self.lane()],
            Some(BuiltIn::SubgroupId) => {
                vec![op!(code, I32, "shr.u32", self.local_index(), size.ilog2())]
            }
            Some(BuiltIn::SubgroupMaxSize) => vec![code.constant(I32, size.into())],
            Some(BuiltIn::SubgroupSize) => vec![self.lanes_present()],
            Some(BuiltIn::NumSubgroups | BuiltIn::NumEnqueuedSubgroups) => {
                vec![op!(
                    code,
                    I32,
                    "shr.u32",
                    code.add_constant(self.items(), i64::from(size) - 1),
                    size.ilog2()
                )]
            }
            Some(other) => return Err(format!("the built-in {other:?} is not supported")),
            None => return Err(format!("the built-in {builtin} is unknown")),
        };
        let scalar = self.module.types.scalar(ty)?;
        Ok(values.into_iter().map(|value| code.resize(value, scalar, false)).collect())
    }

    pub fn reads_grid_parameter(&self, variable: u32) -> bool {
        use BuiltIn::{GlobalInvocationId, GlobalLinearId, GlobalSize, NumWorkgroups, WorkgroupId};
        [WorkgroupId, NumWorkgroups, GlobalInvocationId, GlobalSize, GlobalLinearId]
            .iter()
            .any(|&builtin| self.module.is_decorated(variable, Decoration::BuiltIn, builtin as u32))
    }

    /// The work-item's place in its sub-group.
    pub fn lane(&self) -> Value {
        op!(self.code, I32, "and.b32", self.local_index(), self.state.subgroup_size - 1)
    }

    pub fn subgroups_are_full(&self) -> bool {
        self.known_items()
            .is_some_and(|items| items.is_multiple_of(self.state.subgroup_size.into()))
    }

    /// Work-items in this sub-group; the last of a work-group may be short.
    pub fn lanes_present(&self) -> Value {
        let (code, size) = (self.code, self.state.subgroup_size);
        if self.subgroups_are_full() {
            return code.constant(I32, size.into());
        }
        let first = op!(code, I32, "and.b32", self.local_index(), !(size - 1));
        op!(code, I32, "min.u32", op!(code, I32, "sub.u32", self.items(), first), size)
    }

    pub fn local_index(&self) -> Value {
        let inner = |outer, axis| {
            op!(self.code, I32, "mad.lo.u32", outer, self.local_size(axis), self.local_id(axis))
        };
        match self.state.group_size {
            Some([_, 1, 1]) => self.local_id(0),
            _ => inner(inner(self.local_id(2), 1), 0),
        }
    }

    fn known_items(&self) -> Option<u64> {
        self.state
            .group_size
            .map(|size| size.iter().fold(1_u64, |items, &n| items.saturating_mul(n.into())))
    }

    fn items(&self) -> Value {
        (1..3).fold(self.local_size(0), |items, axis| {
            op!(self.code, I32, "mul.lo.u32", items, self.local_size(axis))
        })
    }

    fn special(&self, register: &str, axis: usize) -> Value {
        op!(self.code, I32, "mov.u32", format!("%{register}.{}", ["x", "y", "z"][axis]))
    }

    fn grid_word(&self, index: usize) -> Value {
        op!(self.code, I32, "ld.param.u32", format!("[{GRID_PARAMETER}+{}]", 4 * index))
    }

    fn local_id(&self, axis: usize) -> Value {
        match self.state.group_size {
            Some(size) if size[axis] == 1 => self.code.constant(I32, 0),
            _ => self.special("tid", axis),
        }
    }

    fn local_size(&self, axis: usize) -> Value {
        match self.state.group_size {
            Some(size) => self.code.constant(I32, size[axis].into()),
            None => self.special("ntid", axis),
        }
    }

    fn group_id(&self, axis: usize) -> Value {
        let in_launch = self.special("ctaid", axis);
        if axis == 0 { in_launch } else { self.code.add(in_launch, self.grid_word(axis - 1)) }
    }

    fn group_count(&self, axis: usize) -> Value {
        if axis == 0 { self.special("nctaid", 0) } else { self.grid_word(axis + 1) }
    }

    fn global_id(&self, axis: usize) -> Value {
        let local = self.code.resize(self.local_id(axis), I64, false);
        op!(self.code, I64, "mad.wide.u32", self.group_id(axis), self.local_size(axis), local)
    }

    fn global_size(&self, axis: usize) -> Value {
        op!(self.code, I64, "mul.wide.u32", self.group_count(axis), self.local_size(axis))
    }
}
