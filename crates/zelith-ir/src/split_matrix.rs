//! Arc A's `dpasw`, in which two sub-groups each supply half of the left operand.
//!
//! No SPIR-V extension has it. Intel's compiler links the built-in functions of
//! `cl_intel_subgroup_split_matrix_multiply_accumulate` into a module that imports them by name.

use spirv::Op;

use crate::types::Type;
use crate::{Element, Family, Kernel, MatrixFormat, Target, Value};

impl Target {
    /// Whether it has [`Kernel::split_multiply_accumulate`].
    #[doc(hidden)]
    pub fn has_split_multiply(&self) -> bool {
        self.family == Family::XeHpg && !self.matrix_formats.is_empty()
    }
}

impl Kernel {
    /// As [`Kernel::multiply_accumulate`] with 8 rows. Sub-group `2k` gives the first four rows of
    /// `a` and sub-group `2k + 1` the last four, and each has its own `b` and `c`.
    ///
    /// The two are a fused pair of threads. Under any branch or loop that does not depend on the
    /// arguments alone, Intel's compiler turns fusion off, and the result is then undefined.
    #[doc(hidden)]
    pub fn split_multiply_accumulate<'k>(
        &'k self,
        formats: [MatrixFormat; 2],
        a: Value<'k>,
        b: Value<'k>,
        c: Value<'k>,
    ) -> Value<'k> {
        let (target, [left, right]) = (self.target(), formats);
        let has_formats = formats.iter().all(|format| target.matrix_formats.contains(format));
        self.require(
            target.has_split_multiply() && has_formats && self.subgroup_size() == 8,
            format_args!("the split multiply-accumulate on {left:?} and {right:?}"),
        );
        let items: usize = self.work_group().iter().product();
        self.check(items.is_multiple_of(16), "a sub-group has no partner");
        self.check(left.pairs_with(right), format_args!("{left:?} cannot multiply {right:?}"));
        let [a, b] = [a, b].map(|operand| operand.bitcast_to(Element::U32));
        a.expect(Type { element: Element::U32, width: 4 });
        b.expect(Type { element: Element::U32, width: 8 });
        c.expect(Type { element: left.sum(), width: 8 });

        // Declared, so that whatever rules out Intel's other matrix instructions rules this out.
        self.need_multiply_accumulate();
        let signature = [c.ty, a.ty, b.ty, c.ty].map(|ty| self.type_id(ty));
        let function = self.emitter().import(&mangled_name(formats), &signature);
        self.compute(Op::FunctionCall, c.ty, &[function, a.id(), b.id(), c.id()])
    }
}

/// The name as the Itanium C++ ABI spells it: its length, and then each parameter's type.
/// `Dv8_j` is a vector of eight `uint`, and `S0_` repeats the second type.
fn mangled_name([left, right]: [MatrixFormat; 2]) -> String {
    use MatrixFormat::{BF16, I8, U8};
    let (operands, parameters) = match (left, right) {
        (I8, I8) => ("i8_i8", "Dv4_iDv8_iS0_"),
        (I8, U8) => ("i8_u8", "Dv4_iDv8_jDv8_i"),
        (U8, I8) => ("u8_i8", "Dv4_jDv8_iS0_"),
        (U8, U8) => ("u8_u8", "Dv4_jDv8_jDv8_i"),
        (BF16, _) => ("bf16_bf16", "Dv4_iDv8_iDv8_f"),
        _ => ("f16_f16", "Dv4_iDv8_iDv8_f"),
    };
    let name = format!("intel_sub_group_{operands}_split_matrix_mad_k{}", left.depth());
    format!("_Z{}{name}{parameters}", name.len())
}
