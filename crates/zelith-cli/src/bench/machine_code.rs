//! Lower bounds on the benchmarks' times, from executing the default kernels as Intel's machine code.
//!
//! `clocks.json` has, for each design and each benchmark at its default size, the clocks of the
//! busiest resource other than memory, summed over all execution units. Any card of that design
//! shares them among its own units.

use std::collections::BTreeMap;

use zelith::Device;

type Clocks = BTreeMap<String, BTreeMap<String, f64>>;

fn committed() -> Clocks {
    serde_json::from_str(include_str!("clocks.json")).expect("the tests wrote it")
}

/// The clocks that all the execution units of `device` have in a millisecond.
fn clocks_per_ms(device: &Device) -> Option<f64> {
    let info = device.stream()?.context().device().info();
    Some(f64::from(info.eu_count) * f64::from(info.clock_mhz) * 1e3).filter(|&clocks| clocks > 0.0)
}

/// `None` for a design whose machine code has not been executed.
pub fn least_ms(device: &Device, benchmark: &str) -> Option<f64> {
    Some(committed().get(device.target()?.name)?.get(benchmark)? / clocks_per_ms(device)?)
}

#[cfg(test)]
mod tests {
    use zelith_costs::{launches_of, rig};

    use super::*;
    use crate::bench::{GPU_SIZE, workloads};

    /// The work-groups that run of each launch.
    const SAMPLE: usize = 3;

    fn executed(device: &Device) -> BTreeMap<String, f64> {
        let clocks = |workload: &workloads::Workload| {
            let launches = launches_of(|| Ok(workload.run_on_zeros(device)?)).unwrap();
            let busiest = launches.iter().map(|launch| {
                let resources = launch.bound.resources.iter().filter(|it| it.0 != "memory");
                resources.map(|(_, &microseconds)| microseconds).fold(0.0, f64::max)
            });
            let milliseconds = busiest.sum::<f64>() / 1e3;
            (workload.name.to_owned(), (milliseconds * clocks_per_ms(device).unwrap()).round())
        };
        workloads::all(GPU_SIZE).iter().map(clocks).collect()
    }

    fn check(gpu: &str) {
        let log = tempfile::NamedTempFile::new().unwrap();
        rig(gpu, Some(SAMPLE), log.path()).run(|| {
            let device = Device::gpu(0).unwrap();
            let now = executed(&device);
            if std::env::var_os("ZELITH_WRITE_CLOCKS").is_some() {
                let path = concat!(env!("CARGO_MANIFEST_DIR"), "/src/bench/clocks.json");
                let mut all: Clocks =
                    serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
                all.insert(gpu.to_owned(), now);
                std::fs::write(path, serde_json::to_string_pretty(&all).unwrap() + "\n").unwrap();
                return;
            }
            for (name, clocks) in now {
                let ms = clocks / clocks_per_ms(&device).unwrap();
                let change = ms / least_ms(&device, &name).unwrap() - 1.0;
                assert!(change.abs() <= 0.05, "{name} on {gpu} has changed by {change:.2}");
            }
        });
    }

    #[test]
    fn a_product_takes_a_little_more_than_its_arithmetic_at_intels_rates() {
        // The operations that Intel states for one execution unit in one clock.
        for (gpu, benchmark, rate) in [
            ("acm-g10", "gemm f32", 16.0),
            ("acm-g10", "gemm f16", 128.0),
            ("acm-g10", "gemm i8", 256.0),
            ("bmg", "gemm f32", 32.0),
            ("bmg", "gemm f16", 256.0),
            ("bmg", "gemm i8", 512.0),
            ("lnl-m", "gemm f16", 256.0),
            ("mtl", "gemm f32", 16.0),
        ] {
            let least = 2.0 * (GPU_SIZE as f64).powi(3) / rate;
            let ratio = committed()[gpu][benchmark] / least;
            assert!((1.0..1.15).contains(&ratio), "{benchmark} on {gpu}: {ratio}");
        }
    }

    #[test]
    fn the_clocks_of_arc_b_are_those_of_today_s_kernels() {
        check("bmg");
    }

    #[test]
    #[ignore = "slow: cargo xtask xe-check"]
    fn so_are_those_of_the_other_designs() {
        ["acm-g10", "lnl-m", "mtl"].into_iter().for_each(check);
    }
}
