//! What is refused, and in which words.

use std::collections::HashMap;

use zelith_graph::{
    CpuExecutor, DType, Error, Evaluator, Graph, PlanOptions, Result, Value, Window,
};
use zelith_rigs::assert_refused;

use crate::{counting, graph_of, indices};

#[test]
fn operands_that_do_not_fit_are_refused_with_the_reason() {
    let g = Graph::new();
    let (x, ids) =
        (g.input("x", DType::F32, &[2, 3]).unwrap(), g.input("ids", DType::I64, &[3]).unwrap());
    let image = g.reshape(&x, &[1, 2, 3]).unwrap();
    let foreign = Graph::new().input("x", DType::F32, &[2, 3]).unwrap();
    let cases: [(Result<Value>, &str); 17] = [
        (g.add(&x, &ids), "f32 and i64: cast one"),
        (g.add(&x, &g.transpose(&x, 0, 1).unwrap()), "cannot be broadcast"),
        (g.add(&x, &foreign), "one graph was used in another"),
        (g.matmul(&x, &x), "cannot multiply [2, 3] by [2, 3]"),
        (g.exp(&ids), "not defined for i64"),
        (g.sum(&x, &[2]), "no axis 2"),
        (g.sum(&x, &[1, -1]), "one axis twice"),
        (g.reshape(&x, &[5]), "cannot reshape"),
        (g.slice_by(&x, 1, 2, usize::MAX, isize::MIN), "positions from 2"),
        (g.gather(&x, &x, 0), "indices must be integers"),
        (g.conv(&image, &image, &[Window::new(0, 0)], 1), "zero or absurd"),
        (g.conv(&image, &image, &[Window::default()], 2), "2 group(s)"),
        (g.input("x", DType::F32, &[]), "already an input"),
        (g.input("huge", DType::F32, &[usize::MAX, 0, 2]), "too large"),
        (g.input("deep", DType::F32, &[1; 17]), "the limit is 16"),
        (g.map(DType::I32, &[2], |at| at.position(1)), "no axis 1"),
        (g.apply(&x, |x| (0..3000).fold(x, |x, i| x + i)), "limited to 4096 terms"),
    ];
    for (result, reason) in cases {
        assert_refused(result, &[reason]);
    }
}

#[test]
fn a_run_names_the_input_that_is_wrong() {
    let inputs = [counting(&[3, 2]), indices(&[2], &[1., 3.])];
    let g = graph_of(&inputs, |g, [table, ids]| g.softmax(&g.gather(table, ids, 0)?, -1)).unwrap();
    let plan = g.plan(&PlanOptions::default()).unwrap();
    let failure = |inputs: &[_]| CpuExecutor::new().run(&plan, inputs).unwrap_err().to_string();
    assert_eq!(failure(&inputs), "index 3 is out of range: input 'x1' selects from 3 entries");
    assert_eq!(
        plan.index_failure(0).to_string(),
        "an index is out of range: input 'x1' selects from 3 entries"
    );
    assert_eq!(
        failure(&[counting(&[3, 2]), counting(&[2])]),
        "input 'x1' must be i64 [2], not f32 [2]"
    );
    assert!(failure(&inputs[..1]).contains(r#"["x0", "x1"]"#));
}

#[test]
fn values_are_known_while_building_only_from_inputs_that_are_given() {
    let g = Graph::new();
    let [a, b] = ["a", "b"].map(|name| g.input(name, DType::F32, &[2]).unwrap());
    let mut evaluator = Evaluator::new(&g, HashMap::from([("a".into(), counting(&[2]))]));
    let reversed = g.flip(&g.scale(&a, 3.0).unwrap(), 0).unwrap();
    assert_eq!(evaluator.evaluate(&reversed).unwrap().to_f64_vec(), [3.0, 0.0]);
    assert_eq!(evaluator.evaluate(&g.add(&a, &b).unwrap()), Err(Error::UnknownInput("b".into())));
}
