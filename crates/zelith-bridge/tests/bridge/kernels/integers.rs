//! Integer instructions at every width, against 128-bit arithmetic.

use super::on_engine_and;
use crate::spirv::assemble;
use zelith_runtime::Grid;

/// Two operands, read both ways.
#[derive(Clone, Copy, Debug)]
struct Operands {
    bits: u32,
    a: i128,
    b: i128,
    signed_a: i128,
    signed_b: i128,
}

impl Operands {
    fn signed_range(self, value: i128) -> i128 {
        value.clamp(-(1 << (self.bits - 1)), (1 << (self.bits - 1)) - 1)
    }

    fn count(self) -> u32 {
        self.b as u32 % self.bits
    }
}

/// An instruction with the result `%T`, and its value before wrapping. `%b` is neither 0 nor -1.
type Case = (&'static str, fn(Operands) -> i128);

const CASES: &[Case] = &[
    ("OpIAdd %T %a %b", |o| o.a + o.b),
    ("OpISub %T %a %b", |o| o.a - o.b),
    ("OpIMul %T %a %b", |o| o.signed_a * o.signed_b),
    ("OpSNegate %T %a", |o| -o.a),
    ("OpNot %T %a", |o| !o.a),
    ("OpUDiv %T %a %b", |o| o.a / o.b),
    ("OpSDiv %T %a %b", |o| o.signed_a / o.signed_b),
    ("OpUMod %T %a %b", |o| o.a % o.b),
    ("OpSRem %T %a %b", |o| o.signed_a % o.signed_b),
    ("OpSMod %T %a %b", |o| (o.signed_a % o.signed_b + o.signed_b) % o.signed_b),
    ("OpShiftLeftLogical %T %a %count", |o| o.a << o.count()),
    ("OpShiftRightLogical %T %a %count", |o| o.a >> o.count()),
    ("OpShiftRightArithmetic %T %a %count", |o| o.signed_a >> o.count()),
    ("OpSelect %T %less %a %b", |o| o.signed_a.min(o.signed_b)),
    ("OpSelect %T %below %a %b", |o| o.a.min(o.b)),
    ("OpBitCount %T %a", |o| o.a.count_ones().into()),
    ("OpExtInst %T %std s_abs %a", |o| o.signed_a.abs()),
    ("OpExtInst %T %std s_abs_diff %a %b", |o| (o.signed_a - o.signed_b).abs()),
    ("OpExtInst %T %std s_max %a %b", |o| o.signed_a.max(o.signed_b)),
    ("OpExtInst %T %std u_max %a %b", |o| o.a.max(o.b)),
    ("OpExtInst %T %std s_add_sat %a %b", |o| o.signed_range(o.signed_a + o.signed_b)),
    ("OpExtInst %T %std s_sub_sat %a %b", |o| o.signed_range(o.signed_a - o.signed_b)),
    ("OpExtInst %T %std u_add_sat %a %b", |o| (o.a + o.b).min((1 << o.bits) - 1)),
    ("OpExtInst %T %std u_sub_sat %a %b", |o| (o.a - o.b).max(0)),
    ("OpExtInst %T %std s_hadd %a %b", |o| (o.signed_a + o.signed_b) >> 1),
    ("OpExtInst %T %std u_rhadd %a %b", |o| (o.a + o.b + 1) >> 1),
    ("OpExtInst %T %std s_mul_hi %a %b", |o| (o.signed_a * o.signed_b) >> o.bits),
    ("OpExtInst %T %std u_mul_hi %a %b", |o| o.a.wrapping_mul(o.b) >> o.bits),
    ("OpExtInst %T %std clz %a", |o| (o.a.leading_zeros() + o.bits - 128).into()),
    ("OpExtInst %T %std ctz %a", |o| o.a.trailing_zeros().min(o.bits).into()),
    ("OpExtInst %T %std rotate %a %b", |o| o.a << o.count() | o.a >> (o.bits - o.count())),
    ("OpSatConvertSToU %T %wide_a", |o| o.signed_a.max(0)),
];
const ITEMS: usize = 1024;

/// The operands are truncated from 64 bits in the kernel, so that narrow registers start with stray upper bits.
fn module(bits: u32) -> Vec<u8> {
    let convert =
        |sign| if bits == 64 { "OpCopyObject".to_owned() } else { format!("Op{sign}Convert") };
    let (unsigned, signed) = (convert('U'), convert('S'));
    let mut body = format!(
        "%pa = OpInBoundsPtrAccessChain %pointer %p0 %item\n%la = OpLoad %i64 %pa\n%a = {unsigned} %T %la
        %pb = OpInBoundsPtrAccessChain %pointer %p1 %item\n%lb = OpLoad %i64 %pb\n%b = {unsigned} %T %lb
        %count = OpUMod %T %b %bits\n%less = OpSLessThan %bool %a %b\n%below = OpULessThan %bool %a %b
        %wide_a = {signed} %i64 %a\n%o0 = OpInBoundsPtrAccessChain %pointer %p2 %item\n"
    );
    for (i, (text, _)) in CASES.iter().enumerate() {
        let next = i + 1;
        body += &format!(
            "%r{i} = {text}\n%w{i} = {unsigned} %i64 %r{i}\nOpStore %o{i} %w{i}
            %o{next} = OpPtrAccessChain %pointer %o{i} %items\n"
        );
    }
    let types = format!(
        "%pointer = OpTypePointer CrossWorkgroup %i64\n%bits = OpConstant %i{bits} {bits}\n%items = OpConstant %i64 {ITEMS}"
    );
    let header = "%std = OpExtInstImport \"OpenCL.std\"";
    assemble(header, &types, &["%pointer"; 3], &body.replace("%T", &format!("%i{bits}")))
}

#[test]
fn integers_wrap_and_extend_at_every_width() {
    for bits in [8, 16, 32, 64] {
        // Intel's compiler 2.40 is wrong on the wider ones. It merges a signed and an unsigned
        // division of the same 32-bit operands, and its 64-bit `sub_sat(0, MIN)` overflows.
        let machine_code: &[&str] = if bits >= 32 { &[] } else { &["bmg", "acm-g10"] };
        on_engine_and(machine_code, &module(bits), |bench| {
            let (mask, mut random) =
                (u64::MAX >> (64 - bits), fastrand::Rng::with_seed(bits.into()));
            let mut draws = std::iter::repeat_with(|| {
                let any = random.u64(..);
                [0, 1, mask, mask / 2, mask / 2 + 1, any % 16, any, any, any][random.usize(..9)]
            });
            let a: Vec<u64> = draws.by_ref().take(ITEMS).collect();
            let b: Vec<u64> =
                draws.filter(|b| ![0, mask].contains(&(b & mask))).take(ITEMS).collect();
            let results: Vec<u64> =
                bench.run("k", Grid::linear(ITEMS as u32, 64), &[&a, &b], ITEMS * CASES.len(), &[]);
            for ((text, reference), results) in CASES.iter().zip(results.chunks(ITEMS)) {
                for ((&a, &b), &got) in a.iter().zip(&b).zip(results) {
                    let [signed_a, signed_b] =
                        [a, b].map(|x| i128::from((x << (64 - bits)) as i64 >> (64 - bits)));
                    let operands = Operands {
                        bits,
                        a: (a & mask).into(),
                        b: (b & mask).into(),
                        signed_a,
                        signed_b,
                    };
                    assert_eq!(got, reference(operands) as u64 & mask, "{text} of {operands:?}");
                }
            }
        });
    }
}
