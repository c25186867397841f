//! Random operators: their distributions beside onnxruntime's, and what a seed promises.

use zelith::{
    Array, Device, Executable, Options, Sharing, Target, kernels_for, kernels_for_inputs,
};
use zelith_rigs::{ocloc, spirv_val};

use super::cases::{Case, SUITE, arrays};
use crate::support::{assert_refused, bridge, gpu, on_cpu_and, relative_error, tensor, values};

fn case(name: &str) -> &'static Case {
    SUITE.draws.iter().find(|case| case.name == name).unwrap()
}

fn compile(device: &Device, case: &Case, seed: impl Into<Option<u64>>) -> Executable {
    device.compile(case.load(), &Options::default().seed(seed)).unwrap()
}

fn run(executable: &Executable, case: &Case) -> Vec<Array> {
    arrays(executable.run(&case.inputs()).unwrap())
}

/// Kolmogorov and Smirnov's statistic: the largest gap between two samples' distribution functions.
fn largest_gap(a: &Array, b: &Array) -> f64 {
    let [mut a, mut b] = [a, b].map(Array::to_f64_vec);
    a.sort_by(f64::total_cmp);
    b.sort_by(f64::total_cmp);
    let share = |of: &[f64], x: f64| of.partition_point(|&y| y <= x) as f64 / of.len() as f64;
    a.iter().chain(&b).map(|&x| (share(&a, x) - share(&b, x)).abs()).fold(0.0, f64::max)
}

#[test]
fn draws_are_distributed_as_onnxruntimes() {
    // Two samples of 5,000 from one distribution are this far apart once in 100,000 times.
    const LIMIT: f64 = 0.05;
    on_cpu_and(&["bmg"], |device| {
        for name in ["normal", "uniform", "like", "independent", "multinomial", "bernoulli"] {
            let executable = compile(device, case(name), 1);
            let outputs = run(&executable, case(name));
            for (place, (got, want)) in outputs.iter().zip(case(name).expected()).enumerate() {
                assert_eq!((got.dtype(), got.shape()), (want.dtype(), want.shape()), "{name}");
                let gap = largest_gap(got, &want);
                assert!(gap < LIMIT, "output {place} of {name} is {gap} away");
            }
            assert_eq!(executable.report().host_ops, [""; 0], "{name}");
        }
    });
}

#[test]
fn two_nodes_with_no_seed_are_uncorrelated() {
    let outputs = run(&compile(&Device::cpu(), case("like"), 4), case("like"));
    // Their deviations are 2 and 1.
    let [a, d] = [&outputs[0], &outputs[3]].map(Array::to_f64_vec);
    assert!([&a, &d].iter().all(|draws| draws.iter().any(|draw| draw.abs() > 1.0)));
    let correlation = a.iter().zip(d).map(|(a, d)| a / 2.0 * d).sum::<f64>() / a.len() as f64;
    assert!(correlation.abs() < 0.05, "{correlation}");
}

#[test]
fn a_class_of_probability_zero_is_never_chosen() {
    let multinomial = case("multinomial");
    let classes = run(&compile(&Device::cpu(), multinomial, 2), multinomial)[0].to_i64_vec();
    assert!(classes.iter().all(|class| [0, 1, 3].contains(class)));
    assert!([0, 1, 3].iter().all(|class| classes.contains(class)));
}

#[test]
fn bernoulli_gives_one_with_the_given_probability() {
    let chances: Vec<f32> = [0.0, 0.1, 0.7, 1.0].iter().flat_map(|&p| [p; 2000]).collect();
    let inputs = [("chances", Array::from_vec(&[4, 2000], chances).unwrap())];
    let outputs = compile(&Device::cpu(), case("coins"), 3).run(&inputs).unwrap();
    let heads = outputs["heads"].to_f64_vec();
    let shares: Vec<f64> = heads.chunks(2000).map(|row| row.iter().sum::<f64>() / 2000.0).collect();
    assert_eq!([shares[0], shares[3]], [0.0, 1.0]);
    assert!((shares[1] - 0.1).abs() < 0.03 && (shares[2] - 0.7).abs() < 0.04, "{shares:?}");
}

#[test]
fn a_seed_repeats_a_series_of_different_runs() {
    let (cpu, noise) = (Device::cpu(), case("noise"));
    let two_runs = |seed: Option<u64>| {
        let executable = compile(&cpu, noise, seed);
        [(); 2].map(|()| run(&executable, noise))
    };
    let [first, second] = two_runs(Some(7));
    assert!(first[0] != second[0] && first[1] != second[1]);
    assert_eq!(two_runs(Some(7)), [first.clone(), second.clone()]);
    for other in [Some(8), Some(7 + (1 << 32)), None] {
        let [other_first, other_second] = two_runs(other);
        assert_ne!(other_first[0], first[0]);
        // The second output's node has a seed of its own.
        assert_eq!([&other_first[1], &other_second[1]], [&first[1], &second[1]]);
    }
    assert_ne!(two_runs(None)[0][0], two_runs(None)[0][0]);

    let prepared = compile(&cpu, noise, 7);
    prepared.prepare_shapes(&[]).unwrap();
    prepared.profile(&noise.inputs()).unwrap();
    prepared.tune(&noise.inputs(), |_, _| ()).unwrap();
    assert_eq!(run(&prepared, noise), first);
    assert_refused(prepared.run(&[]), &["missing input: x"]);
    assert!(prepared.prepare_shapes(&[(zelith::onnx::random_key::NAME, &[1])]).is_err());
}

#[test]
fn every_device_and_kind_of_run_draws_the_same() {
    bridge("bmg,bmg").run(|| {
        let noise = case("noise");
        let [cpu, one, two] =
            [Device::cpu(), gpu(), Device::all_gpus().unwrap()].map(|it| compile(&it, noise, 5));
        let check = |got: Vec<f64>, want: &Array| {
            assert!(relative_error(&got, &want.to_f64_vec()) < 1e-6);
        };
        for _ in 0..2 {
            let want = run(&cpu, noise);
            check(run(&one, noise)[0].to_f64_vec(), &want[0]);
            check(run(&two, noise)[0].to_f64_vec(), &want[0]);
        }
        assert_eq!(two.report().split, Sharing::Batch);
        let x = tensor(one.device(), &noise.inputs()[0].1);
        check(values(&one.run_on_device(&[("x", &x)]).unwrap()["noisy"]), &run(&cpu, noise)[0]);

        let kernels = zelith::runtime::modules_compiled();
        run(&compile(one.device(), noise, 6), noise);
        assert_eq!(zelith::runtime::modules_compiled(), kernels);
    });
}

#[test]
fn the_host_and_the_later_nodes_see_one_draw() {
    on_cpu_and(&["bmg"], |device| {
        let case = case("noise_across_a_cut");
        let executable = compile(device, case, 1);
        let [first, second] = [(); 2].map(|()| {
            let outputs = run(&executable, case);
            let mut positive = outputs[1].to_f64_vec();
            positive.retain(|&value| value > 0.0);
            assert_eq!(outputs[0].to_f64_vec(), positive);
            positive
        });
        assert_ne!(first, second);
    });
}

#[test]
fn kernels_are_listed_past_a_cut_that_noise_decides() {
    let (case, target) = (case("noise_across_a_cut"), Target::named("bmg").unwrap());
    let listed = kernels_for_inputs(case.load(), &case.inputs(), &Options::default(), &target);
    assert!(listed.unwrap().len() >= 2);
}

#[test]
fn intels_compiler_takes_the_generator_without_spills() {
    for name in ["tgllp", "bmg"] {
        let target = Target::named(name).unwrap();
        let modules = kernels_for(case("noise").load(), &[], &Options::default(), &target).unwrap();
        assert!(!modules.is_empty());
        for module in modules {
            spirv_val(module.spirv());
            assert_eq!(ocloc(module.spirv(), name, module.build_flags()).spill_size, 0);
        }
    }
}
