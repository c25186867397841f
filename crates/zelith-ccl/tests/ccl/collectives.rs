//! Results, against sums and joins that each rank works out alone from every rank's seed.

#[path = "../../examples/sharded_gemm.rs"]
mod sharded_gemm;

use zelith::{Array, DType, Device, Tensor, runtime::Commands};
use zelith_ccl::{Combine, Communicator};
use zelith_rigs::{combined, side_by_side};

use crate::ranks::*;

/// Small whole numbers, whose sums and products are exact in any order.
fn values_of(rank: usize, dtype: DType, shape: &[usize]) -> Array {
    let mut random = fastrand::Rng::with_seed(rank as u64);
    let least = if dtype.is_float() || dtype.is_signed_integer() { -3 } else { 0 };
    let period: Vec<i8> = (0..1009).map(|_| random.i8(least..=3)).collect();
    let len: usize = shape.iter().product();
    let values = &period.repeat(len.div_ceil(period.len()))[..len];
    Array::from_slice(shape, values).unwrap().cast(dtype).unwrap()
}

#[track_caller]
fn assert_holds(tensor: &Tensor, device: &Device, want: &Array) {
    assert_eq!(
        (tensor.device(), tensor.dtype(), tensor.shape()),
        (device, want.dtype(), want.shape())
    );
    assert!(tensor.to_array().unwrap().bytes() == want.bytes(), "{tensor:?} is wrong");
}

fn check_all_reduce(world: &mut Communicator, device: &Device) {
    use DType::*;
    let of = |rank, dtype| values_of(rank, dtype, &[3, 37]);
    for dtype in [Bool, I8, I16, I32, I64, U8, U16, U32, U64, F16, BF16, F32, F64] {
        let own = Tensor::from_array(device, &of(world.rank(), dtype)).unwrap();
        for combine in [Combine::Sum, Combine::Product, Combine::Max, Combine::Min] {
            let all = (0..world.ranks()).map(|rank| of(rank, dtype).to_f64_vec());
            let want = Array::from_vec(&[3, 37], combined(all, combine)).unwrap();
            let got = world.all_reduce(&own, combine).unwrap();
            assert_holds(&got, device, &want.cast(dtype).unwrap());
        }
    }
    // Each step from 256 would round back to it.
    let own = Array::from_slice(&[], &[if world.rank() == 0 { 256.0 } else { 0.75f32 }]).unwrap();
    let own = Tensor::from_array(device, &own.cast(BF16).unwrap()).unwrap();
    let sum = world.all_reduce(&own, Combine::Sum).unwrap().to_array().unwrap();
    assert_eq!(sum.to_f64_vec(), [if world.ranks() == 4 { 258.0 } else { 256.0 }]);
    let empty = Tensor::zeros(device, F32, &[0, 2]).unwrap();
    assert_eq!(world.all_reduce(&empty, Combine::Sum).unwrap().shape(), [0, 2]);
}

fn check_all_gather(world: &mut Communicator, device: &Device, rows: usize, inner: usize) {
    let of = |rank: usize| values_of(rank, DType::I16, &[rows, [3, 2, 0, 1][rank], inner]);
    let parts: Vec<_> = (0..world.ranks()).map(of).collect();
    let bytes = side_by_side(parts.iter().map(Array::bytes), rows);
    let shape = [rows, parts.iter().map(|part| part.shape()[1]).sum(), inner];
    let own = Tensor::from_array(device, &parts[world.rank()]).unwrap();
    let whole = world.all_gather(&own, -2).unwrap();
    assert_holds(&whole, device, &Array::from_bytes(DType::I16, &shape, bytes).unwrap());
}

fn check_broadcast(world: &mut Communicator, device: &Device, len: usize) {
    for root in [0, world.ranks() - 1] {
        let of = |rank| values_of(rank, DType::I8, &[len]);
        let mut own = Tensor::from_array(device, &of(world.rank())).unwrap();
        world.broadcast(&mut own, root).unwrap();
        assert_holds(&own, device, &of(root));
    }
}

fn check_buffers(world: &mut Communicator, device: &Device) {
    let (stream, rank, ranks) = (device.stream().unwrap(), world.rank(), world.ranks());
    let (own, all) = (stream.alloc::<u32>(5).unwrap(), stream.alloc(3 * ranks).unwrap());
    stream.fill(&own, 1 << rank).unwrap();
    let middle = own.slice(1..4).unwrap();
    world.all_gather_buffer(stream, &all, &middle).unwrap();
    let want: Vec<u32> = (0..ranks).flat_map(|rank| [1 << rank; 3]).collect();
    assert_eq!(stream.to_vec(&all).unwrap(), want);
    world.all_reduce_buffer(stream, &middle, Combine::Sum).unwrap();
    world.broadcast_buffer(stream, &own.slice(4..).unwrap(), ranks - 1).unwrap();
    let sum = (1 << ranks) - 1;
    assert_eq!(stream.to_vec(&own).unwrap(), [1 << rank, sum, sum, sum, 1 << (ranks - 1)]);
}

fn check_everything() {
    let (world, device) = (&mut world(), &Device::gpu(0).unwrap());
    assert_eq!(world.local_rank(), Some(world.rank()));
    check_all_reduce(world, device);
    check_all_gather(world, device, 1, 7);
    check_all_gather(world, &Device::cpu(), 5, 3);
    check_broadcast(world, device, 11);
    check_buffers(world, device);
    if world.ranks() == 2 {
        // Each of these takes more than one call of oneCCL.
        check_all_gather(world, device, 3, 500_009);
        check_broadcast(world, device, (16 << 20) + 1);
        let of = |rank| values_of(rank, DType::I64, &[(2 << 20) + 1]);
        let own = Tensor::from_array(device, &of(world.rank())).unwrap();
        let sums = of(0).to_i64_vec().into_iter().zip(of(1).to_i64_vec()).map(|(a, b)| a + b);
        let want = Array::from_vec(own.shape(), sums.collect()).unwrap();
        assert_holds(&world.all_reduce(&own, Combine::Sum).unwrap(), device, &want);
    }
}

#[test]
fn ranks_from_variables_get_the_right_results() {
    each_rank(check_everything);
    for ranks in [1, 2, 4] {
        from_variables(ranks).iter().for_each(|rank| rank.assert_finished(1));
    }
}

#[test]
fn ranks_from_mpirun_get_the_right_results() {
    each_rank(|| {
        check_everything();
        assert_refused(Communicator::from_env(PATIENCE), &["MPI has ended"]);
    });
    for ranks in [2, 4] {
        from_mpirun(ranks, &[]).assert_finished(ranks);
    }
}

#[test]
fn the_example_multiplies_on_three_ranks() {
    each_rank(|| sharded_gemm::main().unwrap());
    let ended = from_mpirun(3, &[]);
    ended.assert_finished(3);
    assert_eq!(ended.1.matches("of 3, on Intel(R) Arc(TM) B580").count(), 6, "{}", ended.1);
}
