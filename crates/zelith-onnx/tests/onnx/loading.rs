use zelith_graph::{Array, DType};
use zelith_onnx::{Dim, Error, MAX_NESTING, Model};

use crate::write::*;

#[test]
fn ports_are_as_declared_and_leave_out_stored_inputs() {
    let graph = graph(&["y = Add x w"])
        .with(11, port("ids", INT64, &["batch", "128", "-1"]))
        .with(11, port("w", FLOAT, &["1"]))
        .with(5, tensor("w", FLOAT, &[1]).with(9, float_bytes(&[1.0])));
    let model = load(model(graph)).unwrap();
    let shown: Vec<_> = model.inputs().iter().map(ToString::to_string).collect();
    assert_eq!(shown, ["x: f32[n]", "ids: i64[batch, 128, ?]"]);
    assert_eq!(model.outputs()[0].shape, Some(vec![Dim::Named("n".into())]));
    assert_eq!(model.inputs()[1].fixed_shape(), None);
}

#[test]
fn everything_unsupported_is_listed_at_once() {
    let branch = graph(&["y = ImageDecoder"]);
    let graph = graph(&["a = Det x", "b = com.example.Add a a", "c = Det b"])
        .with(1, with_subgraph(node("y = If c"), "then_branch", &branch))
        .with(11, port("text", 8, &[]));
    let Err(Error::Unsupported { features, .. }) = load(model(graph)) else { panic!("accepted") };
    assert_eq!(features, ["Det", "ImageDecoder", "com.example.Add", "the element type string"]);
}

#[test]
fn opsets_that_are_too_old_or_too_new_are_refused() {
    let of = |opset| load(new().with(7, graph(&["y = Add x x"])).with(8, new().int(2, opset)));
    assert_refused(of(6), "Add of opset 6 (known from 7)");
    assert_refused(of(30), "opset 30 (the newest known is 29)");
}

#[test]
fn files_that_are_not_whole_models_say_so() {
    let whole = model(graph(&["y = Relu x"])).0;
    for len in 1..whole.len() {
        assert_refused(Model::from_bytes(whole[..len].to_vec()), "truncated");
    }
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("model.onnx");
    assert_refused(Model::load(&path), &format!("cannot read {}", path.display()));
    assert_refused(Model::load(folder.path()), "cannot read");
    for (contents, words) in [
        ("", "model.onnx: the file is empty"),
        ("<!DOCTYPE html><html>", "not an ONNX model"),
        ("version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    ] {
        std::fs::write(&path, contents).unwrap();
        assert_refused(Model::load(&path), words);
    }
}

#[test]
fn nodes_may_come_in_any_order() {
    let model = load(model(graph(&["y = Mul b a", "b = Neg a", "a = Add x x"]))).unwrap();
    assert_eq!(run(&model, &[floats(&[1.0, 2.0])]), floats(&[-4.0, -16.0]));
}

#[test]
fn graphs_that_make_no_sense_are_refused() {
    for (nodes, words) in [
        (&["y = Neg a", "a = Add x b", "b = Neg a"][..], "cycle through the node \"a\""),
        (&["y = Neg y"], "cycle"),
        (&["y = Add x ghost"], "\"ghost\" is used, but nothing defines it"),
        (&["z = Neg x"], "\"y\" is used, but nothing defines it"),
        (&["y = Neg x", "y = Abs x"], "\"y\" is defined twice"),
    ] {
        assert_refused(load(model(graph(nodes))), words);
    }
}

#[test]
fn absurd_tensors_are_refused() {
    for (dims, words) in [
        (&[1 << 40, 1 << 40][..], "too large"),
        (&[0, i64::MAX], "too large"),
        (&[-1], "negative"),
        (&[1; 17], "17 axes"),
        (&[3], "4 bytes of data do not make"),
    ] {
        let weights = tensor("w", FLOAT, dims).with(9, [0; 4]);
        assert_refused(load(model(graph(&["y = Add x w"]).with(5, weights))), words);
    }
    let huge = graph(&["y = Neg x"]).with(11, port("z", FLOAT, &["9000000000"]));
    assert_refused(load(model(huge)), "an axis of 9000000000");
}

#[test]
fn values_are_read_from_every_typed_field() {
    let stored = |tensor| {
        run(&load(model(graph(&["y = Identity w"]).with(5, tensor))).unwrap(), &[floats(&[0.0])])
    };
    for (code, field, bits, dtype, value) in [
        (3, 5, -7, DType::I8, -7.0),
        (9, 5, 2, DType::Bool, 1.0),
        (10, 5, 0xc100, DType::F16, -2.5),
        (16, 5, 0x3fc0, DType::BF16, 1.5),
        (7, 7, -1 << 40, DType::I64, -(2f64.powi(40))),
        (12, 11, 4_000_000_000, DType::U32, 4e9),
    ] {
        let array = stored(tensor("w", code, &[]).int(field, bits));
        assert_eq!((array.dtype(), array.to_f64_vec()), (dtype, vec![value]));
    }
    let in_two_runs = tensor("w", FLOAT, &[2]).each(4, [[1.5], [2.5]].map(|run| float_bytes(&run)));
    assert_eq!(stored(in_two_runs), floats(&[1.5, 2.5]));
    let double = tensor("w", 11, &[]).with(10, 0.1f64.to_le_bytes());
    assert_eq!(stored(double), Array::from_slice(&[], &[0.1f64]).unwrap());
}

#[test]
fn nesting_works_up_to_its_limit() {
    let branch = |node| new().with(1, node).with(12, port("y", FLOAT, &[]));
    let nested = |depth| {
        let choice = (0..depth).fold(node("y = Neg x"), |inner, _| {
            let choice = with_subgraph(node("y = If yes"), "then_branch", &branch(inner));
            with_subgraph(choice, "else_branch", &branch(node("y = Abs x")))
        });
        load(model(graph(&[]).with(1, choice).with(5, tensor("yes", 9, &[]).int(5, 1))))
    };
    assert_eq!(run(&nested(MAX_NESTING).unwrap(), &[floats(&[3.0])]), floats(&[-3.0]));
    for depth in [MAX_NESTING + 1, 500] {
        assert_refused(nested(depth), "nest more than 24 deep");
    }
}

#[test]
fn metadata_is_kept_even_where_it_is_not_utf_8() {
    let file = model(graph(&["y = Relu x"]).with(2, "main"))
        .with(2, "maker")
        .with(3, "1.2")
        .with(4, "org.example")
        .int(5, 7)
        .with(6, b"caf\xe9")
        .with(8, new().with(1, "com.example").int(2, 3))
        .with(14, new().with(1, "rate").with(2, "22050"));
    let model = load(file).unwrap();
    let it = model.metadata();
    let texts = [&it.producer, &it.producer_version, &it.domain, &it.graph_name, &it.description];
    assert_eq!(texts, ["maker", "1.2", "org.example", "main", "caf\u{fffd}"]);
    assert_eq!(it.version, 7);
    assert_eq!(it.opsets, [("ai.onnx".into(), 17), ("com.example".into(), 3)].into());
    assert_eq!(it.properties, [("rate".into(), "22050".into())].into());
}
