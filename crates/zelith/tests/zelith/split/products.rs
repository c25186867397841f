//! Single operations, in slabs.

use DType::{BF16, F16, F32, I8};
use zelith::graph::Window;
use zelith::{Array, DType, Device, Gemm, Result, SparseWeights, Tensor};
use zelith_rigs::{counter, set_faults};

use super::{HIERARCHY, split};
use crate::gemm::Problem;
use crate::support::{
    Trace, bridge, even_team, is_lost, matmul, product_error, random, relative_error, tensor,
    values,
};

#[test]
fn every_option_of_a_product_matches_the_reference() {
    let rigs = [bridge("pvc").env(HIERARCHY, "COMPOSITE"), bridge("acm-g10,tgllp,bmg")];
    for (first_seed, rig) in [0, 50].into_iter().zip(rigs) {
        rig.env("ZELITH_SELF_CHECK", "off").run(|| {
            let (device, slabs) = (even_team(), Trace::of_slabs());
            for (seed, dtype) in (first_seed..).zip([F32, F16, I8, BF16].repeat(4)) {
                let problem = Problem::draw(seed, dtype);
                let error = problem.error_on(&device);
                assert!(error <= if dtype == I8 { 0.0 } else { 1e-6 }, "{error} for {problem:?}");
            }
            assert!(slabs.take().len() >= 24);
        });
    }
}

#[test]
fn each_split_gives_its_rows_even_if_they_are_fewer_than_the_tiles() {
    bridge("pvc,bmg").env("ZELITH_SELF_CHECK", "off").run(|| {
        let (device, slabs) = (even_team(), Trace::of_slabs());
        for (how, size, want) in [
            ("even", 10, &["7..10", "4..7", "0..4"][..]),
            ("even", 2, &["1..2", "0..1"]),
            ("even", 1, &[]),
            ("rows:3", 10, &["6..10", "3..6", "0..3"]),
            ("rows:6", 10, &["6..10", "0..6"]),
            ("rows:10", 10, &[]),
        ] {
            assert!(product_error(&device.with_split(split(how)), F32, size).unwrap() < 1e-6);
            assert_eq!(slabs.take(), want, "{how} of {size}");
        }
        for (threshold, count) in [(2000, 3), (2001, 0)] {
            product_error(&device.with_split_threshold(threshold), F32, 10).unwrap();
            assert_eq!(slabs.take().len(), count);
        }
    });
}

/// The CPU's plain operations are checked in
/// `tensors::each_family_gives_the_same_values_on_both_devices` and
/// `gemm::sparse_weights_give_the_dense_product`, and the fused one here.
#[test]
fn operations_on_tensors_are_split_by_batch_or_by_rows() {
    type Operation = fn(&dyn Fn(&[usize]) -> Tensor) -> Result<Tensor>;
    let operations: [Operation; 6] = [
        |new| new(&[5, 8, 6]).matmul(&new(&[5, 6, 7])),
        |new| new(&[5, 2, 6, 6]).conv(&new(&[3, 2, 3, 3]), &[Window::new(1, 1); 2], 1),
        |new| {
            let (shape, mask) = ([5, 2, 8, 16], new(&[5, 1, 1, 8]));
            new(&shape).attention(&new(&shape), &new(&shape), Some(&mask), None)
        },
        // The epilogue reads by rows what the product reads whole, and counts rows.
        |new| {
            Tensor::compute([&new(&[5, 5]), &new(&[5, 5])], |g, [x, w]| {
                let y = g.add(&g.matmul(&g.flip(x, 0)?, w)?, w)?;
                g.map(F32, &[5, 5], |at| at.read(&y) * at.position(0).cast(F32))
            })
        },
        |new| new(&[5, 3]).cast(F16)?.matmul(&new(&[3, 3]).cast(F16)?),
        |new| {
            let (a, mut c) = (new(&[5, 4]), new(&[5, 1]));
            let column = Array::from_slice(&[4, 1], &[0.0f32, 2.0, 0.0, -3.0])?;
            Gemm::new(5, 1, 4).run(&a, &SparseWeights::compress(a.device(), &column)?, &mut c)?;
            Ok(c)
        },
    ];
    bridge("bmg,tgllp").env("ZELITH_SELF_CHECK", "off").run(|| {
        let (device, slabs) = (even_team(), Trace::of_slabs());
        for (number, operation) in operations.into_iter().enumerate() {
            let [got, want] = [&device, &Device::cpu()].map(|device| {
                let seed = std::cell::Cell::new(0);
                let data = |shape: &[usize]| random(seed.replace(seed.get() + 1), F32, shape);
                values(&operation(&|shape| tensor(device, &data(shape))).unwrap())
            });
            assert!(relative_error(&got, &want) < 1e-5, "operation {number}");
            assert_eq!(slabs.take(), ["3..5", "0..3"], "operation {number}");
            if number == 3 {
                let [x, w] = [0, 1].map(|seed| random(seed, F32, &[5, 5]).to_f64_vec());
                let sums = matmul(&Vec::from_iter(x.rchunks(5).flatten().copied()), &w, [5; 3]);
                let exact = Vec::from_iter((0..25).map(|at| (sums[at] + w[at]) * (at / 5) as f64));
                assert!(relative_error(&got, &exact) < 1e-5);
            }
        }
    });
}

#[test]
fn an_operand_is_sent_once_and_again_after_it_changes() {
    bridge("bmg,bmg").env("ZELITH_SELF_CHECK", "off").run(|| {
        let device = even_team();
        let matrix = |values: [f32; 4]| Tensor::from_slice(&device, &[2, 2], &values).unwrap();
        let (a, mut b, mut c) =
            (matrix([1., 2., 3., 4.]), matrix([1., 0., 0., 1.]), matrix([0.; 4]));
        let mut product = |b: &Tensor| {
            device.synchronize().unwrap();
            let before = counter("zeCommandListAppendMemoryCopy");
            Gemm::new(2, 2, 2).run(&a, b, &mut c).unwrap();
            (counter("zeCommandListAppendMemoryCopy") - before, values(&c))
        };
        let [first, second] = [(); 2].map(|()| product(&b));
        assert_eq!((first.0, &*second.1), (3 * second.0, &[1., 2., 3., 4.][..]));
        // One GPU overwrites B in place.
        let mut alone = b.to_device(&device.members()[0]).unwrap();
        drop(b);
        Gemm::new(2, 2, 2).run(&a, &a, &mut alone).unwrap();
        b = alone.to_device(&device).unwrap();
        assert_eq!(product(&b), (2 * second.0, vec![37., 54., 81., 118.]));
    });
}

#[test]
fn a_lost_card_leaves_the_result_as_it_was() {
    for fault in [
        "zeCommandListAppendMemoryCopy#1=lose:1",
        "zeCommandListAppendLaunchKernel#1=lose:1",
        // The slab may be ready by now, but has not been fetched.
        "zeCommandListAppendLaunchKernel#2=lose:1",
    ] {
        bridge("bmg,bmg").env("ZELITH_SELF_CHECK", "off").run(|| {
            let (device, old) = (even_team(), random(1, F32, &[5, 5]));
            let (a, mut c) = (tensor(&device, &random(0, F32, &[5, 5])), tensor(&device, &old));
            set_faults(fault);
            for gemm in [Gemm::new(5, 5, 5), Gemm::new(4, 4, 4).beta(1.0)] {
                let result = gemm.run(&a, &a, &mut c);
                assert!(is_lost(&result), "{fault}: {result:?}");
                assert_eq!(c.to_array().unwrap(), old);
            }
        });
    }
}
