use super::{Program, result_of, store};

const PRODUCT: u64 = 0x9ABC_DEF1 * 0x8765_4321;
const BEGIN_PRODUCT: &str = "(W) mov (1|M0) r3.0<1>:ud 0x9ABCDEF1:ud
    (W) mov (1|M0) r4.0<1>:ud 0x87654321:ud
    (W) mul (1|M0) acc0.0<1>:ud r3.0<0;1,0>:ud r4.0<0;1,0>:uw";
const MACH: &str = "(W) mach (1|M0) r10.0<1>:ud r3.0<0;1,0>:ud r4.0<0;1,0>:ud";

#[test]
fn mach_finishes_the_product_in_the_accumulator() {
    assert_eq!(result_of(&format!("{BEGIN_PRODUCT}\n{MACH} {{AccWrEn}}")), (PRODUCT >> 32) as u32);
    let low_half = "(W) mov (1|M0) r10.0<1>:ud acc0.0<0;1,0>:ud";
    let from_accumulator = format!("{BEGIN_PRODUCT}\n{MACH} {{AccWrEn}}\n{low_half}");
    assert_eq!(result_of(&from_accumulator), PRODUCT as u32);
    assert_eq!(result_of(&format!("{BEGIN_PRODUCT}\n{MACH}")), PRODUCT as u32);
}

#[test]
fn rounding_modes_apply_to_conversions_and_sums() {
    let in_mode = |mode: u32, instruction: &str| {
        let text =
            format!("(W) or (1|M0) cr0.0<1>:ud cr0.0<0;1,0>:ud {}:uw\n{instruction}", mode << 4);
        f32::from_bits(result_of(&text))
    };
    let convert = "(W) mov (1|M0) r10.0<1>:f -16777219:d";
    let wanted = [-16_777_220.0, -16_777_218.0, -16_777_220.0, -16_777_218.0];
    assert_eq!([0, 1, 2, 3].map(|mode| in_mode(mode, convert)), wanted);
    // 1 − 2⁻¹⁰⁰, which is 1 even in f64.
    let sum = "(W) add (1|M0) r10.0<1>:f 0x3F800000:f 0x8D800000:f";
    let below_one = 1f32.next_down();
    assert_eq!([0, 1, 2, 3].map(|mode| in_mode(mode, sum)), [1.0, 1.0, below_one, below_one]);
}

#[test]
fn conversions_to_integers_truncate_unless_cr0_says_to_round() {
    let convert = "(W) mov (1|M0) r10.0<1>:d 0x40300000:f";
    assert_eq!(result_of(convert), 2);
    assert_eq!(result_of(&format!("(W) mov (1|M0) cr0.0<1>:ud 0x1000:uw\n{convert}")), 3);
}

#[test]
fn single_instructions_follow_their_definitions() {
    for (instruction, wanted) in [
        ("add (1|M0) (sat)r10.0<1>:ud 5:d -9:w", 0),
        ("mov (1|M0) r10.0<1>:d 0x7FC00000:f", 0),
        ("mov (1|M0) r10.0<1>:d 0x7F000000:f", 0x7FFF_FFFF),
        ("mov (1|M0) r10.0<1>:f 0x7FA00001:f", 0x7FA0_0001),
        ("sel (1|M0) (lt)f0.0 r10.0<1>:f 0x7FC00000:f 0x40000000:f", 0x4000_0000),
        ("shr (1|M0) r10.0<1>:ud -16:d 34:w", 0x3FFF_FFFC),
        ("asr (1|M0) r10.0<1>:d -16:d 2:w", -4i32 as u32),
        ("asr (1|M0) r10.0<1>:ud 0x80000000:ud 31:w", u32::MAX),
        ("bfn.0xCA (1|M0) r10.0<1>:ud 0x1234:uw 0xABCD:uw 0xFF00:uw", 0xAB34),
        ("bfe (1|M0) r10.0<1>:d 4:w 8:w 0xF00:d", u32::MAX),
        ("bfi2 (1|M0) r10.0<1>:ud 0xF0:uw 0x35:uw 0x777:uw", 0x757),
        ("rol (1|M0) r10.0<1>:ud 0x80000001:ud 1:uw", 3),
        ("fbh (1|M0) r10.0<1>:ud 0x10000:ud", 15),
        ("dp4a (1|M0) r10.0<1>:d 10:w 0xFF020304:d 0x80010101:ud", (10 - 128 + 9) as u32),
    ] {
        assert_eq!(result_of(&format!("(W) {instruction}")), wanted, "{instruction}");
    }
}

#[test]
fn regions_and_address_registers_choose_elements() {
    let lanes = |text: &str| {
        let text = format!("(W) mov (8|M0) r3.0<1>:ud 0x76543210:uv\n{text}\n{}", store("r10"));
        Program::new("acm-g10", &text).words()[..8].to_vec()
    };
    assert_eq!(lanes("mov (8|M0) r10.0<1>:ud r3.1<2;2,0>:ud"), [1, 1, 3, 3, 5, 5, 7, 7]);
    let reversed = "mad (8|M0) a0.0<1>:uw 124:w r1.0<1;0>:uw -4:w
        mov (8|M0) r10.0<1>:ud r[a0.0]<1,0>:ud";
    assert_eq!(lanes(reversed), [7, 6, 5, 4, 3, 2, 1, 0]);
}

#[test]
fn a_load_may_overwrite_its_own_addresses() {
    let text = format!(
        "mul (8|M0) r3.0<1>:q r1.0<1;1,0>:uw 8:w
        add (8|M0) r3.0<1>:q r3.0<1;1,0>:q r2.0<0;1,0>:q
        load.ugm.d32.a64 (8|M0) r4:1 [r3:2]
        {}",
        store("r4")
    );
    assert_eq!(Program::new("mtl", &text).words()[..8], [0, 2, 4, 6, 8, 10, 12, 14]);
}

/// Thread `t` brings four rows full of `t + 1`, and has a right operand full of `10t + 1`.
#[test]
fn dpasw_takes_half_of_its_rows_from_each_thread_of_a_pair() {
    let fill = |first: usize, count: usize, value: &str| -> String {
        let line = |register| format!("(W) mov (32|M0) r{register}.0<1>:ub {value}<0;1,0>:ub\n");
        (first..first + count).map(line).collect()
    };
    let text = format!(
        "(W) add (1|M0) r3.0<1>:ud r0.4<0;1,0>:ud 1:w
        (W) mad (1|M0) r4.0<1>:ud 1:w r0.4<0;0>:ud 10:w
        {}{}(W) dpasw.8x8 (8|M0) r40:d null:d r20:ub r10.0:ub
        (W) mov (4|M0) r40.4<1>:d r47.0<1;1,0>:d
        {}",
        fill(10, 4, "r3.0"),
        fill(20, 8, "r4.0"),
        store("r40"),
    );
    let program = Program::new("acm-g10", &text).threads(2);
    let words = program.words();
    assert_eq!([words[0], words[4], words[8], words[12]], [32, 32 * 2, 32 * 11, 32 * 2 * 11]);
    assert_eq!((program.cost().dpas, program.cost().dpasw), (2, 2));

    let mut unfused = program;
    unfused.info.execution_env.require_disable_eufusion = true;
    assert!(unfused.error().contains("needs a fused pair"));
}
