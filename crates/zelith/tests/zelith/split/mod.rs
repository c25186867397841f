//! Several tiles and cards as one device.

mod models;
mod products;
mod throttling;

use zelith::{DType, Device, DeviceChoice, Options, Split, Tensor, tiles};
use zelith_rigs::{Rig, counter};

use crate::support::{FAULTS, assert_refused, bridge, even_team, gpu, product_error, random};

const HIERARCHY: &str = "ZE_FLAT_DEVICE_HIERARCHY";

fn split(word: &str) -> Split {
    word.parse().unwrap()
}

fn simulated_pairs() -> [Rig; 3] {
    let two_tiles = Rig::simulated("pvc").env("CreateMultipleSubDevices", "2");
    [
        two_tiles.clone().env(HIERARCHY, "FLAT"),
        two_tiles.env(HIERARCHY, "COMPOSITE"),
        Rig::simulated("bmg").env("CreateMultipleRootDevices", "2"),
    ]
}

#[test]
fn the_same_tiles_are_found_in_either_hierarchy() {
    for (hierarchy, gpus) in [("FLAT", [0, 1, 2]), ("COMPOSITE", [0, 0, 1])] {
        bridge("tgllp,pvc").env(HIERARCHY, hierarchy).run(|| {
            let tiles = tiles().unwrap();
            let found: Vec<_> = tiles.iter().map(|it| (it.index, it.gpu, it.eu_count)).collect();
            // A Max 1550 has 512 vector engines on each tile, and an Iris Xe has 96.
            assert_eq!(found, [(0, gpus[0], 512), (1, gpus[1], 512), (2, gpus[2], 96)]);
            assert!(tiles[1].name.contains("Max 1550") && tiles[2].name.contains("Iris"));
            let device = Device::open(DeviceChoice::AllGpus).unwrap();
            assert_eq!(device.name(), format!("2 × {} + {}", tiles[0].name, tiles[2].name));
            assert_eq!(device.members().len(), 3);
        });
    }
}

#[test]
fn one_tile_needs_no_special_code() {
    for rig in [bridge("bmg"), bridge("pvc").env("ZE_AFFINITY_MASK", "1")] {
        rig.run(|| {
            let device = even_team().with_split(split("rows:1"));
            assert_eq!((device.name(), device.members().len()), (gpu().name(), 1));
            assert!(product_error(&device, DType::F32, 9).unwrap() < 1e-6);
            let executable = device.compile(models::layer(5, 1), &Options::default()).unwrap();
            executable.run(&[("x", random(0, DType::F32, &[5, models::WIDTH]))]).unwrap();
            assert_eq!(models::fractions(&executable), [(0, 1.0)]);
            assert_eq!(executable.report().not_by_batch, None);
        });
    }
}

#[test]
fn splits_and_members_are_checked() {
    for word in ["auto", "even", "speed", "rows:7"] {
        assert_eq!(split(word).to_string(), word);
    }
    for word in ["", "rows", "rows:0", "rows:-1", "fast"] {
        assert_refused(word.parse::<Split>(), &["not a split", "rows:N"]);
    }
    bridge("bmg,bmg").run(|| {
        let [first, second] = [0, 1].map(|index| Device::gpu(index).unwrap());
        for members in [&[][..], &[first.clone(), Device::cpu()], &[first.clone(), first.clone()]] {
            assert_refused(Device::together(members), &["GPUs, each given once"]);
        }
        let both = Device::together(&[second.clone(), first.clone()]).unwrap();
        let x = Tensor::from_slice(&both, &[1], &[2.0f32]).unwrap();
        let on = |device| x.add(&x.to_device(device).unwrap());
        assert_eq!(on(&second).unwrap().to_vec::<f32>().unwrap(), [4.0]);
        assert_refused(on(&first), &["another device"]);
        assert_refused(both.self_test(|_, _| {}), &["one GPU or tile at a time"]);
    });
}

#[test]
fn no_memory_is_shared_with_a_peer() {
    let faults = "multi-device-context,peer=lost";
    bridge("bmg,bmg").env(FAULTS, faults).run(|| {
        assert!(product_error(&even_team(), DType::F32, 33).unwrap() < 1e-6);
        assert_eq!((counter("peer_accesses"), counter("peer_resident_bytes")), (0, 0));
    });
}

#[test]
fn intels_driver_accepts_two_tiles_and_two_cards() {
    for rig in simulated_pairs() {
        rig.run(|| {
            let tiles = tiles().unwrap();
            assert!(tiles.len() == 2 && tiles.iter().all(|tile| tile.eu_count > 0), "{tiles:?}");
            let (device, slabs) = (even_team(), crate::support::Trace::of_slabs());
            product_error(&device, DType::F16, 33).unwrap();
            assert_eq!(slabs.take(), ["17..33", "0..17"]);
            for softmax_axis in [1, 0] {
                let graph = models::layer(5, softmax_axis);
                let executable = device.compile(graph, &Options::default()).unwrap();
                for _ in 0..2 {
                    executable.run(&[("x", random(0, DType::F32, &[5, models::WIDTH]))]).unwrap();
                }
                assert_eq!(executable.report().shares.len(), 2);
            }
        });
    }
}
