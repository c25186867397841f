//! Sub-groups of every size.

use super::{compile, on_engine_and};
use zelith_runtime::Grid;

/// An expression of `x`, `lane` and `in`, and its value from the sub-group's values and the lane.
type Case = (&'static str, fn(&[i32], usize) -> i32);

/// These hold in a last sub-group that is short, too.
const COLLECTIVES: &[Case] = &[
    ("sub_group_reduce_add(x)", |all, _| all.iter().sum()),
    ("sub_group_reduce_max((float)x)", |all, _| *all.iter().max().unwrap()),
    ("sub_group_reduce_min((uint)x)", |all, _| all.iter().map(|&x| x as u32).min().unwrap() as i32),
    ("sub_group_reduce_add((long)x << 31) >> 31", |all, _| all.iter().sum()),
    ("sub_group_scan_inclusive_add((double)x)", |all, lane| all[..=lane].iter().sum()),
    ("sub_group_scan_exclusive_add(x)", |all, lane| all[..lane].iter().sum()),
    ("sub_group_scan_exclusive_max(x)", |all, lane| {
        all[..lane].iter().copied().max().unwrap_or(i32::MIN)
    }),
    ("sub_group_broadcast((half)x, 3)", |all, _| all[3]),
    ("sub_group_any(x > 90) != 0", |all, _| all.iter().any(|&x| x > 90).into()),
    ("sub_group_all(x < 90) != 0", |all, _| all.iter().all(|&x| x < 90).into()),
    ("get_sub_group_size()", |all, _| all.len() as i32),
];

const EXCHANGES: &[Case] = &[
    ("intel_sub_group_shuffle((int2)(0, x), (lane * 3) % SIZE).y", |all, lane| {
        all[lane * 3 % all.len()]
    }),
    ("intel_sub_group_shuffle_xor(x, 5)", |all, lane| all[lane ^ 5]),
    ("intel_sub_group_shuffle_down(x, -x, 3)", |all, lane| {
        all.get(lane + 3).copied().unwrap_or_else(|| -all[lane + 3 - all.len()])
    }),
    ("intel_sub_group_shuffle_up(-x, x, 3)", |all, lane| {
        if lane >= 3 { all[lane - 3] } else { -all[lane + all.len() - 3] }
    }),
    ("intel_sub_group_block_read((global uint *)in)", |all, lane| all[lane]),
    ("intel_sub_group_block_read_us2((global ushort *)in).y", |all, lane| {
        bytemuck::cast_slice::<_, u16>(all)[all.len() + lane].into()
    }),
    ("intel_sub_group_block_read_uc4((global uchar *)in).w", |all, lane| {
        bytemuck::cast_slice::<_, u8>(all)[3 * all.len() + lane].into()
    }),
    // Neighbours in a warp take different paths.
    ("get_sub_group_id() % 2 ? sub_group_reduce_add(x) : -sub_group_reduce_add(-x)", |all, _| {
        all.iter().sum()
    }),
];

fn kernel(name: &str, attribute: &str, cases: &[Case]) -> String {
    let statements =
        cases.iter().map(|(text, _)| format!("*out = {text}; out += get_global_size(0);\n"));
    format!(
        "{attribute} __attribute__((intel_reqd_sub_group_size(SIZE))) kernel void {name}(global int *in, global int *out) {{
            uint lane = get_sub_group_local_id();
            in += get_sub_group_id() * SIZE; out += get_global_id(0);
            int x = in[lane]; {} }}\n",
        statements.collect::<String>()
    )
}

#[test]
fn sub_groups_exchange_among_their_own_lanes() {
    let all = [COLLECTIVES, EXCHANGES].concat();
    let source = kernel("full", "__attribute__((reqd_work_group_size(96, 1, 1)))", &all)
        + &kernel("ragged", "", COLLECTIVES);
    for size in [8, 16, 32] {
        // Meteor Lake has no block reads in sub-groups of 32.
        let gpu = if size == 32 { "bmg" } else { "mtl" };
        on_engine_and(&[gpu], &compile(&source.replace("SIZE", &size.to_string())), |bench| {
            let mut random = fastrand::Rng::with_seed(3);
            for (name, items, cases) in [("full", 96, &all[..]), ("ragged", 69, COLLECTIVES)] {
                let values: Vec<i32> = (0..items).map(|_| random.i32(-100..100)).collect();
                let grid = Grid::linear(items as u32, items as u32);
                let results: Vec<i32> = bench.run(name, grid, &[&values], items * cases.len(), &[]);
                for ((text, reference), got) in cases.iter().zip(results.chunks(items)) {
                    let want = values
                        .chunks(size)
                        .flat_map(|all| (0..all.len()).map(|lane| reference(all, lane)));
                    assert_eq!(
                        got,
                        want.collect::<Vec<_>>(),
                        "{text} in {name} sub-groups of {size}"
                    );
                }
            }
        });
    }
}
