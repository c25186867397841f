//! Operations that a sub-group performs together. All of its work-items must reach each one.

use spirv::{BuiltIn, Capability, GroupOperation, Op, Scope};

use crate::types::Type;
use crate::value::index;
use crate::{Dynamic, Element, Kernel, Kind, Number, Operand, Pointer, Value};

const SUBGROUPS: &str = "SPV_INTEL_subgroups";

impl Kernel {
    /// This work-item's position in its sub-group.
    pub fn lane(&self) -> Value<'_, i32> {
        self.built_in(BuiltIn::SubgroupLocalInvocationId, Type::scalar(Element::I32))
    }

    /// This sub-group's position in its work-group.
    pub fn subgroup_id(&self) -> Value<'_, i32> {
        self.built_in(BuiltIn::SubgroupId, Type::scalar(Element::I32))
    }

    /// The sum over the sub-group.
    pub fn subgroup_sum<'k, T: Number>(&'k self, x: Value<'k, T>) -> Value<'k, T> {
        self.fold([Op::GroupFAdd, Op::GroupIAdd, Op::GroupIAdd], GroupOperation::Reduce, x)
    }

    /// The largest in the sub-group. NaN may be passed over.
    pub fn subgroup_max<'k, T: Number>(&'k self, x: Value<'k, T>) -> Value<'k, T> {
        self.fold([Op::GroupFMax, Op::GroupSMax, Op::GroupUMax], GroupOperation::Reduce, x)
    }

    /// The smallest in the sub-group. NaN may be passed over.
    pub fn subgroup_min<'k, T: Number>(&'k self, x: Value<'k, T>) -> Value<'k, T> {
        self.fold([Op::GroupFMin, Op::GroupSMin, Op::GroupUMin], GroupOperation::Reduce, x)
    }

    /// The sum over this lane and all below it.
    pub fn subgroup_running_sum<'k, T: Number>(&'k self, x: Value<'k, T>) -> Value<'k, T> {
        self.fold([Op::GroupFAdd, Op::GroupIAdd, Op::GroupIAdd], GroupOperation::InclusiveScan, x)
    }

    /// Whether `condition` holds in any lane.
    pub fn subgroup_any<'k>(&'k self, condition: Value<'k, bool>) -> Value<'k, bool> {
        self.subgroup_max(condition.cast::<u32>()).not_equal(0)
    }

    /// The `x` of one lane, the same for the whole sub-group.
    pub fn broadcast<'k, T: Kind>(
        &'k self,
        x: Value<'k, T>,
        lane: impl Operand<'k, i32>,
    ) -> Value<'k, T> {
        self.emitter().need(Capability::Groups);
        let (scope, lane) = (self.word(Scope::Subgroup as usize), index(self, lane).id());
        self.widened(x, |x| self.compute(Op::GroupBroadcast, x.ty, &[scope, x.id(), lane]))
    }

    /// The `x` of `lane`, which each work-item chooses for itself.
    pub fn shuffle<'k, T: Kind>(
        &'k self,
        x: Value<'k, T>,
        lane: impl Operand<'k, i32>,
    ) -> Value<'k, T> {
        self.exchange(Op::SubgroupShuffleINTEL, x, lane)
    }

    /// The `x` of the lane whose number differs from this one's in the bits of `mask`.
    pub fn shuffle_xor<'k, T: Kind>(
        &'k self,
        x: Value<'k, T>,
        mask: impl Operand<'k, i32>,
    ) -> Value<'k, T> {
        self.exchange(Op::SubgroupShuffleXorINTEL, x, mask)
    }

    fn exchange<'k, T: Kind>(
        &'k self,
        op: Op,
        x: Value<'k, T>,
        with: impl Operand<'k, i32>,
    ) -> Value<'k, T> {
        self.emitter().need_extension(SUBGROUPS, Capability::SubgroupShuffleINTEL as u32);
        let with = index(self, with).id();
        self.widened(x, |x| self.compute(op, x.ty, &[x.id(), with]))
    }

    fn fold<'k, T: Number>(
        &'k self,
        [float, signed, unsigned]: [Op; 3],
        operation: GroupOperation,
        x: Value<'k, T>,
    ) -> Value<'k, T> {
        x.expect_number();
        self.emitter().need(Capability::Groups);
        let scope = self.word(Scope::Subgroup as usize);
        self.widened(x, |x| {
            let op = x.element().choose(float, signed, unsigned);
            self.compute(op, x.ty, &[scope, operation as u32, x.id()])
        })
    }

    /// Applies `operation` to each component at 32 bits or more, as every device has it.
    fn widened<'k, T: Kind>(
        &'k self,
        x: Value<'k, T>,
        operation: impl Fn(Value<'k>) -> Value<'k>,
    ) -> Value<'k, T> {
        let element = x.element();
        let wide = match element.size() {
            4.. => element,
            _ => element.choose(Element::F32, Element::I32, Element::U32),
        };
        let parts = x.into_value(self, element).components().into_iter();
        let parts: Vec<_> = parts.map(|x| operation(x.cast_to(wide)).cast_to(element)).collect();
        self.vector(&parts).marked()
    }
}

/// Block accesses take 16- or 32-bit elements, and one address for the whole sub-group.
impl<'k, T: Kind> Pointer<'k, T> {
    /// Reads 1, 2, 4 or 8 rows of one element per lane, from an address aligned to 4 bytes, or to
    /// 16 in local memory.
    pub fn block_read(self, rows: usize) -> Value<'k, T> {
        let (words, ty) = self.as_block(rows);
        let read = self.k.compute::<Dynamic>(Op::SubgroupBlockReadINTEL, ty, &[words.id()]);
        read.bitcast_to(self.element()).marked()
    }

    /// Writes a row for each component of `value`, to an address aligned to 16 bytes.
    pub fn block_write(self, value: Value<'k, T>) {
        let value = value.into_value(self.k, self.element());
        value.expect(value.ty.of(self.element()));
        let (words, ty) = self.writable().as_block(value.width());
        let operands = [words.id(), value.bitcast_to(ty.element).id()];
        self.k.statement(Op::SubgroupBlockWriteINTEL, &operands);
    }

    fn as_block(self, rows: usize) -> (Pointer<'k>, Type) {
        let (k, element) = (self.k, self.element().unsigned());
        let valid = matches!(element.size(), 2 | 4) && matches!(rows, 1 | 2 | 4 | 8);
        k.check(valid, "a block has 1, 2, 4 or 8 rows of 16- or 32-bit elements");
        k.emitter().need_extension(SUBGROUPS, Capability::SubgroupBufferBlockIOINTEL as u32);
        (self.cast_to(element), Type { element, width: if valid { rows } else { 1 } })
    }
}
