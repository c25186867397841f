use super::Program;
use crate::cost::Pipe;

/// Each of Arc B's 16 lanes loads the word at `stride` bytes from the last.
fn strided_load(space: &str, stride: u32) -> Program {
    let surface = if space == "ugm" { "bti[0]" } else { "" };
    let text = format!(
        "mul (16|M0) r3.0<1>:ud r1.0<1;1,0>:uw {stride}:w
        load.{space}.d32.a32 (16|M0) r10:1 {surface}[r3:1]"
    );
    Program::new("bmg", &text)
}

#[test]
fn cache_lines_and_bank_passes_follow_the_stride() {
    for (stride, lines, passes) in [(0, 1, 1), (4, 1, 1), (8, 2, 2), (64, 16, 16), (68, 16, 1)] {
        let (global, local) =
            (strided_load("ugm", stride).cost().global, strided_load("slm", stride).cost().local);
        assert_eq!((global.read_bytes, global.cache_lines), (64, lines), "stride {stride}");
        assert_eq!((local.read_bytes, local.bank_passes, local.ideal_bank_passes), (64, passes, 1));
    }
}

#[test]
fn lines_that_groups_share_cross_the_bus_once() {
    let global = Program { groups: 10, ..strided_load("ugm", 64) }.cost().global;
    assert_eq!((global.cache_lines, global.distinct_bytes), (160, 1024));
}

/// A thread of each group makes 50 trips of two `dpas`.
fn matrix_loop(gpu: &str, groups: u32) -> Program {
    let lanes = if gpu == "bmg" { 16 } else { 8 };
    let dpas = format!("dpas.8x8 ({lanes}|M0) r40:f r40:f r20:hf r10.0:hf");
    let text = format!(
        "(W) mov (1|M0) r3.0<1>:d 50:w
        @top:
        {dpas}
        {dpas}
        (W) add (1|M0) (gt)f0.0 r3.0<1>:d r3.0<0;1,0>:d -1:w
        (W&f0.0) jmpi @top"
    );
    Program { groups, ..Program::new(gpu, &text).threads(16) }
}

/// Intel gives 233 and 262 TOPS in int8, the latter at 2,000 MHz and so 314.6 at 2,400. f16 has half.
#[test]
fn nothing_but_dpas_is_bound_by_the_published_peak() {
    for (gpu, groups, columns, peak_tflops) in
        [("bmg", 20, 16.0, 116.5), ("acm-g10", 32, 8.0, 157.3)]
    {
        let cost = matrix_loop(gpu, groups).cost();
        assert_eq!(cost.dpas, u64::from(groups) * 16 * 100);
        assert_eq!(cost.pipes[&Pipe::Matrix], cost.dpas);
        assert_eq!(cost.main_loop.unwrap().instructions, 2 * cost.dpas);
        assert_eq!(cost.bound.set_by, "matrix engines");
        let tflops = cost.dpas as f64 * 2.0 * 8.0 * columns * 16.0 / cost.bound.microseconds / 1e6;
        assert!((tflops / peak_tflops - 1.0).abs() < 0.01, "{gpu}: {tflops}");
    }
}

#[test]
fn one_more_group_than_cores_doubles_the_bound() {
    let bound = |groups| matrix_loop("bmg", groups).cost().bound.microseconds;
    assert_eq!([bound(12), bound(21)], [bound(20), 2.0 * bound(20)]);
}

#[test]
fn a_sample_stands_for_every_group() {
    // Group `g` makes `g + 1` trips of two instructions.
    let text = "(W) mov (1|M0) r3.0<1>:d r0.1<0;1,0>:d
        @top:
        (W) add (1|M0) (ge)f0.0 r3.0<1>:d r3.0<0;1,0>:d -1:w
        (W&f0.0) jmpi @top";
    let mut program = Program { groups: 1000, ..Program::new("bmg", text) };
    let whole = program.cost().instructions;
    assert_eq!(whole, 1000 * 1001 + 2 * 1000);
    program.options.sample = Some(16);
    let sampled = program.cost();
    assert_eq!((sampled.groups, sampled.groups_run), (1000, 16));
    assert!(sampled.instructions.abs_diff(whole) < whole / 50, "{}", sampled.instructions);
}

#[test]
fn registers_and_local_memory_limit_occupancy() {
    let mut program = Program::new("bmg", "nop").threads(8);
    assert_eq!(program.cost().occupancy.threads_per_core, 64);
    program.info.execution_env.grf_count = 256;
    assert_eq!(program.cost().occupancy.threads_per_core, 32);
    program.info.execution_env.slm_size = 116_736;
    assert_eq!(program.cost().occupancy.threads_per_core, 8);
}

#[test]
fn a_sample_does_not_scale_the_lines_that_its_groups_share() {
    let mut program = Program { groups: 1000, ..strided_load("ugm", 256) };
    program.options.sample = Some(12);
    let cost = program.cost();
    assert_eq!((cost.is_exact, cost.global.distinct_bytes), (false, 16 * 64));
}
