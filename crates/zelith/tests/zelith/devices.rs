//! Choosing a device.

use zelith::{Device, DeviceChoice};
use zelith_rigs::Rig;

use crate::support::{OPTIONS, assert_refused, gpu};

#[test]
fn the_command_lines_words_round_trip() {
    for word in ["auto", "cpu", "gpu", "gpu:0", "gpu:12", "gpu:all"] {
        assert_eq!(word.parse::<DeviceChoice>().unwrap().to_string(), word);
    }
    for word in ["", "cuda", "gpu:", "gpu:-1", "gpu:99999999999999999999"] {
        assert_refused(word.parse::<DeviceChoice>(), &["not a device", "gpu:N"]);
    }
}

#[test]
fn without_a_gpu_auto_says_why_and_asking_for_one_fails() {
    Rig::bridge("none").run(|| {
        let device = Device::auto();
        assert_eq!((device.name(), device.is_gpu()), ("cpu", false));
        assert!(device.reason().starts_with("no usable GPU: "), "{}", device.reason());
        for choice in [DeviceChoice::Gpu, DeviceChoice::GpuIndex(0), DeviceChoice::AllGpus] {
            assert_refused(Device::open(choice), &["no usable GPU"]);
        }
    });
}

#[test]
fn auto_prefers_the_discrete_gpu() {
    Rig::bridge("tgllp,bmg").run(|| {
        let device = Device::auto();
        assert_eq!(device.target().unwrap().name, "bmg");
        assert_eq!(device.reason(), "it is the first discrete one of 2 GPUs");
        assert!(Device::gpu(1).unwrap().target().unwrap().integrated);
        assert_refused(Device::gpu(2), &["no gpu:2", "gpu:0 (", "gpu:1 ("]);
    });
}

#[test]
fn the_target_has_the_cache_and_bandwidth_of_the_device_or_else_its_design() {
    // An Arc B580 reports 456 GB/s at 2,850 MHz. An Iris Xe reports no bandwidth.
    for (name, kib, bytes_per_clock) in [("bmg", 18 << 10, 160), ("tgllp", 3840, 52)] {
        Rig::bridge(name).run(|| {
            let (device, info) = (gpu(), zelith_runtime::Device::preferred().unwrap());
            let (target, info) = (device.target().unwrap(), info.info());
            assert_eq!(info.memory_gigabytes_per_second, if name == "bmg" { 456 } else { 0 });
            assert_eq!((info.cache_bytes as usize, target.cache_bytes), (kib << 10, kib << 10));
            assert_eq!(target.memory_bytes_per_clock, bytes_per_clock);
        });
    }
}

#[test]
fn the_target_has_the_limits_that_the_device_reports() {
    Rig::bridge("acm-g10").env(OPTIONS, "max-group-size=256").run(|| {
        let device = gpu();
        let target = device.target().unwrap();
        assert_eq!((target.name, target.max_work_group), ("acm-g10", 256));
        assert_eq!((target.cores, target.local_memory, target.fp64), (32, 64 << 10, false));
    });
    for name in ["tgllp", "acm-g10", "bmg"] {
        Rig::simulated(name).run(|| assert_eq!(gpu().target().unwrap().name, name));
    }
}
