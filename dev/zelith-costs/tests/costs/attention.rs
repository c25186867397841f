//! Attention does only the work that it must.

use zelith::graph::AttentionOptions;
use zelith::{Array, DType, Device, Graph, Options};
use zelith_costs::operations::{ALL, Operation};
use zelith_costs::{SAMPLE, launches_of};
use zelith_xe::cost::Cost;

use crate::on;

const HEAD_SIZE: usize = 64;

/// `limits` are the instructions of the main loop for each useful `dpas`, with heads of 128 and 64.
fn check_prefill(gpu: &str, limits: [f64; 2]) {
    on(gpu, Some(SAMPLE), |device| {
        let lanes = device.target().unwrap().matrix_subgroup_size();
        for operation in ALL {
            let Operation::Attention { heads, key_heads, queries: tokens @ 2.., head_size, .. } =
                operation
            else {
                continue;
            };
            let cost = &operation.launches(device).unwrap()[0];
            let useful = operation.useful_dpas(lanes).unwrap();
            let in_loop = cost.main_loop.unwrap().instructions as f64 / useful;
            println!("{gpu}, {operation}: {in_loop:.2}");
            assert!(in_loop <= limits[usize::from(head_size == 64)], "{operation}: {in_loop}");
            // Computing the scores twice would make it 1.5, and skipping no tile 2.
            assert!(cost.dpas as f64 <= 1.15 * useful, "{operation}: {cost:?}");
            assert!(2 * cost.occupancy.threads_per_core >= cost.occupancy.max_threads_per_core);
            assert!(cost.spill_size == 0 && cost.eu_fusion != Some(false), "{operation}: {cost:?}");
            let needed = 2 * (heads + key_heads) * tokens * head_size * DType::F16.size();
            let moved = (cost.global.read_bytes + cost.global.written_bytes) as usize;
            // Arc B has no local memory to stage through here: its sub-groups share the cache.
            assert!(gpu == "bmg" || moved <= 2 * needed, "{operation}: {moved} for {needed}");
        }
    });
}

#[test]
fn prefill_is_tight_on_bmg() {
    check_prefill("bmg", [6.0, 9.0]);
}

#[test]
fn prefill_is_tight_on_acm_g10() {
    check_prefill("acm-g10", [9.0, 12.0]);
}

/// The last `queries` tokens of `length`, in a cache of one key head.
#[derive(Clone, Copy)]
struct Cached {
    heads: usize,
    queries: usize,
    capacity: usize,
    length: usize,
    window: Option<usize>,
}

impl Cached {
    fn launches(self, device: &Device) -> Vec<Cost> {
        let tokens =
            |heads, tokens| Array::zeros(DType::F16, &[1, heads, tokens, HEAD_SIZE]).unwrap();
        let inputs = [
            ("q", tokens(self.heads, self.queries)),
            ("k", tokens(1, self.capacity)),
            ("v", tokens(1, self.capacity)),
            ("length", Array::from_vec(&[1], vec![self.length as i32]).unwrap()),
        ];
        let graph = Graph::new();
        let [q, k, v, length] =
            inputs.each_ref().map(|(name, it)| graph.input(name, it.dtype(), it.shape()).unwrap());
        let mut options = AttentionOptions::default();
        (options.causal, options.window, options.lengths) = (Some(0), self.window, Some(length));
        graph.output("y", &graph.attention(&q, &k, &v, &options).unwrap()).unwrap();
        let executable = device.compile(graph, &Options::default()).unwrap();
        launches_of(|| Ok(executable.run(&inputs)?)).unwrap()
    }
}

#[test]
fn a_prompt_skips_the_tiles_past_its_length_and_its_window() {
    for gpu in ["bmg", "acm-g10", "mtl"] {
        on(gpu, None, |device| {
            let full = Cached { heads: 1, queries: 32, capacity: 2048, length: 2048, window: None };
            let cases = [full, Cached { length: 128, ..full }, Cached { window: Some(96), ..full }];
            let [full, short, windowed] = cases.map(|case| case.launches(device).remove(0));
            // The last query sees every key and every value.
            let needed = 2 * 2048 * HEAD_SIZE * DType::F16.size();
            assert!(full.global.read_bytes as usize >= needed, "{full:?}");
            for cost in [short, windowed] {
                assert!(8 * cost.dpas <= full.dpas, "{cost:?}\n{full:?}");
                assert!(6 * cost.instructions <= full.instructions, "{cost:?}\n{full:?}");
            }
        });
    }
}

#[test]
fn decoding_reads_each_key_once_and_costs_by_the_length() {
    for gpu in ["bmg", "acm-g10", "mtl"] {
        on(gpu, None, |device| {
            let full = Cached { heads: 7, queries: 1, capacity: 4096, length: 4096, window: None };
            let short = Cached { length: 256, ..full };
            let cases = [
                full,
                short,
                Cached { capacity: 65_536, ..short },
                Cached { window: Some(256), ..full },
            ];
            let [full, short, roomy, windowed] = cases.map(|case| case.launches(device).remove(0));
            let needed = 2 * 4096 * HEAD_SIZE * DType::F16.size();
            assert!(full.global.read_bytes as f64 <= 1.1 * needed as f64, "{full:?}");
            assert_eq!(
                (roomy.instructions, roomy.global.read_bytes),
                (short.instructions, short.global.read_bytes)
            );
            for cost in [short, windowed] {
                assert!(3 * cost.instructions <= full.instructions, "{cost:?}\n{full:?}");
                assert!(8 * cost.global.read_bytes <= full.global.read_bytes, "{cost:?}\n{full:?}");
            }
        });
    }
}
