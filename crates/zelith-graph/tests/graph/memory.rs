//! The memory plan.

use std::collections::HashMap;

use zelith_graph::{ARENA_ALIGNMENT, Buffer, DType, Graph, Plan, PlanOptions};
use zelith_rigs::assert_refused;

use crate::{noise, options, random, run};

/// The most bytes that hold a value which a later step reads, found from the steps alone.
fn live_peak(plan: &Plan) -> usize {
    let (mut live, mut peak) = (HashMap::new(), 0);
    for step in plan.steps.iter().rev() {
        for &buffer in step.inputs.iter().chain(&step.outputs) {
            if let Buffer::Arena { arena, offset, bytes } = buffer {
                assert!(
                    offset.is_multiple_of(ARENA_ALIGNMENT) && offset + bytes <= plan.arenas[arena]
                );
                live.insert(buffer, bytes.next_multiple_of(ARENA_ALIGNMENT));
            }
        }
        peak = live.values().sum::<usize>().max(peak);
        live.retain(|buffer, _| !step.outputs.contains(buffer));
    }
    peak
}

#[test]
fn arenas_stay_within_a_quarter_above_the_live_peak() {
    for seed in 0..300 {
        let plan = random::case(seed).graph.plan(&options(|o| o.fuse = seed % 2 == 0)).unwrap();
        assert_eq!(plan.live_peak, live_peak(&plan));
        assert!(4 * plan.arenas.iter().sum::<usize>() <= 5 * plan.live_peak, "seed {seed}");
    }
}

#[test]
fn arenas_split_at_the_allocation_limit() {
    let g = Graph::new();
    let x = g.input("x", DType::F32, &[1000]).unwrap();
    let parts: Vec<_> = (1..=7).map(|i| g.scale(&x, f64::from(i) + 0.5).unwrap()).collect();
    g.output("y", &g.concat(&parts.iter().collect::<Vec<_>>(), 0).unwrap()).unwrap();
    let (whole, split) =
        (g.plan(&PlanOptions::default()).unwrap(), g.plan(&PlanOptions::for_gpu(10_000)).unwrap());
    assert_eq!((whole.arenas.len(), &split.arenas[..]), (1, &[8192, 8192, 8192, 4096][..]));
    let inputs = [noise(1, &[1000])];
    let (got, values) = (run(&split, &inputs), inputs[0].to_vec::<f32>().unwrap());
    assert_eq!(got, run(&whole, &inputs));
    let want = (1..=7u8).flat_map(|i| values.iter().map(move |x| x * (f32::from(i) + 0.5)));
    assert_eq!(got[0].to_vec::<f32>().unwrap(), Vec::from_iter(want));
    assert_refused(g.plan(&PlanOptions::for_gpu(3000)), &["4000 bytes", "limited to 3000"]);
}

#[test]
fn weights_are_shared_not_copied() {
    let (g, weights) = (Graph::new(), noise(1, &[64, 64]));
    let x = g.input("x", DType::F32, &[1, 64]).unwrap();
    g.output("y", &g.linear(&x, &g.constant(weights.clone()).unwrap(), None).unwrap()).unwrap();
    let loaded = g.plan(&PlanOptions::default()).unwrap().constants[0].load().unwrap();
    assert_eq!(loaded.bytes().as_ptr(), weights.bytes().as_ptr());
}

#[test]
fn a_deep_graph_with_many_live_tensors_needs_no_deep_stack() {
    let build = || {
        let g = Graph::new();
        let mut chain = vec![g.input("x", DType::F32, &[1]).unwrap()];
        for _ in 0..3000 {
            chain.push(g.apply(&chain[chain.len() - 1], |x| x + 1.0).unwrap());
        }
        g.output("y", &chain.into_iter().rev().reduce(|sum, x| g.add(&sum, &x).unwrap()).unwrap())
            .unwrap();
        g.plan(&options(|o| o.fuse = false)).unwrap()
    };
    let plan =
        std::thread::Builder::new().stack_size(128 << 10).spawn(build).unwrap().join().unwrap();
    assert!(4 * plan.arenas[0] <= 5 * plan.live_peak);
    assert_eq!(run(&plan, &[crate::floats(&[1], &[0.])])[0].to_f64_vec(), [3000.0 * 3001.0 / 2.0]);
}
