//! What the passes make of a graph. `operations` checks the unfused plans that they are held to.

use zelith_graph::{Array, Buffer, DType, Graph, Plan, PlanOptions, Precision, Result, Value};

use crate::agree::assert_agree;
use crate::spelt_out::{spelt_out_layer_norm, spelt_out_softmax};
use crate::{floats, graph_of, indices, noise, options, primitives, random, run};

#[test]
fn random_graphs_agree_fused_and_unfused() {
    let (mut steps, mut empty, mut special) = ([0; 3], 0, 0);
    let ways = [options(|o| o.fuse = false), PlanOptions::default(), PlanOptions::for_gpu(1 << 20)];
    for seed in 0..1000 {
        let case = random::case(seed);
        let inputs: Vec<Array> = case.inputs.into_iter().map(|(_, array)| array).collect();
        let plans = ways.each_ref().map(|way| case.graph.plan(way).unwrap());
        let want = run(&plans[0], &inputs);
        for plan in &plans[1..] {
            for (got, want) in run(plan, &inputs).iter().zip(&want) {
                assert_agree(got, want, 1e-4, &format!("seed {seed}\n{plan}"));
            }
        }
        steps = [0, 1, 2].map(|way| steps[way] + plans[way].steps.len());
        empty += usize::from(want[0].is_empty());
        special += usize::from(want[0].to_f64_vec().iter().any(|x| !x.is_finite()));
    }
    assert!(steps[0] > steps[1] && steps[1] > steps[2], "{steps:?}");
    assert!(empty > 20 && special > 20, "{empty} empty results, {special} not finite");
}

/// The primitives of the fused plan, whose result is checked against the unfused one.
#[track_caller]
fn fused<const N: usize>(
    inputs: [Array; N],
    build: impl FnOnce(&Graph, [&Value; N]) -> Result<Value>,
) -> Vec<&'static str> {
    let g = graph_of(&inputs, build).unwrap();
    let [plain, plan] = [false, true].map(|fuse| g.plan(&options(|o| o.fuse = fuse)).unwrap());
    assert_agree(&run(&plan, &inputs)[0], &run(&plain, &inputs)[0], 1e-5, "fused");
    primitives(&plan)
}

#[test]
fn spelt_out_norms_become_one_step() {
    let x = || [noise(1, &[2, 3, 8])];
    assert_eq!(fused(x(), |g, [x]| spelt_out_softmax(g, &g.neg(x)?, -1)), ["normalize"]);
    assert_eq!(fused(x(), |g, [x]| g.relu(&spelt_out_layer_norm(g, x, -1, 1e-12)?)), ["normalize"]);
    let rms = fused(x(), |g, [x]| {
        let radicand = g.add(&g.mean(&g.mul(x, x)?, &[1, 2])?, &g.full(DType::F32, &[], 1e-6)?)?;
        g.mul(&g.reciprocal(&g.sqrt(&radicand)?)?, x)
    });
    assert_eq!(rms, ["normalize"]);
}

#[test]
fn a_statistic_of_another_axis_is_no_norm() {
    let steps = fused([noise(1, &[4, 4])], |g, [x]| {
        let radicand = g.apply(&g.mean(&g.mul(x, x)?, &[0])?, |mean| mean + 1e-6)?;
        g.div(x, &g.reshape(&g.sqrt(&radicand)?, &[4, 1])?)
    });
    assert_eq!(steps, ["reduce", "map"]);
}

#[test]
fn grouped_prescaled_and_guarded_attention_is_recognised() {
    let visible = floats(&[3, 3], &[0., 0., 0., 1., 0., 0., 1., 1., 0.]).cast(DType::Bool).unwrap();
    let inputs =
        [noise(1, &[2, 6, 3, 4]), noise(2, &[2, 2, 3, 4]), noise(3, &[2, 2, 3, 4]), visible];
    let steps = fused(inputs, |g, [q, k, v, visible]| {
        let repeated =
            |x| g.reshape(&g.broadcast(&g.unsqueeze(x, &[2])?, &[2, 2, 3, 3, 4])?, q.shape());
        let keys = g.scale(&g.transpose(&repeated(k)?, 2, 3)?, 0.7)?;
        let scores = g.matmul(&g.scale(q, 0.7)?, &keys)?;
        let hidden = g.full(DType::F32, &[], f64::NEG_INFINITY)?;
        let weights = g.softmax(&g.select(visible, &scores, &hidden)?, -1)?;
        g.matmul(&g.apply(&weights, |w| w.is_nan().select(w.like(0), w))?, &repeated(v)?)
    });
    assert_eq!(steps, ["map", "attention"]);
}

#[test]
fn under_f16_the_factor_of_queries_and_keys_joins_their_product() {
    let inputs = [noise(1, &[2, 3, 8])];
    let g = graph_of(&inputs, |g, [x]| {
        let heads = |seed| {
            let projected = g.matmul(x, &g.constant(noise(seed, &[8, 8]))?)?;
            g.transpose(&g.reshape(&projected, &[2, 3, 2, 4])?, 1, 2)
        };
        let keys = g.scale(&g.transpose(&heads(3)?, 2, 3)?, 0.7)?;
        let scores = g.matmul(&g.scale(&heads(2)?, 0.7)?, &keys)?;
        g.matmul(&g.softmax(&scores, -1)?, &heads(4)?)
    })
    .unwrap();
    let plan = g.plan(&for_gpu(Some(Precision::F16))).unwrap();
    assert_eq!(primitives(&plan), ["map", "gemm", "gemm", "attention"], "{plan}");
    let plain = g.plan(&options(|o| o.fuse = false)).unwrap();
    assert_agree(&run(&plan, &inputs)[0], &run(&plain, &inputs)[0], 1e-3, "f16");
}

#[test]
fn long_chains_are_cut_into_bounded_formulas() {
    let g = Graph::new();
    let inputs = (0..200).map(|i| g.input(&format!("x{i}"), DType::F32, &[4]).unwrap());
    g.output("y", &inputs.reduce(|sum, x| g.add(&g.tanh(&sum).unwrap(), &x).unwrap()).unwrap())
        .unwrap();
    let plan = g.plan(&PlanOptions::default()).unwrap();
    assert!(
        plan.steps.len() <= 20 && plan.steps.iter().all(|step| step.inputs.len() <= 12),
        "{plan}"
    );
}

#[test]
fn repeated_unused_and_constant_work_is_dropped() {
    let steps = fused([noise(1, &[4, 4])], |g, [x]| {
        g.top_k(x, 0, 1, true)?;
        let weights = g.exp(&g.constant(noise(2, &[4, 2000]))?)?;
        g.add(&g.matmul(x, &weights)?, &g.matmul(x, &weights)?)
    });
    assert_eq!(steps, ["gemm"]);
}

/// Two layers of BERT as exporters write them, on `tokens` tokens.
fn encoder(weights: &[Array], tokens: usize) -> Result<Graph> {
    let g = Graph::new();
    let mut weights = weights.iter().map(|array| g.constant(array.clone()).unwrap());
    let mut x =
        g.gather(&weights.next().unwrap(), &g.input("ids", DType::I64, &[2, tokens])?, 0)?;
    let padding = g.input("padding", DType::I64, &[2, 1, 1, tokens])?;
    let mask = g.scale(&g.cast(&padding, DType::F32)?, f32::MIN.into())?;
    x = spelt_out_layer_norm(&g, &x, -1, 1e-12)?;
    let mut dense = |x: &Value| g.linear(x, &weights.next().unwrap(), weights.next().as_ref());
    for _ in 0..2 {
        let mut heads = || g.transpose(&g.reshape(&dense(&x)?, &[2, tokens, 4, 16])?, 1, 2);
        let (q, k, v) = (heads()?, heads()?, heads()?);
        let scores =
            g.div(&g.matmul(&q, &g.transpose(&k, 2, 3)?)?, &g.full(DType::F32, &[], 40.0)?)?;
        let mixed = g.matmul(&g.softmax(&g.add(&scores, &mask)?, -1)?, &v)?;
        let mixed = g.reshape(&g.transpose(&mixed, 1, 2)?, x.shape())?;
        x = spelt_out_layer_norm(&g, &g.add(&dense(&mixed)?, &x)?, -1, 1e-12)?;
        let wide = dense(&x)?;
        let gelu = g.mul(&wide, &g.apply(&g.erf(&g.scale(&wide, 0.7)?)?, |x| x + 1.0)?)?;
        x = spelt_out_layer_norm(&g, &g.add(&dense(&gelu)?, &x)?, -1, 1e-12)?;
    }
    g.output("y", &x)?;
    Ok(g)
}

fn encoder_weights() -> Vec<Array> {
    let layers = (1..=12).flat_map(|seed| [noise(seed, &[64, 64]), noise(100 + seed, &[64])]);
    std::iter::once(noise(0, &[50, 64])).chain(layers).collect()
}

fn for_gpu(precision: Option<Precision>) -> PlanOptions {
    let mut options = PlanOptions::for_gpu(usize::MAX);
    options.precision = precision;
    options
}

#[test]
fn an_encoder_layer_takes_seven_steps_in_every_precision() {
    let g = encoder(&encoder_weights(), 3).unwrap();
    let inputs = [
        indices(&[2, 3], &[1., 7., 9., 4., 49., 0.]),
        indices(&[2, 1, 1, 3], &[0., 0., 0., 0., 0., 1.]),
    ];
    let want = run(&g.plan(&options(|o| o.fuse = false)).unwrap(), &inputs);
    for (precision, tolerance) in
        [(None, 1e-5), (Some(Precision::F16), 1e-2), (Some(Precision::BF16), 8e-2)]
    {
        let plan = g.plan(&for_gpu(precision)).unwrap();
        assert_eq!(plan.steps.len(), 2 + 2 * 7, "{plan}");
        let dtype = precision.map_or(DType::F32, Precision::dtype);
        for call in plan.steps.iter().map(|step| &step.call) {
            match call.op.name() {
                "gemm" => assert_eq!((call.inputs[0].dtype, call.inputs[1].strides[1]), (dtype, 1)),
                "attention" => {
                    assert_eq!((call.inputs[0].dtype, call.inputs[3].dtype), (dtype, DType::F32))
                }
                _ => {}
            }
        }
        assert_agree(&run(&plan, &inputs)[0], &want[0], tolerance, dtype.name());
    }
}

#[test]
fn lower_precision_leaves_positions_exact() {
    let inputs = [floats(&[1, 1], &[0.5]), floats(&[1, 2], &[4097., 70001.])];
    let g = graph_of(&inputs, |g, [frequency, positions]| g.matmul(frequency, positions)).unwrap();
    let plan = g.plan(&for_gpu(Some(Precision::F16))).unwrap();
    assert_eq!(run(&plan, &inputs)[0].to_f64_vec(), [2048.5, 35000.5]);
}

#[test]
fn random_graphs_plan_and_run_in_every_precision() {
    for seed in (0..400).step_by(2) {
        let case = random::case(seed);
        let inputs: Vec<Array> = case.inputs.into_iter().map(|(_, array)| array).collect();
        let results = |precision| run(&case.graph.plan(&for_gpu(precision)).unwrap(), &inputs);
        let want = results(None);
        for (precision, tolerance) in
            [(Precision::F32, 0.0), (Precision::F16, 2e-2), (Precision::BF16, 0.2)]
        {
            for (got, want) in results(Some(precision)).iter().zip(&want) {
                assert_agree(got, want, tolerance, &format!("seed {seed} in {precision}"));
            }
        }
    }
}

#[test]
fn plans_for_other_sizes_share_their_weights() {
    let weights = encoder_weights();
    let identities = |tokens, precision| {
        let plan: Plan = encoder(&weights, tokens).unwrap().plan(&for_gpu(precision)).unwrap();
        plan.constants.iter().map(|constant| constant.id()).collect::<Vec<_>>()
    };
    assert_eq!(identities(3, Some(Precision::F16)), identities(11, Some(Precision::F16)));
    assert_ne!(identities(3, Some(Precision::F16)), identities(3, Some(Precision::BF16)));
}

#[test]
fn a_cache_grows_in_place_unless_its_old_contents_are_read_later() {
    for reads_old in [false, true] {
        let g = Graph::new();
        let cache = g.input("cache", DType::F32, &[3, 2]).unwrap();
        let (at, row) = (
            g.input("at", DType::I64, &[1]).unwrap(),
            g.input("row", DType::F32, &[1, 2]).unwrap(),
        );
        let grown = g.scatter(&cache, &at, &row, 0, None).unwrap();
        g.update(&cache, &grown).unwrap();
        g.output("y", &g.sub(&grown, if reads_old { &cache } else { &row }).unwrap()).unwrap();
        let plan = g.plan(&PlanOptions::default()).unwrap();
        let writer = plan.steps.iter().find(|step| step.outputs == [Buffer::Input(0)]).unwrap();
        assert_eq!(writer.call.op.name(), if reads_old { "map" } else { "scatter" });
        let results = run(
            &plan,
            &[floats(&[3, 2], &[1.; 6]), indices(&[1], &[1.]), floats(&[1, 2], &[5., 6.])],
        );
        let y = if reads_old { [0., 0., 4., 5., 0., 0.] } else { [-4., -5., 0., 0., -4., -5.] };
        assert_eq!(results, [floats(&[3, 2], &y), floats(&[3, 2], &[1., 1., 5., 6., 1., 1.])]);
    }
}

#[test]
fn two_inputs_can_swap() {
    let g = Graph::new();
    let [a, b] = ["a", "b"].map(|name| g.input(name, DType::F32, &[1]).unwrap());
    g.update(&a, &b).unwrap();
    g.update(&b, &a).unwrap();
    let [one, two] = [1., 2.].map(|value| floats(&[1], &[value]));
    assert_eq!(
        run(&g.plan(&PlanOptions::default()).unwrap(), &[one.clone(), two.clone()]),
        [two, one]
    );
}
