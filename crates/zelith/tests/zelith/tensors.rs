//! Operations on tensors: values worked out by hand, on the CPU and on a GPU.

use zelith::DType::{F16, F32, I8, I32};
use zelith::graph::{Combine, Interpolation, PadMode, UnaryOp, Window};
use zelith::ir::{Access, Kernel};
use zelith::runtime::{Commands, Grid};
use zelith::{Device, Graph, Result, Tensor};

use crate::support::{
    assert_refused, bridge, counting_calls, gpu, on_cpu_and, relative_error, values,
};

fn floats(device: &Device, shape: &[usize], values: &[f32]) -> Tensor {
    Tensor::from_slice(device, shape, values).unwrap()
}

#[track_caller]
fn assert_is(got: Result<Tensor>, shape: &[usize], want: &[f64]) {
    let got = got.unwrap();
    assert_eq!(got.shape(), shape);
    assert!(relative_error(&values(&got), want) < 1e-5, "{:?} for {want:?}", values(&got));
}

#[test]
fn each_family_gives_the_same_values_on_both_devices() {
    on_cpu_and(&["bmg"], |device| {
        let x = floats(device, &[2, 3], &[1.0, -2.0, 3.0, 4.0, 0.0, -6.0]);
        let row = floats(device, &[3], &[1.0, 2.0, 4.0]);
        let picks = Tensor::from_slice(device, &[2], &[2i64, -3]).unwrap();

        assert_is(x.relu(), &[2, 3], &[1.0, 0.0, 3.0, 4.0, 0.0, 0.0]);
        assert_is(x.div(&row), &[2, 3], &[1.0, -1.0, 0.75, 4.0, 0.0, -1.5]);
        assert_is(x.unary(UnaryOp::Sign), &[2, 3], &[1.0, -1.0, 1.0, 1.0, 0.0, -1.0]);
        assert_is(x.less(&row).unwrap().select(&row, &x), &[2, 3], &[1.0, 2.0, 4.0, 4.0, 2.0, 4.0]);
        assert_is(row.cast(F16).unwrap().scale(1.5).unwrap().cast(I32), &[3], &[1.0, 3.0, 6.0]);
        assert_is(x.sum(&[0]), &[1, 3], &[5.0, -2.0, -3.0]);
        assert_is(x.sum(&[-1]), &[2, 1], &[2.0, -2.0]);
        assert_is(x.arg_max(1), &[2, 1], &[2.0, 0.0]);
        assert_is(row.scan(Combine::Sum, 0, true), &[3], &[0.0, 1.0, 3.0]);
        assert_is(x.top_k(1, 2, true).map(|(_, places)| places), &[2, 2], &[2.0, 0.0, 0.0, 1.0]);
        assert_is(row.log().unwrap().softmax(0), &[3], &[1.0 / 7.0, 2.0 / 7.0, 4.0 / 7.0]);
        assert_is(row.rms_norm(&[0], 0.0), &[3], &[1.0, 2.0, 4.0].map(|x| x / 7f64.sqrt()));
        assert_is(x.linear(&x, None), &[2, 2], &[14.0, -14.0, -14.0, 52.0]);
        assert_is(x.transpose(0, 1), &[3, 2], &[1.0, 4.0, -2.0, 0.0, 3.0, -6.0]);
        assert_is(x.slice(1, 1..2), &[2, 1], &[-2.0, 0.0]);
        assert_is(x.gather(&picks, 1), &[2, 2], &[3.0, 1.0, -6.0, 4.0]);
        assert_is(row.pad(&[(1, 1)], PadMode::Reflect), &[5], &[2.0, 1.0, 2.0, 4.0, 2.0]);
        assert_is(row.resize(&[6], Interpolation::Nearest), &[6], &[1.0, 1.0, 2.0, 2.0, 4.0, 4.0]);
        let parts = row.split(0, &[2, 1]).unwrap();
        assert_is(Tensor::concat(&[&parts[1], &parts[0]], 0), &[3], &[4.0, 1.0, 2.0]);
        assert_is(row.scatter(&picks, &parts[0], 0, Some(Combine::Sum)), &[3], &[3.0, 2.0, 5.0]);

        let (signal, window) = (x.reshape(&[1, 1, 6]).unwrap(), [Window::new(3, 0)]);
        assert_is(
            signal.conv(&row.reshape(&[1, 1, 3]).unwrap(), &window, 1),
            &[1, 1, 2],
            &[9.0, -20.0],
        );
        assert_is(signal.max_pool(&[3], &window), &[1, 1, 2], &[3.0, 4.0]);
        let (blank, rows) =
            (Tensor::zeros(device, F32, &[1, 1, 2, 3]).unwrap(), x.reshape(&[1, 1, 2, 3]).unwrap());
        assert_is(
            blank.attention(&rows, &rows, None, Some(0)),
            &[1, 1, 2, 3],
            &[1.0, -2.0, 3.0, 2.5, -1.0, -1.5],
        );
        let (step, zero) = (floats(device, &[], &[0.025]), Tensor::zeros(device, I8, &[]).unwrap());
        assert_is(row.quantize(&step, &zero), &[3], &[40.0, 80.0, 127.0]);
        assert_is(
            Tensor::compute([&x, &row], |g, [x, row]| g.sum(&g.mul(x, row)?, &[1])),
            &[2, 1],
            &[9.0, -20.0],
        );
        assert_eq!(device.host_ops(), [""; 0]);
    });
}

#[test]
fn a_chain_of_operations_does_not_wait_copy_or_grow() {
    counting_calls("bmg", |count| {
        let device = gpu();
        let stats = || device.stream().unwrap().context().memory_stats();
        let step = |x: Tensor| x.exp().unwrap().add(&x).unwrap();
        let mut x = step(step(Tensor::zeros(&device, F32, &[1000]).unwrap()));
        let (before, compiled) = (stats(), zelith::runtime::modules_compiled());
        for _ in 0..200 {
            x = step(x);
        }
        assert_eq!(
            (stats().driver_allocations, stats().host_bytes),
            (before.driver_allocations, 0)
        );
        assert_eq!(zelith::runtime::modules_compiled(), compiled);
        assert_eq!(["LaunchKernel", "Synchronize", "MemoryCopy"].map(count), [404, 0, 0]);
    });
}

#[test]
fn an_index_out_of_range_spoils_only_what_follows_from_it() {
    on_cpu_and(&["bmg"], |device| {
        let table = floats(device, &[3], &[1.0, 2.0, 3.0]);
        let doubled =
            |index: i64| table.gather(&Tensor::from_slice(device, &[1], &[index])?, 0)?.scale(2.0);
        let (bad, good) = (doubled(3), doubled(2));
        assert_is(good, &[1], &[6.0]);
        assert_refused(
            bad.and_then(|bad| bad.neg()?.to_array()),
            &["out of range", "gather", "3 entries"],
        );
        device.synchronize().unwrap();
    });
}

#[test]
fn an_index_out_of_range_is_not_lost_in_a_users_own_kernel() {
    bridge("bmg").run(|| {
        let device = gpu();
        let table = floats(&device, &[3], &[1.0, 2.0, 3.0]);
        let pick = |index: i64| {
            table.gather(&Tensor::from_slice(&device, &[1], &[index]).unwrap(), 0).unwrap()
        };
        assert_refused(pick(3).as_arg().map(drop), &["out of range"]);
        assert_refused(pick(3).as_arg_mut().map(drop), &["out of range"]);
        assert!(pick(2).as_arg().is_ok() && pick(2).as_arg_mut().is_ok());
    });
}

#[test]
fn a_tensor_is_padded_with_a_constant() {
    on_cpu_and(&["bmg"], |device| {
        let (row, g) = (floats(device, &[2], &[1.0, 2.0]), Graph::new());
        for fill in [7.5, -3.0] {
            let (scalar, want) = (g.full(F32, &[], fill).unwrap(), [fill, 1.0, 2.0, fill, fill]);
            assert_is(row.pad(&[(1, 2)], PadMode::Constant(&scalar)), &[5], &want);
            assert_is(row.pad(&[(1, 2)], PadMode::Number(fill)), &[5], &want);
        }
        let unknown = g.input("fill", F32, &[]).unwrap();
        assert_refused(row.pad(&[(1, 0)], PadMode::Constant(&unknown)), &["PadMode::Number"]);
    });
}

#[test]
fn misfits_are_refused() {
    bridge("bmg").run(|| {
        let x = floats(&gpu(), &[2], &[1.0, 2.0]);
        let on_cpu = x.to_device(&Device::cpu()).unwrap();
        assert_eq!(values(&on_cpu), [1.0, 2.0]);
        assert_refused(x.add(&on_cpu), &["on cpu", "to_device"]);
        assert_refused(x.add(&x.to_device(&gpu()).unwrap()), &["another device"]);
        assert_refused(x.add(&floats(x.device(), &[3], &[0.0; 3])), &["broadcast"]);
        assert_refused(x.reshape(&[3]), &["cannot reshape [2] to [3]"]);
        assert_refused(x.to_vec::<i32>(), &["f32", "i32"]);
        assert_refused(Tensor::zeros(x.device(), F32, &[usize::MAX, 2]), &["at most"]);
        assert_refused(Tensor::concat(&[], 0), &["at least one"]);
        assert_refused(on_cpu.as_arg().map(drop), &["on the CPU"]);
    });
}

#[test]
fn a_users_own_kernel_joins_the_stream() {
    bridge("bmg").run(|| {
        let device = gpu();
        let k = Kernel::new("square", device.target().unwrap(), [16, 1, 1], 16);
        let place =
            k.buffer(zelith::ir::Element::F32, Access::Write).cast::<f32>().at(k.global_id(0));
        place.store(place.load() * place.load());
        let (module, stream) = (k.finish().unwrap(), device.stream().unwrap());
        let kernel = stream.context().module(module.spirv()).unwrap().kernel("square").unwrap();

        let threes = floats(&device, &[16], &[-3.0; 16]).neg().unwrap();
        let mut squares = threes.clone();
        // SAFETY: each of the 16 work-items touches its own of the 16 elements.
        unsafe { stream.launch(&kernel, Grid::linear(16, 16), &[squares.as_arg_mut().unwrap()]) }
            .unwrap();
        assert_is(squares.add(&threes), &[16], &[12.0; 16]);
    });
}
