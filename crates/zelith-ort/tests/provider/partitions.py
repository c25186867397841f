# mypy: allow-untyped-defs
"""Which nodes the provider claims, and what crosses between it and onnxruntime."""

import tempfile

import ml_dtypes
import numpy as np
import onnx
import onnxruntime as ort
from support import INFO, executed, main, parse, raises, random, reference, same_type_error, session


def strings(device="cpu"):
    model = parse("""(float[n] x, string[n] suffix) => (float[n] y) {
        rounded = Round(x)
        whole = Cast<to = 6>(rounded)
        text = Cast<to = 8>(whole)
        joined = StringConcat(text, suffix)
        number = Cast<to = 1>(joined)
        y = Mul(number, rounded)
    }""")
    inputs = {"x": 10 * random(3), "suffix": np.array(["1", ".5", "e2"], object)}
    assert executed(model, inputs, device=device, log=INFO) == (2, {"Cast", "StringConcat"})
    with raises("fallback to CPU EP has been explicitly disabled"):
        session(model, device=device)


def refused_attribute():
    for length in ["8", "n"]:
        model = parse(f"""(float[1, 2, {length}] x) => (float[1, 2, m] y) {{
            pooled = AveragePool<
                kernel_shape = [2], strides = [2], dilations = [2], ceil_mode = 1, count_include_pad = 1
            >(x)
            y = Tanh(pooled)
        }}""")
        assert executed(model, {"x": random(1, 2, 8)}) == (1, {"AveragePool"})
    # This takes none of the lengths that are tried, which is no reason to leave it.
    model = parse("(float[n] x) => (float[7, 5] y) <int64[2] shape = {7, 5}> { y = Reshape(x, shape) }")
    assert executed(model, {"x": random(35)}) == (1, set())


def control_flow():
    model = parse("""(float[2] x, bool flag, int64 count) => (float[2] y) <float[2] w = {2, 3}, bool on = {1}> {
        start = Tanh(x)
        chosen = If(flag) <
            then_branch = yes () => (float[2] a) { a = Mul(start, w) },
            else_branch = no () => (float[2] b) { b = Sub(start, w) }
        >
        looped = Loop(count, on, chosen) <
            body = step (int64 i, bool go, float[2] before) => (bool still, float[2] after) {
                still = Identity(go)
                wave = Sin(before)
                after = Add(wave, w)
            }
        >
        y = Div(looped, w)
    }""")
    runs = [{"x": random(2), "flag": np.array(flag), "count": np.array(3)} for flag in (True, False)]
    ours, others = executed(model, *runs)
    assert ours == len(runs) * (3 + 3) and others <= {"If", "Loop", "Identity"}, (ours, others)
    whole = session(model, device="cpu")
    for inputs in runs:
        assert same_type_error(whole.run(None, inputs)[0], reference(model).run(None, inputs)[0]) < 1e-5


def function_with_a_body():
    model = parse("""(float[2] x, bool flag) => (float[4] y) {
        chosen = If(flag) <
            then_branch = yes () => (float[2] c) { c = Cos(x) },
            else_branch = no () => (float[2] d) { d = Sin(x) }
        >
        pair = SequenceConstruct(x, chosen)
        mapped = SequenceMap<body = each (float[2] a) => (float[2] b) { b = Tanh(a) }>(pair)
        y = ConcatFromSequence<axis = 0>(mapped)
    }""")
    ours, others = executed(model, {"x": random(2), "flag": np.array(True)})
    assert ours == 3 and not others & {"Cos", "Tanh"}, (ours, others)


def changing_values():
    model = parse("""(float[6] x, int64[2] shape, float[1] scale) => (float[a, b] y) <float[1] scale = {2}> {
        scaled = Mul(x, scale)
        y = Reshape(scaled, shape)
    }""")
    shape = np.zeros(2, np.int64)
    ready = session(model, device="cpu")
    for rows, scale in [(2, {}), (3, {"scale": np.float32([5])}), (2, {})]:
        # The same memory each time, so a plan that had only borrowed it would seem to fit.
        shape[:] = rows, 6 // rows
        [y] = ready.run(None, {"x": random(6), "shape": shape, **scale})
        np.testing.assert_array_equal(y, random(6).reshape(shape) * scale.get("scale", 2))


def optimised_and_quantized():
    header = '<ir_version: 10, opset_import: ["": 21, "com.microsoft": 1]> test'
    model = onnx.parser.parse_model(f"""{header} (float[n, 32] x) => (float[n, 32] y) {{
        weights = DequantizeLinear<axis = 0, block_size = 16>(codes, scales)
        product = MatMul(x, weights)
        wave = com.microsoft.BiasGelu(product, bias)
        y = com.microsoft.SkipLayerNormalization(wave, x, bias)
    }}""")
    codes = np.clip(4 * random(32, 32), -8, 7).astype(np.int8).astype(ml_dtypes.int4)
    for name, array in {"codes": codes, "scales": random(2, 32), "bias": random(32)}.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    # onnxruntime would otherwise fuse the first two nodes into one that quantizes the activations.
    plain = ort.SessionOptions()
    plain.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    stored, inputs = model.SerializeToString(), {"x": random(3, 32)}
    [want] = ort.InferenceSession(stored, plain).run(None, inputs)
    assert same_type_error(session(stored).run(None, inputs)[0], want) < 1e-5


def external_weights():
    graph = """(float[n, 32] x, int64 at) => (float[n, 32] y, float[a, 32] z) {
        y = MatMul(x, w)
        pair = SequenceConstruct(y, w)
        z = SequenceAt(pair, at)
    }"""
    model = onnx.load_from_string(parse(graph))
    model.graph.initializer.append(onnx.numpy_helper.from_array(random(32, 32), "w"))
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(model, f"{folder}/model.onnx", save_as_external_data=True, location="weights")
        inputs = {"x": random(3, 32), "at": np.array(1)}
        assert executed(f"{folder}/model.onnx", inputs) == (1, {"SequenceConstruct", "SequenceAt"})


main(globals())
