use super::{BARRIER, BUFFER_WORDS, END, Program, result_of};

#[test]
fn registers_and_local_memory_start_poisoned() {
    assert!(f32::from_bits(result_of("nop")).is_nan());
    let load = "mov (8|M0) r3.0<1>:ud 0:w
        mov (8|M0) r10.0<1>:ud 0:w
        load.slm.d32.a32 (8|M0) r10:1 [r3:1]";
    assert!(f32::from_bits(result_of(load)).is_nan());
}

#[test]
fn an_access_outside_memory_names_the_kernel_and_the_instruction() {
    let end = 4 * BUFFER_WORDS;
    for (address, access, wanted) in [
        (end - 3, "load.ugm.d32.a32 (8|M0) r10:1 bti[0][r3:1]", "reads 4 bytes"),
        (end, "store.ugm.d8u32.a32 (8|M0) bti[0][r3:1] r10:1", "writes 1 bytes"),
        (4096, "load.slm.d32.a32 (8|M0) r10:1 [r3:1]", "4096 bytes of local memory"),
        (0, "(W) load.ugm.d32x8t.a32 (1|M0) r10:1 ss[a0.2][r3:1]", "0 bytes of scratch memory"),
        (2, "(W) load.ugm.d32x8t.a32 (1|M0) r10:1 bti[0][r3:1]", "a multiple of 4"),
    ] {
        let text = format!("mov (8|M0) r3.0<1>:ud {address}:ud\n{access}");
        let error = Program::new("acm-g10", &text).error();
        assert!(error.starts_with("kernel trial: ") && error.contains(wanted), "{error}");
        assert!(error.contains(&format!("`{access}` (0x10)")), "{error}");
    }
    let last_word =
        format!("mov (8|M0) r3.0<1>:ud {}:ud\nload.ugm.d32.a32 (8|M0) r10:1 bti[0][r3:1]", end - 4);
    assert_eq!(result_of(&last_word), BUFFER_WORDS as u32 - 1);
}

#[test]
fn an_unknown_instruction_is_an_error_once_it_is_reached() {
    let unknown = "math.tanh (8|M0) r3.0<1>:f r3.0<1;1,0>:f";
    let error = Program::new("acm-g10", unknown).error();
    assert!(error.starts_with("kernel trial: the instruction is unknown"), "{error}");
    assert!(error.contains(unknown), "{error}");
    assert!(Program::new("acm-g10", &format!("{END}\n{unknown}")).try_run().is_ok());
    let dpas = "dpas.8x8 (8|M0) r40:f null:f r20:hf r10.0:hf";
    assert!(Program::new("mtl", dpas).error().contains("mtl has no matrix engines"));
}

#[test]
fn a_barrier_that_a_thread_misses_never_completes() {
    let text = format!(
        "(W) cmp (1|M0) (ge)f0.0 null<1>:d r0.4<0;1,0>:ud 2:w
        (W&f0.0) jmpi @end
        {BARRIER}
        @end:"
    );
    let error = Program::new("acm-g10", &text).threads(4).error();
    assert!(error.contains("a barrier never completes, at `(W) sync.bar null`"), "{error}");
}

#[test]
fn a_jump_cannot_part_a_fused_pair() {
    let text = "(W) cmp (1|M0) (eq)f0.0 null<1>:d r0.4<0;1,0>:ud 1:w
        (W&f0.0) jmpi @end
        nop
        @end:";
    assert!(Program::new("acm-g10", text).threads(2).error().contains("fused pair"));
    assert!(Program::new("bmg", text).threads(2).try_run().is_ok());
}

/// Loads a block of 4 words by 2 rows at (`x`, 1), from a surface of 2 rows.
fn block_load(base: u32, width: u32, pitch: u32, x: i32) -> Program {
    let text = format!(
        "(W) add (1|M0) r3.0<1>:q r2.0<0;1,0>:q {base}:d
        (W) mov (1|M0) r3.2<1>:ud {}:ud
        (W) mov (1|M0) r3.3<1>:ud 1:ud
        (W) mov (1|M0) r3.4<1>:ud {}:ud
        (W) mov (1|M0) r3.5<1>:d {x}:d
        (W) mov (1|M0) r3.6<1>:d 1:d
        (W) mov (1|M0) r3.7<1>:ud 0x103:ud
        (W) load_block2d.ugm.d32.a64 (1|M0) r10:1 [r3:1]
        (W) store.ugm.d32x8t.a64 (1|M0) [r2:1] r10:1",
        width - 1,
        pitch - 1
    );
    Program::new("bmg", &text)
}

#[test]
fn a_2d_block_reads_zero_outside_its_surface() {
    assert_eq!(block_load(0, 64, 128, 14).words()[..8], [46, 47, 0, 0, 0, 0, 0, 0]);
    assert_eq!(block_load(0, 64, 128, -1).words()[..8], [0, 32, 33, 34, 0, 0, 0, 0]);
}

#[test]
fn a_broken_2d_rule_is_an_error() {
    for (program, rule) in [
        (block_load(16, 64, 64, 0), "the base"),
        (block_load(0, 66, 80, 0), "width must be a multiple of 4"),
        (block_load(0, 64, 72, 0), "the pitch must be a multiple of 16"),
        (block_load(0, 128, 64, 0), "at least the surface's width"),
        (block_load(0, 64, 1 << 24, 0), "under 2²⁴"),
        (block_load(0, 32, 64, 0), "at least 64 bytes wide"),
        (block_load(0, 64, 8192, 0), "outside its allocations"),
    ] {
        let error = program.error();
        assert!(error.contains(rule) && error.contains("load_block2d"), "{error}");
    }
}

#[test]
fn foreign_code_may_use_a_narrow_surface_with_a_note() {
    let mut program = block_load(0, 32, 64, 0);
    program.options.is_foreign = true;
    let (words, outcome) = program.try_run().unwrap();
    assert_eq!(words[..4], [16, 17, 18, 19]);
    assert!(outcome.notes.first().unwrap().contains("at least 64 bytes wide"));
}

#[test]
fn registers_and_flags_past_the_last_are_refused() {
    for (instruction, wanted) in [
        ("mov (16|M0) r128.0<1>:d 0:w", "the kernel has 128 registers"),
        ("(W) load.ugm.d32x64t.a64 (1|M0) r126:4 [r2:1]", "past the last register"),
        ("(f3.1) mov (16|M16) r3.0<1>:d 0:w", "flags lie past the last"),
        ("dpas.8x8 (16|M0) r40:f r40:df r20:hf r10.0:hf", "16 or 32 bits"),
    ] {
        let error = Program::new("bmg", instruction).error();
        assert!(error.contains(wanted), "{error}");
    }
}

#[test]
fn a_fault_stops_the_work_groups_that_wait_for_its_own() {
    // Group 0 spins until word 0 changes. Group 1 would change it, but its address is wrong.
    let text = "(W) shl (1|M0) r3.0<1>:ud r0.1<0;1,0>:ud 20:w
        @top:
        (W) atomic_iadd.ugm.d32.a32 (1|M0) r4:1 bti[0][r3:1] r3:1
        (W) cmp (1|M0) (eq)f0.0 null<1>:d r4.0<0;1,0>:d 0:w
        (W&f0.0) jmpi @top";
    let mut program = Program { groups: 2, ..Program::new("bmg", text) };
    program.options.is_foreign = true;
    assert!(program.error().contains("work-group [1, 0, 0]"));
}

#[test]
fn foreign_code_reads_zeros_past_a_surface_with_a_note() {
    let text = format!(
        "(W) mov (1|M0) r3.0<1>:ud {}:ud
        (W) load.ugm.d32x8t.a32 (1|M0) r10:1 bti[0][r3:1]
        {}",
        4 * (BUFFER_WORDS - 2),
        super::store("r10")
    );
    let mut program = Program::new("acm-g10", &text);
    assert!(program.error().contains("outside its allocations"));
    program.options.is_foreign = true;
    let (words, outcome) = program.try_run().unwrap();
    assert_eq!(words[..4], [1022, 1023, 0, 0]);
    assert!(outcome.notes.first().unwrap().contains("past the end of a surface"));
}
