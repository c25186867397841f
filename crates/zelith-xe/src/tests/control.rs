use super::{BARRIER, Program, result_of, store};

#[test]
fn lanes_leave_a_loop_one_by_one() {
    let text = format!(
        "mov (8|M0) r10.0<1>:d 0:w
        mov (8|M0) r11.0<1>:d 0:w
        @top:
        add (8|M0) r11.0<1>:d r11.0<1;1,0>:d 1:w
        add (8|M0) r10.0<1>:d r10.0<1;1,0>:d r11.0<1;1,0>:d
        cmp (8|M0) (le)f0.0 null<1>:d r11.0<1;1,0>:d r1.0<1;1,0>:uw
        (f0.0) goto.b (8|M0) @after @top
        @after:
        {}",
        store("r10")
    );
    let triangular: Vec<u32> = (1..=16).map(|n| n * (n + 1) / 2).collect();
    assert_eq!(Program::new("acm-g10", &text).threads(2).words()[..16], triangular);
}

#[test]
fn a_subroutine_returns_to_the_lanes_that_did_not_call_it() {
    let text = format!(
        "mov (8|M0) r10.0<1>:d 1:w
        cmp (8|M0) (lt)f0.0 null<1>:d r1.0<1;1,0>:uw 3:w
        (f0.0) call (8|M0) r20.0 @triple
        add (8|M0) r10.0<1>:d r10.0<1;1,0>:d 10:w
        {}
        (W) jmpi @end
        @triple:
        mul (8|M0) r10.0<1>:d r10.0<1;1,0>:d 3:w
        ret (8|M0) r20.0
        @end:",
        store("r10")
    );
    assert_eq!(Program::new("acm-g10", &text).words()[..5], [13, 13, 13, 11, 11]);
}

#[test]
fn a_computed_jump_counts_from_itself() {
    let text = "(W) mov (1|M0) r10.0<1>:d 0:w
        (W) mov (1|M0) r3.0<1>:d 32:w
        (W) jmpi r3.0
        (W) add (1|M0) r10.0<1>:d r10.0<0;1,0>:d 1:w
        (W) add (1|M0) r10.0<1>:d r10.0<0;1,0>:d 10:w";
    assert_eq!(result_of(text), 10);
}

/// Only thread 0 enters the branch, where an instruction that ignores the mask changes `r10`.
fn divergent_pair() -> Program {
    let text = format!(
        "(W) mov (8|M0) r10.0<1>:d 1:w
        cmp (8|M0) (ge)f0.0 null<1>:d r1.0<1;1,0>:uw 8:w
        (f0.0) goto (8|M0) @join @join
        (W) add (8|M0) r10.0<1>:d r10.0<1;1,0>:d 10:w
        add (8|M0) r10.0<1>:d r10.0<1;1,0>:d 100:w
        @join:
        join (8|M0) @end
        {}
        @end:",
        store("r10")
    );
    Program::new("acm-g10", &text).threads(2)
}

#[test]
fn a_fused_thread_idles_through_its_partners_branch() {
    let mut program = divergent_pair();
    assert_eq!([program.words()[0], program.words()[8]], [111, 1]);
    assert_eq!((program.cost().eu_fusion, program.cost().idle_instructions), (Some(true), 2));

    program.info.execution_env.require_disable_eufusion = true;
    assert_eq!([program.words()[0], program.words()[8]], [111, 1]);
    assert_eq!((program.cost().eu_fusion, program.cost().idle_instructions), (Some(false), 0));
}

#[test]
fn a_barrier_orders_local_memory() {
    let text = format!(
        "shl (8|M0) r3.0<1>:ud r1.0<1;1,0>:uw 2:w
        store.slm.d32.a32 (8|M0) [r3:1] r3:1
        {BARRIER}
        add (8|M0) r4.0<1>:d -r3.0<1;1,0>:d 124:w
        load.slm.d32.a32 (8|M0) r10:1 [r4:1]
        {}",
        store("r10")
    );
    let reversed: Vec<u32> = (0..32).rev().map(|item| 4 * item).collect();
    assert_eq!(Program::new("acm-g10", &text).threads(4).words()[..32], reversed);
}

#[test]
fn work_groups_add_atomically() {
    let text = "mov (8|M0) r3.0<1>:ud 0:w
        mov (8|M0) r4.0<1>:ud 3:w
        atomic_iadd.ugm.d32.a32 (8|M0) null:0 bti[0][r3:1] r4:1";
    let program = Program { groups: 5000, ..Program::new("acm-g10", text) };
    assert_eq!(program.words()[0], 5000 * 8 * 3);
}
