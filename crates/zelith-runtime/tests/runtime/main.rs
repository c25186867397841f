//! The runtime on real loaders: through the bridge for numbers and faults, and through Intel's
//! driver in simulation for everything that needs no numbers.

mod cache;
mod copies;
mod discovery;
mod examples;
mod faults;
mod interop;
mod limits;
mod memory;
mod modules;
mod old_drivers;
mod queues;
mod safety;
mod shared_memory;
mod support;
mod waits;

use support::Gpu;
use zelith_rigs::Rig;

/// What must work on every driver. Starting a driver is slow, so each gets one process.
fn run_scenarios(rig: Rig) {
    run_only(
        rig,
        &[
            memory::SCENARIOS,
            modules::SCENARIOS,
            queues::SCENARIOS,
            shared_memory::SCENARIOS,
            interop::SCENARIOS,
        ],
    );
}

fn run_only(rig: Rig, sets: &[&[support::Scenario]]) {
    rig.run(|| {
        for &scenarios in sets {
            for scenario in scenarios {
                let gpu = Gpu::open();
                scenario(&gpu);
                gpu.stream.synchronize().unwrap();
                gpu.context.status().unwrap();
            }
        }
    });
}

#[test]
fn scenarios_on_the_bridge() {
    run_scenarios(support::bridge("bmg", "delay-ms=2"));
}

#[test]
fn scenarios_on_a_driver_of_api_1_3() {
    run_scenarios(support::bridge("acm-g10", "api=1.3,delay-ms=2"));
}

#[test]
fn scenarios_on_the_bridge_with_loader_1_8() {
    run_scenarios(Rig::bridge("tgllp").old_loader());
}

#[test]
fn scenarios_on_intels_driver() {
    for target in ["tgllp", "acm-g10", "bmg", "pvc"] {
        run_scenarios(Rig::simulated(target));
    }
}

#[test]
fn scenarios_on_debian_12s_driver() {
    // The others are written in OpenCL C, and compiled to a newer SPIR-V than it takes.
    run_only(
        Rig::debian_12(),
        &[memory::SCENARIOS, queues::SCENARIOS, shared_memory::SCENARIOS, interop::SCENARIOS],
    );
}

#[test]
fn scenarios_on_intels_driver_with_loader_1_8() {
    run_scenarios(Rig::simulated("bmg").old_loader());
}
