//! A transposition moves whole cache lines.

use zelith_costs::SAMPLE;
use zelith_costs::operations::Operation;

use crate::on;

#[test]
fn a_transposition_touches_few_more_cache_lines_than_it_needs() {
    for gpu in ["bmg", "acm-g10", "mtl"] {
        on(gpu, Some(SAMPLE), |device| {
            for [rows, columns] in [[4096, 4096], [3136, 96], [1001, 1003], [3, 50176], [50176, 3]]
            {
                let launches = Operation::Transpose { rows, columns }.launches(device).unwrap();
                let touched: u64 = launches.iter().map(|launch| launch.global.cache_lines).sum();
                // Each f16 is read once and written once, and a line holds 32.
                let ratio = touched as f64 / (2 * rows * columns / 32) as f64;
                println!("{gpu} {rows}x{columns}: {ratio:.2}");
                assert!((0.9..=2.5).contains(&ratio), "{rows}x{columns} on {gpu}: {ratio}");
            }
        });
    }
}
