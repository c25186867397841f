//! Intel's multiply-accumulate on the matrix engines.

use spirv::{Capability, Op};

use crate::{Element, Kernel, Kind, MatrixFormat, Operand, Value};

impl Kernel {
    /// `a · b + c` on the matrix engines, with one column of `b`, `c` and the result in each lane.
    ///
    /// `c` has a component for each of its 1, 2, 4 or 8 rows. A row of `a` is 32 bytes, spread
    /// over the lanes; a column of `b` is 32 bytes in one lane. Operands may be of any type of the
    /// right total size.
    pub fn multiply_accumulate<'k, A: Kind, B: Kind, C: Kind>(
        &'k self,
        formats: [MatrixFormat; 2],
        a: Value<'k, A>,
        b: Value<'k, B>,
        c: Value<'k, C>,
    ) -> Value<'k, C> {
        let ([left, right], lanes) = (formats, self.subgroup_size());
        for format in formats {
            let present = self.target().matrix_formats.contains(&format);
            self.require(present, format_args!("Intel's multiply-accumulate on {format:?}"));
        }
        self.expect_matrix_subgroups();
        self.check(left.pairs_with(right), format_args!("{left:?} cannot multiply {right:?}"));
        c.expect(c.ty.of(left.sum()));
        let (a_element, b_element) = match (left, lanes) {
            (MatrixFormat::TF32, _) => (Element::F32, Element::F32),
            (_, 8) => (Element::U32, Element::U32),
            _ => (Element::U16, Element::U32),
        };
        let a_bytes = (32 * c.width() / lanes.max(1)).max(a_element.size());
        self.check(
            matches!(c.width(), 1 | 2 | 4 | 8) && a.ty.size() == a_bytes && b.ty.size() == 32,
            format_args!("{} times {} plus {} is no matrix instruction", a.ty, b.ty, c.ty),
        );
        self.need_multiply_accumulate();
        let operands = [
            self.word(left.depth()),
            a.into_value(self, a_element).bitcast_to(a_element).id(),
            b.into_value(self, b_element).bitcast_to(b_element).id(),
            c.into_value(self, left.sum()).id(),
            left.operand_bits() | right.operand_bits() << 1,
        ];
        self.compute(Op::SubgroupMatrixMultiplyAccumulateINTEL, c.ty, &operands)
    }

    pub(crate) fn need_multiply_accumulate(&self) {
        self.emitter().need_extension(
            "SPV_INTEL_subgroup_matrix_multiply_accumulate",
            Capability::SubgroupMatrixMultiplyAccumulateINTEL as u32,
        );
    }

    pub(crate) fn expect_matrix_subgroups(&self) {
        let lanes = self.target().matrix_subgroup_size();
        self.require(
            self.subgroup_size() == lanes,
            format_args!("matrix instructions in sub-groups of other than {lanes}"),
        );
    }
}
