//! Tensors that move between devices, and the collectives of one process.

use zelith::collectives::{Combine, all_gather, all_reduce, broadcast};
use zelith::runtime::{self, Context, ContextOptions};
use zelith::{Array, DType, Device, Tensor};
use zelith_rigs::{Rig, combined, counter, set_faults, side_by_side};

use crate::support::*;

fn gpus() -> Vec<Device> {
    (0..runtime::devices().unwrap().len()).map(|index| Device::gpu(index).unwrap()).collect()
}

fn peers() -> Vec<Device> {
    let contexts = Context::peers(&runtime::devices().unwrap(), ContextOptions::default()).unwrap();
    contexts.iter().map(|context| Device::from_context(context).unwrap()).collect()
}

fn scatter(devices: &[Device], dtype: DType, shape: impl Fn(usize) -> Vec<usize>) -> Vec<Tensor> {
    let part = |(index, device)| tensor(device, &random(index as u64, dtype, &shape(index)));
    devices.iter().enumerate().map(part).collect()
}

#[track_caller]
fn assert_everywhere(results: &[Tensor], devices: &[Device], want: &Array) {
    assert!(results.iter().map(Tensor::device).eq(devices));
    for got in results.iter().map(|result| result.to_array().unwrap()) {
        assert_eq!((got.dtype(), got.shape()), (want.dtype(), want.shape()));
        assert!(got.bytes() == want.bytes(), "a result of {:?} is wrong", got.shape());
    }
}

#[track_caller]
fn check_all_reduce(devices: &[Device], combine: Combine, dtype: DType, shape: &[usize]) {
    let parts = scatter(devices, dtype, |_| shape.to_vec());
    let results = all_reduce(&parts, combine).unwrap();
    let exact = combined(parts.iter().map(values), combine);
    // Rounding once leaves a 16-bit result where the exact one rounds to.
    let want = Array::from_vec(shape, exact).unwrap().cast(dtype).unwrap().to_f64_vec();
    assert!(relative_error(&values(&results[0]), &want) < 1e-6, "{combine:?} of {dtype}");
    assert_everywhere(&results, devices, &results[0].to_array().unwrap());
}

#[track_caller]
fn check_all_gather(devices: &[Device], dtype: DType, outer: usize, inner: usize) {
    let parts = scatter(devices, dtype, |index| vec![outer, [3, 0, 1, 2, 5][index], inner]);
    let arrays: Vec<_> = parts.iter().map(|part| part.to_array().unwrap()).collect();
    let bytes = side_by_side(arrays.iter().map(Array::bytes), outer);
    let shape = [outer, parts.iter().map(|part| part.shape()[1]).sum(), inner];
    let want = Array::from_bytes(dtype, &shape, bytes).unwrap();
    assert_everywhere(&all_gather(&parts, -2).unwrap(), devices, &want);
}

fn check_collectives(devices: &[Device]) {
    for (combine, dtype, shape) in [
        (Combine::Sum, DType::F32, &[3, 67][..]),
        (Combine::Sum, DType::F16, &[101]),
        (Combine::Sum, DType::BF16, &[]),
        (Combine::Sum, DType::F32, &[0, 4]),
        (Combine::Product, DType::I64, &[5]),
        (Combine::Max, DType::I8, &[7]),
        (Combine::Min, DType::F32, &[2, 1]),
        // Three slabs, which do not come out even.
        (Combine::Sum, DType::I64, &[100_003]),
    ] {
        check_all_reduce(devices, combine, dtype, shape);
    }
    check_all_gather(devices, DType::U8, 1, 100_003);
    check_all_gather(devices, DType::F16, 3, 5);
    let array = random(9, DType::U8, &[300_001]);
    let twice = [devices, devices].concat();
    let copies = broadcast(&tensor(&devices[devices.len() / 2], &array), &twice).unwrap();
    assert_everywhere(&copies, &twice, &array);
}

#[test]
fn collectives_are_right_among_unlike_devices_whose_peer_access_is_broken() {
    bridge("bmg,bmg,acm-g10,tgllp").env(FAULTS, "peer=lost").run(|| {
        let mut devices = gpus();
        devices.insert(1, Device::cpu());
        check_collectives(&devices);
        check_collectives(&devices[..1]);
        assert!(devices.iter().all(|device| device.host_ops().is_empty()));
        assert_eq!(counter("peer_accesses") + counter("peer_resident_bytes"), 0);
    });
    check_collectives(&[Device::cpu(), Device::cpu()]);
}

#[test]
fn collectives_are_right_among_peers_and_a_failed_probe_is_reported() {
    let rig = |fault| bridge("bmg,bmg").env(FAULTS, fault);
    rig("peer=first").run(|| {
        let (warnings, devices) = (Trace::of_warnings(), peers());
        let probes = counter("peer_accesses");
        check_collectives(&devices);
        assert!(counter("peer_accesses") > probes);
        assert_eq!(warnings.take(), [""; 0]);
    });
    rig("peer=large").run(|| {
        let (warnings, devices) = (Trace::of_warnings(), peers());
        let warnings = warnings.take();
        assert_eq!(warnings.len(), 2, "one for each direction: {warnings:?}");
        for word in ["0000:03:00.0", "0000:04:00.0", "through the host", "16.0 MiB", "corrupted"] {
            assert!(warnings.iter().all(|warning| warning.contains(word)), "{warnings:?}");
        }
        check_all_gather(&devices, DType::U8, 1, 400_000);
    });
}

#[test]
fn a_tensor_moves_between_gpus_with_its_pending_errors() {
    bridge("bmg,tgllp").run(|| {
        let (devices, array) = (gpus(), random(1, DType::U8, &[3, 1001]));
        let there = tensor(&devices[1], &array).to_device(&devices[0]).unwrap();
        let back = there.to_device(&devices[1]).unwrap();
        assert_everywhere(&[there.clone(), back], &devices, &array);
        let stray = Tensor::from_slice(&devices[0], &[1], &[3i64]).unwrap();
        assert_refused(there.gather(&stray, 0).unwrap().to_device(&devices[1]), &["out of range"]);
    });
}

#[test]
fn parts_that_do_not_fit_are_refused() {
    let part = |dtype, shape: &[usize]| Tensor::zeros(&Device::cpu(), dtype, shape).unwrap();
    let wide = || part(DType::F32, &[2, 3]);
    assert_refused(all_reduce(&[], Combine::Sum), &["at least one"]);
    assert_refused(all_gather(&[], 0), &["at least one"]);
    for odd in [part(DType::F16, &[2, 3]), part(DType::F32, &[3, 2]), part(DType::F32, &[6])] {
        let parts = [wide(), wide(), odd];
        assert_refused(all_reduce(&parts, Combine::Sum), &["[2, 3]", "part 2"]);
        assert_refused(all_gather(&parts, 0), &["apart from axis 0", "part 2"]);
    }
    for axis in [2, -3, isize::MIN] {
        assert_refused(all_gather(&[wide()], axis), &["2 axes"]);
    }
}

#[test]
fn losing_a_device_fails_a_collective() {
    for lost in 0..2 {
        bridge("bmg,bmg").run(|| {
            let parts = scatter(&gpus(), DType::I32, |_| vec![150_000]);
            set_faults(&format!("zeCommandListAppendMemoryCopy#2=lose:{lost}"));
            assert_refused(all_reduce(&parts, Combine::Sum), &["lost"]);
        });
    }
}

#[test]
fn intels_driver_accepts_collectives_on_two_cards() {
    let rig = Rig::simulated("bmg").env("CreateMultipleRootDevices", "2");
    rig.env("ForceZeDeviceCanAccessPerReturnValue", "1").run(|| {
        let parts = scatter(&gpus(), DType::F32, |_| vec![2, 70_000]);
        let sums = all_reduce(&parts, Combine::Sum).unwrap();
        for whole in all_gather(&sums, 0).unwrap() {
            assert_eq!(whole.to_array().unwrap().shape(), [4, 70_000]);
        }
        // It takes the probe's allocations and its direct copy too, and then moves no data.
        let warnings = Trace::of_warnings();
        peers();
        let warnings = warnings.take();
        assert_eq!(
            warnings.iter().filter(|text| text.contains("corrupted")).count(),
            2,
            "{warnings:?}"
        );
    });
}
