use zelith_graph::{Array, Bytes, DType, PlanOptions};
use zelith_onnx::Model;

use crate::write::*;

fn integers(values: &[i64]) -> Array {
    Array::from_slice(&[values.len()], values).unwrap()
}

#[test]
fn inputs_are_checked_against_the_declaration() {
    let graph = graph(&["y = Add x z"]).with(11, port("z", FLOAT, &["1", "n"]));
    let model = load(model(graph)).unwrap();
    let (x, f32) = (("x", DType::F32, &[3][..]), DType::F32);
    for (given, words) in [
        (&[][..], "missing input: x: f32[n], z: f32[1, n]"),
        (&[x, x], "\"x\" is given twice"),
        (&[x, ("w", f32, &[3])], "no input \"w\"; it takes x: f32[n], z: f32[1, n]"),
        (&[x, ("z", DType::F64, &[1, 3])], "wrong type: it is f64[1, 3]"),
        (&[x, ("z", f32, &[3])], "wrong rank"),
        (&[x, ("z", f32, &[2, 3])], "wrong shape"),
        (&[x, ("z", f32, &[1, 4])], "n is 3 in \"x\" but 4 in \"z\""),
        (&[x, ("z", f32, &[1, usize::MAX])], "too large"),
    ] {
        assert_refused(model.graph(given, |_| None), words);
    }
    assert!(model.graph(&[("z", f32, &[1, 3]), x], |_| None).is_ok());
}

#[test]
fn only_inputs_that_decide_the_graph_are_read() {
    let nodes = ["own = Shape x", "shape = Concat rows own", "y = Expand x shape"];
    let model = load(model(graph(&nodes).with(11, port("rows", INT64, &["1"])))).unwrap();
    let inputs = [floats(&[1.0, 2.0]), integers(&[3])];
    let specialized = specialize(&model, &inputs).unwrap();
    assert_eq!((specialized.inputs_read, specialized.host_ops), (vec![1], vec![]));
    assert_eq!(run(&model, &inputs).shape(), [3, 2]);

    let given = [("x", DType::F32, &[2][..]), ("rows", DType::I64, &[1])];
    assert_refused(model.graph(&given, |_| None), "'rows'");
    assert_refused(specialize(&model, &[floats(&[1.0]), integers(&[1 << 50])]), "too large");
}

#[test]
fn work_on_the_host_is_named() {
    let model = load(model(graph(&["a = Relu x", "y = NonZero a"]))).unwrap();
    let specialized = specialize(&model, &[floats(&[1.0, -1.0, 2.0])]).unwrap();
    assert_eq!((specialized.inputs_read, specialized.host_ops), (vec![0], vec!["y".into()]));
}

#[test]
fn weights_stay_in_the_file_and_keep_their_identity() {
    let weights = tensor("w", FLOAT, &[5000, 1]).with(9, float_bytes(&[1.0; 5000]));
    let file = Bytes::from(model(graph(&["y = Add x w"]).with(5, weights)).0);
    let model = Model::from_bytes(file.clone()).unwrap();
    let [first, second] = [1, 2].map(|len| {
        let graph = specialize(&model, &[floats(&vec![0.0; len])]).unwrap().graph;
        graph.plan(&PlanOptions::default()).unwrap().constants.remove(0)
    });
    assert_eq!(first.id(), second.id());
    assert!(file.as_ptr_range().contains(&first.load().unwrap().bytes().as_ptr()));
}

#[test]
fn a_node_that_cannot_work_is_named() {
    let attempt =
        |node| specialize(&load(model(graph(&[]).with(1, node))).unwrap(), &[floats(&[1.0])]);
    let axis = |kind| new().with(1, "axis").int(3, 4).int(20, kind);
    assert_refused(
        attempt(node("y = Add x").with(3, "sum")),
        "Add node \"sum\": its operand 2 is missing",
    );
    assert_refused(attempt(node("y = Softmax x").with(5, axis(2))), "has no axis 4");
    assert_refused(attempt(node("y = Softmax x").with(5, axis(3))), "axis is of the wrong kind");
    assert_refused(attempt(node("z y = Neg x")), "cannot give the output \"y\"");
}

#[test]
fn sequences_and_tensors_are_not_taken_for_each_other() {
    let attempt = |nodes: &[&str], position: i64| {
        let graph = graph(&[&["s = SequenceConstruct x x"], nodes].concat());
        let model = load(model(graph.with(11, port("i", INT64, &["1"])))).unwrap();
        specialize(&model, &[floats(&[1.0]), integers(&[position])])
    };
    assert_eq!(attempt(&["y = SequenceAt s i"], -2).unwrap().inputs_read, [1]);
    for position in [2, -3, i64::MIN, i64::MAX] {
        assert_refused(attempt(&["y = SequenceAt s i"], position), "for a sequence of 2");
    }
    for (nodes, position, words) in [
        (&["y = Neg s"][..], 0, "operand 1 is a sequence"),
        (&["y = Clip x s"], 0, "operand 2 is a sequence"),
        (&["y = Identity s"], 0, "a sequence stands where a tensor must"),
        (&["y = SequenceAt x i"], 0, "operand 1 is a tensor"),
        (&["y = SequenceInsert s x i"], 3, "position 3 is out of range"),
        (&["y = SequenceInsert s i"], 0, "both f32 and i64"),
        (&["e = SequenceEmpty", "y = SequenceErase e"], 0, "for a sequence of 0"),
        (&["y = SplitToSequence x i"], -1, "parts of [-1]"),
        (&["y = SplitToSequence x i"], 2, "cannot split"),
        (&["n = Squeeze i", "y = SplitToSequence x n"], 0, "parts of 0"),
        (&["long = Expand x i", "y = SplitToSequence long"], 1 << 30, "limit of 65536"),
    ] {
        assert_refused(attempt(nodes, position), words);
    }
}

#[test]
fn endless_expansion_is_refused() {
    let function = new().with(1, "Again").with(10, "local").with(4, "a").with(5, "b");
    let function = function.with(7, node("b = local.Again a"));
    let recursive = load(model(graph(&["y = local.Again x"])).with(25, function)).unwrap();
    assert_refused(specialize(&recursive, &[floats(&[1.0])]), "nest more than 24 deep");

    let scan = with_subgraph(node("y = Scan x"), "body", &graph(&["y = Neg x"]));
    let scan = scan.with(5, new().with(1, "num_scan_inputs").int(3, 1).int(20, 2));
    let long = load(model(graph(&[]).with(1, scan))).unwrap();
    let given = [("x", DType::F32, &[2_000_000][..])];
    assert_refused(long.graph(&given, |_| None), "limit of 1000000 nodes");
}

/// Anything quadratic or recursive would not get through this.
#[test]
fn a_hundred_thousand_nodes_in_reverse_order_are_imported() {
    const NODES: usize = 100_000;
    let step = |i: usize| match i % 3 {
        0 => format!("v{} = Shape v{i}", i + 1),
        1 => format!("v{} = Reshape v{} v{i}", i + 1, i - 1),
        _ => format!("v{} = Add v{i} x", i + 1),
    };
    let chain = (0..NODES - 1).rev().map(|i| node(&step(i)));
    let ends = graph(&["v0 = Identity x", &format!("y = Identity v{}", NODES - 1)]);
    let model = load(model(ends.each(1, chain))).unwrap();
    assert!(specialize(&model, &[floats(&[1.0])]).unwrap().inputs_read.is_empty());
}
