//! A split by speed follows a card that slows down and recovers.

use std::time::{Duration, Instant};

use zelith::DType::F32;
use zelith::{Array, Device, Executable, Gemm, Graph, Options, Sharing, Split, Tensor};
use zelith_rigs::set_faults;

use crate::support::{FAULTS, Trace, bridge, matmul, random, relative_error, tensor, values};

const SIDE: usize = 4;
/// The scripted time of a work-group is far more than the interpreter, or a busy host, takes.
const LEVEL: &str = "throttle=0:4000,throttle=1:4000";

fn on_two_cards(test: impl FnOnce(&Device)) {
    let rig = bridge("tgllp,tgllp").env(FAULTS, LEVEL);
    rig.env("ZELITH_SELF_CHECK", "off").run(|| {
        test(&Device::all_gpus().unwrap().with_split(Split::Speed).with_split_threshold(0));
    });
}

fn squaring(device: &Device, batch: usize) -> Executable {
    let g = Graph::new();
    let x = g.input("x", F32, &[batch, SIDE, SIDE]).unwrap();
    g.output("y", &g.matmul(&x, &x).unwrap()).unwrap();
    device.compile(g, &Options::default()).unwrap()
}

/// Squares a batch of new matrices with `square`, and checks them against sums in `f64`.
fn check_squares(batch: usize, seed: u64, square: impl FnOnce(Array) -> Vec<f64>) {
    let x = random(seed, F32, &[batch, SIDE, SIDE]);
    let matrices = x.to_f64_vec();
    let want: Vec<f64> =
        matrices.chunks(SIDE * SIDE).flat_map(|it| matmul(it, it, [SIDE; 3])).collect();
    assert!(relative_error(&square(x), &want) < 1e-6);
}

/// Throttles `card` to a `slowdown`th of its speed, until its share is at most `low`. Then lets it
/// recover, until it has nearly half again. `run(seed)` gives the card's share of one run.
fn loses_and_regains(card: usize, slowdown: u32, low: f64, mut run: impl FnMut(u64) -> f64) {
    let (mut shares, start) = (Vec::new(), Instant::now());
    // A share must hold for two of the balance's windows, so that one that swings does not pass.
    let mut run_until = |is_reached: &dyn Fn(f64) -> bool| {
        let mut held = 0;
        while held < 10 {
            shares.push(run(shares.len() as u64));
            held = if is_reached(shares[shares.len() - 1]) { held + 1 } else { 0 };
            assert!(start.elapsed() < Duration::from_secs(120), "{shares:?}");
        }
    };
    let is_level = |share: f64| (0.35..=0.65).contains(&share);
    run_until(&is_level);
    set_faults(&format!("{LEVEL},throttle={card}:{}", 4000 * (slowdown - 1)));
    run_until(&|share| share <= low);
    set_faults(LEVEL);
    run_until(&is_level);
    println!("the shares of card {card}: {shares:.2?}");
}

fn model_loses_and_regains(device: &Device, batch: usize, card: usize, slowdown: u32, low: f64) {
    let executable = squaring(device, batch);
    loses_and_regains(card, slowdown, low, |seed| {
        check_squares(batch, seed, |x| executable.run(&[("x", x)]).unwrap()[0].to_f64_vec());
        let report = executable.report();
        assert_eq!(report.split, Sharing::Batch);
        report.shares.iter().find(|it| it.index == card).map_or(0.0, |it| it.latest_fraction)
    });
}

#[test]
fn a_card_that_throttles_loses_rows_of_a_model_and_wins_them_back() {
    on_two_cards(|device| model_loses_and_regains(device, 16, 1, 4, 0.25));
}

#[test]
fn a_card_that_lost_every_row_comes_back_too() {
    on_two_cards(|device| model_loses_and_regains(device, 4, 0, 12, 0.0));
}

#[test]
fn single_operations_follow_a_card_that_throttles() {
    const BATCH: usize = 4;
    let by_gemm = |x: &Tensor| {
        let mut y = Tensor::zeros(x.device(), F32, x.shape()).unwrap();
        Gemm::new(SIDE, SIDE, SIDE).batch(BATCH).run(x, x, &mut y).unwrap();
        y
    };
    let by_method = |x: &Tensor| x.matmul(x).unwrap();
    let by_executable = |device: &Device| {
        let executable = squaring(device, BATCH);
        move |x: &Tensor| executable.run_on_device(&[("x", x)]).unwrap()[0].clone()
    };
    for way in 0..3 {
        on_two_cards(|device| {
            let (slabs, by_executable) = (Trace::of_slabs(), by_executable(device));
            let ways: [&dyn Fn(&Tensor) -> Tensor; 3] = [&by_gemm, &by_method, &by_executable];
            loses_and_regains(1, 12, 0.0, |seed| {
                check_squares(BATCH, seed, |x| values(&ways[way](&tensor(device, &x))));
                // The second card's slab comes first, and there is none if it has no rows.
                let Some(rows) = slabs.take().into_iter().next() else { return 0.0 };
                let start: usize = rows.split_once("..").unwrap().0.parse().unwrap();
                (BATCH - start) as f64 / BATCH as f64
            });
        });
    }
}
