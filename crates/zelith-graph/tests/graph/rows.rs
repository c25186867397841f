//! Cutting a graph into slabs of its batch.

use std::ops::Range;

use zelith_graph::{AttentionOptions, Combine, PadMode, Rows, Window};

use super::*;
use crate::agree::assert_agree;
use crate::random::{Case, case};

/// The part of an array that belongs to some rows.
fn part(array: &Array, count: usize, run: usize, rows: &Range<usize>) -> Array {
    let shape = [array.len() / (count * run), count, run];
    let whole = array.clone().reshape(&shape).unwrap();
    whole.gather(&whole.layout().sliced(1, rows.start, rows.len(), 1)).unwrap()
}

/// Runs uneven slabs, each on its own rows alone, and compares them with the unfused whole.
#[track_caller]
fn assert_slabs_agree(graph: &Graph, rows: &Rows, inputs: &[Array], context: &str) {
    let want = run(&graph.plan(&options(|it| it.fuse = false)).unwrap(), inputs);
    let count = rows.count();
    for range in [0..1, 1..count, 0..count - 1, count / 2..count / 2 + 1] {
        let plan = rows.slab(range.clone()).unwrap().plan(&PlanOptions::for_gpu(1 << 30)).unwrap();
        let given = inputs.iter().zip(rows.cut_inputs()).zip(&plan.inputs);
        let given = given.map(|((array, &is_cut), port)| match is_cut {
            true => part(array, count, array.len() / count, &range).reshape(&port.shape).unwrap(),
            false => array.clone(),
        });
        let got = run(&plan, &given.collect::<Vec<_>>());
        for ((got, want), (_, run)) in got.iter().zip(&want).zip(rows.outputs()) {
            let want = run.map_or(want.clone(), |run| part(want, count, run, &range));
            let want = want.reshape(got.shape()).unwrap();
            assert_agree(got, &want, 1e-4, &format!("{context}, rows {range:?}"));
        }
    }
}

type Build = fn(&Graph, [&Value; 1]) -> Result<Value>;

/// All axes but the last are as long as the batch, so that no length gives an axis away.
const SHAPE: [usize; 4] = [3, 3, 3, 4];

#[test]
fn independent_rows_are_found_through_views_and_formulas() {
    let cases: [Build; 14] = [
        |g, [x]| g.softmax(x, 1),
        |g, [x]| g.mean(x, &[1, 3]),
        |g, [x]| g.scan(Combine::Sum, &g.flip(x, 1)?, 2, false),
        |g, [x]| Ok(g.top_k(x, 1, 2, true)?.1),
        |g, [x]| g.matmul(x, &g.transpose(x, -1, -2)?),
        |g, [x]| g.attention(x, x, x, &AttentionOptions::default()),
        |g, [x]| g.conv(x, &g.constant(noise(1, &[2, 3, 2, 2]))?, &[Window::new(1, 1); 2], 1),
        |g, [x]| g.max_pool(x, &[2, 2], &[Window::default(); 2]),
        |g, [x]| g.concat(&[&g.full(DType::F32, &[3, 1, 3, 4], 0.5)?, x], 1),
        // The batch in the middle of a product's rows, and as its columns.
        |g, [x]| g.matmul(&g.transpose(x, 0, 1)?, &g.constant(noise(1, &[4, 5]))?),
        |g, [x]| {
            let columns = g.transpose(&g.reshape(x, &[3, 36])?, 0, 1)?;
            g.matmul(&g.constant(noise(1, &[2, 36]))?, &columns)
        },
        // A row may depend on its place in the batch.
        |g, [x]| g.add(x, &g.constant(noise(1, &SHAPE))?),
        |g, [x]| g.map(DType::F32, &SHAPE, |at| at.read(x) + at.position(0).cast(DType::F32)),
        |g, [x]| {
            let flat = g.reshape(&g.transpose(x, 0, 1)?, &[108])?;
            g.map(DType::F32, &[108], |at| at.read(&flat) + at.position(0).cast(DType::F32))
        },
    ];
    for (number, build) in cases.into_iter().enumerate() {
        let inputs = [noise(0, &SHAPE)];
        let graph = graph_of(&inputs, build).unwrap();
        let rows = graph.rows().unwrap_or_else(|why| panic!("case {number}: {why}"));
        assert_slabs_agree(&graph, &rows, &inputs, &format!("case {number}"));
    }
}

#[test]
fn every_way_of_mixing_rows_is_refused() {
    let cases: [Build; 16] = [
        |g, [x]| g.softmax(x, 0),
        |g, [x]| g.sub(x, &g.mean(x, &[0])?),
        |g, [x]| g.layer_norm(x, &[0, 1, 2, 3], 0.1),
        |g, [x]| g.scan(Combine::Sum, x, 0, false),
        |g, [x]| Ok(g.top_k(x, 0, 3, true)?.0),
        |g, [x]| g.flip(x, 0),
        |g, [x]| g.add(x, &g.transpose(x, 0, 1)?),
        |g, [x]| g.add(x, &g.slice(x, 0, 1..2)?),
        |g, [x]| g.concat(&[x, x], 0),
        |g, [x]| g.pad(x, &[(1, -1), (0, 0), (0, 0), (0, 0)], PadMode::Zero),
        |g, [x]| g.gather(x, &g.constant(indices(&[3], &[0., 2., 1.]))?, 0),
        |g, [x]| g.softmax(&g.reshape(x, &[2, 54])?, 1),
        |g, [x]| g.relu(&g.slice(&g.reshape(x, &[108])?, 0, 1..73)?),
        |g, [x]| {
            let rows = g.reshape(x, &[3, 36])?;
            g.matmul(&rows, &g.transpose(&rows, 0, 1)?)
        },
        |g, [x]| g.matmul(&g.constant(noise(1, &[3, 3]))?, &g.reshape(x, &[3, 36])?),
        |g, [x]| {
            let tokens = g.transpose(x, 0, 2)?;
            g.attention(&tokens, &tokens, &tokens, &AttentionOptions::default())
        },
    ];
    for (number, build) in cases.into_iter().enumerate() {
        let refusal = graph_of(&[noise(0, &SHAPE)], build).unwrap().rows().err();
        assert!(refusal.is_some_and(|why| why.to_string().contains("mix rows")), "case {number}");
    }
}

#[test]
fn weights_that_are_inputs_stay_whole() {
    for shape in [[5, 4], [4, 4]] {
        let inputs = [noise(0, &shape), noise(1, &[4, 6])];
        let graph = graph_of(&inputs, |g, [x, weights]| g.matmul(x, weights)).unwrap();
        let rows = graph.rows().unwrap();
        assert_eq!((rows.count(), rows.cut_inputs()), (shape[0], &[true, false][..]));
        assert_slabs_agree(&graph, &rows, &inputs, "a product");
        assert!(rows.slab(2..2).is_err() && rows.slab(0..6).is_err());
    }
}

#[test]
fn random_graphs_are_refused_or_their_slabs_agree() {
    let mut accepted = 0;
    for seed in 0..1000 {
        let Case { graph, inputs } = case(seed);
        if let Ok(rows) = graph.rows() {
            let inputs: Vec<Array> = inputs.into_iter().map(|(_, array)| array).collect();
            assert_slabs_agree(&graph, &rows, &inputs, &format!("seed {seed}"));
            accepted += 1;
        }
    }
    assert!((100..500).contains(&accepted), "{accepted}");
}
