//! Tiny models that ask for far more memory than the process may have.

use std::fs::File;
use std::path::Path;
use std::process::Command;

use zelith_graph::{Array, CpuExecutor, PlanOptions};
use zelith_onnx::{ErrorKind, Model};

use crate::write::*;

const CAP_KIB: usize = 256 << 10;
const MEBI: i64 = 1 << 20;

/// Runs the calling test again in a process whose address space is capped, and `test` only there.
fn under_a_cap(test: impl FnOnce()) {
    let capped = |program: &Path| {
        let mut shell = Command::new("sh");
        shell.args(["-c", &format!("ulimit -v {CAP_KIB} && exec \"$@\""), "sh"]).arg(program);
        shell.envs([("RAYON_NUM_THREADS", "2"), ("MALLOC_ARENA_MAX", "1")]);
        shell
    };
    zelith_rigs::in_own_process("a capped address space", capped, test);
}

fn integers(name: &str, dims: &[i64], values: &[i64]) -> Message {
    values.iter().fold(tensor(name, INT64, dims), |tensor, &value| tensor.int(7, value))
}

/// A graph of this node, for which `big` repeats the input to fill `shape` and `one` is `[1]`.
fn expanding(shape: &[i64], node: &str) -> Message {
    let constants = [integers("shape", &[shape.len() as i64], shape), integers("one", &[1], &[1])];
    graph(&["big = Expand x shape", node]).each(5, constants)
}

/// The output for an input of one, or the kind of the error.
fn outcome(graph: Message) -> Result<Array, ErrorKind> {
    let (model, inputs) = (load(model(graph)).unwrap(), [floats(&[1.0])]);
    let graph = specialize(&model, &inputs).map_err(|error| error.kind())?.graph;
    let plan = graph.plan(&PlanOptions::default()).unwrap();
    Ok(CpuExecutor::new().run(&plan, &inputs).map_err(|error| error.kind())?.remove(0))
}

#[test]
fn operators_whose_scratch_space_does_not_fit_are_refused() {
    under_a_cap(|| {
        let many_axes = [[4 * MEBI].as_slice(), &[1; 15]].concat();
        for (shape, node) in [
            (&[64 * MEBI][..], "y places = TopK big one"),
            (&[20 * MEBI], "y places = TopK big one"),
            (&[40 * MEBI], "y = Softmax big"),
            (&[40 * MEBI], "y = LayerNormalization big x"),
            (&[1, 1, 100 * MEBI], "y = Conv big big"),
            (&many_axes, "y = NonZero big"),
            (&[24 * MEBI], "y = Unique big"),
            (&[24 * MEBI], "y = Compress big big"),
        ] {
            assert_eq!(outcome(expanding(shape, node)), Err(ErrorKind::LimitExceeded), "{node}");
        }
    });
}

#[test]
fn a_product_needs_little_memory_besides_its_result() {
    under_a_cap(|| {
        let long_sum = outcome(expanding(&[40 * MEBI], "y = MatMul big big")).unwrap();
        assert_eq!(long_sum.to_f64_vec(), [(40 * MEBI) as f64]);
        let many = outcome(expanding(&[3 * MEBI, 1, 1], "y = MatMul big big")).unwrap();
        assert!(many.bytes() == float_bytes(&[1.0]).repeat(3 << 20));
    });
}

#[test]
fn a_loop_too_long_to_unroll_is_refused() {
    under_a_cap(|| {
        let inputs = ["trip", "go", "x"].map(|name| new().with(1, name));
        let outputs = ["go", "y"].map(|name| new().with(1, name));
        let body = new().each(11, inputs).each(12, outputs).with(1, node("y = Sin x"));
        let repeat = with_subgraph(node("y = Loop trips  x"), "body", &body);
        let graph = graph(&[]).with(1, repeat).with(5, integers("trips", &[], &[450_000]));
        assert_eq!(outcome(graph), Err(ErrorKind::LimitExceeded));
    });
}

#[test]
fn files_that_do_not_fit_are_refused() {
    under_a_cap(|| {
        let root = tempfile::tempdir().unwrap();
        let hollow = |name: &str, len: u64| {
            File::create(root.path().join(name)).unwrap().set_len(len).unwrap();
            root.path().join(name)
        };
        let kind = |path| Model::load(path).unwrap_err().kind();
        assert_eq!(kind(hollow("w.bin", 1 << 30)), ErrorKind::LimitExceeded);
        let location = new().with(1, "location").with(2, "w.bin");
        let weights = tensor("w", FLOAT, &[1 << 28]).with(13, location).int(14, 1);
        let path = root.path().join("model.onnx");
        std::fs::write(&path, model(graph(&["y = Add x w"]).with(5, weights))).unwrap();
        assert_eq!(kind(path), ErrorKind::LimitExceeded);
        assert_refused(Model::load(hollow("other.gguf", 1 << 32)), "not an ONNX model");
    });
}
