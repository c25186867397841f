//! The operations of groups that none of the library's own kernels uses.

use zelith_ir::{Kernel, Module, Target};
use zelith_rigs::{Rig, ocloc, spirv_val};
use zelith_runtime::{Arg, Commands, Context, Device, Grid};

const LANES: usize = 16;
const ITEMS: usize = 2 * LANES;

/// Writes three rows: each sub-group's least value, its running sums, and those sums reversed
/// across both sub-groups.
fn scans() -> Module {
    let k = Kernel::new("scans", &Target::named("bmg").unwrap(), [ITEMS, 1, 1], LANES);
    let (input, output, i) = (k.input::<i32>(), k.output::<i32>(), k.local_id(0));
    let (x, row) = (input.at(i).load(), |row: usize| output.at((row * ITEMS) as i32));
    row(0).at(i).store(k.subgroup_min(x));
    row(1).at(k.subgroup_id() * LANES as i32).block_write(k.subgroup_running_sum(x));
    k.global_barrier();
    row(2).at(i).store(row(1).at(k.constant(ITEMS as i32 - 1) - i).load());
    k.finish().unwrap()
}

/// Keeps in four words the least and the greatest of a row: as signed numbers, then as unsigned ones.
fn extremes() -> Module {
    let k = Kernel::new("extremes", &Target::named("bmg").unwrap(), [ITEMS, 1, 1], LANES);
    let (input, output) = (k.input::<i32>(), k.output::<i32>());
    let x = input.at(k.local_id(0)).load();
    let _ = output.atomic_min(x);
    let _ = output.at(1).atomic_max(x);
    let _ = output.at(2).cast::<u32>().atomic_min(x.bitcast::<u32>());
    let _ = output.at(3).cast::<u32>().atomic_max(x.bitcast::<u32>());
    k.finish().unwrap()
}

/// Runs one work-group, which reads one row and writes within `output`.
fn assert_gives(module: &Module, input: &[i32], output: &[i32], want: &[i32]) {
    Rig::interpreted("bmg").run(|| {
        let context = Context::new(&Device::preferred().unwrap()).unwrap();
        let kernel = context.module(module.spirv()).unwrap().kernel(module.name()).unwrap();
        let stream = context.stream().unwrap();
        let [input, output] = [input, output].map(|x| stream.to_device(x).unwrap());
        let args = [Arg::read(&input), Arg::write(&output)];
        // SAFETY: both kernels of this file stay within their arguments.
        unsafe { stream.launch(&kernel, Grid::linear(ITEMS as u32, ITEMS as u32), &args) }.unwrap();
        assert_eq!(stream.to_vec(&output).unwrap(), want);
    });
    spirv_val(module.spirv());
    ocloc(module.spirv(), "bmg", module.build_flags());
}

#[test]
fn minima_running_sums_and_block_writes_are_seen_after_a_global_barrier() {
    let input: Vec<i32> = (0..ITEMS as i32).map(|i| (i * 37 + 11) % 41 - 20).collect();
    let first = |i: usize| i - i % LANES;
    let least = (0..ITEMS).map(|i| *input[first(i)..][..LANES].iter().min().unwrap());
    let sums = (0..ITEMS).map(|i| input[first(i)..=i].iter().sum::<i32>());
    let want: Vec<i32> = least.chain(sums.clone()).chain(sums.rev()).collect();
    assert_gives(&scans(), &input, &[0; 3 * ITEMS], &want);
}

#[test]
fn atomic_minima_and_maxima_heed_the_sign() {
    // The odd numbers from -31 to 31, out of order. Without its sign, -1 is the greatest.
    let input: Vec<i32> = (0..32).map(|i| (i * 13 + 5) % 32 * 2 - 31).collect();
    assert_gives(&extremes(), &input, &[7; 4], &[-31, 31, 1, -1]);
}
