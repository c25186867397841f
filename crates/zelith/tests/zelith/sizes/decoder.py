"""Writes two small decoders with past keys, node for node as PyTorch's exporter spells them.

Usage: decoder.py FOLDER PAST... For each model and each past length, it also saves one step's
inputs and onnxruntime's logits. It imports benchmarks/onnx_builder.py.
"""

import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, numpy_helper
from onnx_builder import Builder

LAYERS, HEADS, HEAD_SIZE, VOCABULARY, POSITIONS = 2, 4, 64, 96, 1024
HIDDEN = HEADS * HEAD_SIZE
LOWEST = np.finfo(np.float32).min
END = np.iinfo(np.int64).max


class Exporter(Builder):
    def __init__(self, key_heads: int) -> None:
        super().__init__("decoder")
        self.key_heads = key_heads
        self.random = np.random.default_rng(0)

    def weights(self, *shape: int) -> str:
        return self.constant(self.random.normal(0, shape[0] ** -0.5, shape))

    def export(self, name: str, value: str) -> None:
        self.output(self.op("Identity", value, name=name), None)

    def length(self, x: str, axis: int) -> str:
        return self.op("Gather", self.op("Shape", x), axis)

    def shape(self, *lengths: str | int) -> str:
        return self.op("Concat", *[self.op("Unsqueeze", n, [0]) for n in lengths], axis=0)

    def past(self, layer: int, kind: str) -> str:
        shape: list[str | int] = ["batch", self.key_heads, "past", HEAD_SIZE]
        return self.input(f"past_key_values.{layer}.{kind}", TensorProto.FLOAT, shape)

    def heads(self, x: str, count: int) -> str:
        projected = self.op("MatMul", x, self.weights(HIDDEN, count * HEAD_SIZE))
        shape = self.shape(self.length(x, 0), self.length(x, 1), count, HEAD_SIZE)
        return self.op("Transpose", self.op("Reshape", projected, shape), perm=[0, 2, 1, 3])

    def append(self, layer: int, kind: str, past: str, new: str) -> str:
        present = self.op("Concat", past, new, axis=-2)
        self.export(f"present.{layer}.{kind}", present)
        return present

    def attend(self, x: str, scores: str, values: str) -> str:
        mixed = self.op("MatMul", self.op("Softmax", scores, axis=-1), values)
        mixed = self.op("Transpose", mixed, perm=[0, 2, 1, 3])
        mixed = self.op("Reshape", mixed, self.op("Shape", x))
        return self.op("Add", x, self.op("MatMul", mixed, self.weights(HIDDEN, HIDDEN)))

    def start(self) -> tuple[str, str, list[tuple[str, str]], str]:
        """The embedded tokens, the mask, each layer's past, and the new tokens' positions."""
        ids = self.input("input_ids", TensorProto.INT64, ["batch", "tokens"])
        mask = self.input("attention_mask", TensorProto.INT64, ["batch", "total"])
        pasts = [(self.past(layer, "key"), self.past(layer, "value")) for layer in range(LAYERS)]
        first = self.length(pasts[0][0], 2)
        positions = self.op("Range", first, self.op("Add", first, self.length(ids, 1)), 1)
        return self.op("Gather", self.weights(VOCABULARY, HIDDEN), ids), mask, pasts, positions

    def finish(self, x: str) -> onnx.ModelProto:
        self.export("logits", self.op("MatMul", x, self.weights(HIDDEN, VOCABULARY)))
        return self.model


def llama() -> onnx.ModelProto:
    """Grouped heads, RoPE, and a causal mask that is built from the lengths."""
    e = Exporter(key_heads=2)
    op = e.op
    x, mask, pasts, positions = e.start()
    batch, tokens, total = e.length(x, 0), e.length(x, 1), e.length(mask, 1)

    lowest = numpy_helper.from_array(np.array([LOWEST]))
    future = op("Greater", op("Range", 0, total, 1), op("Reshape", positions, [-1, 1]))
    causal = op("ConstantOfShape", e.shape(tokens, total), value=lowest)
    causal = op("Mul", causal, op("Cast", future, to=TensorProto.FLOAT))
    causal = op("Expand", op("Unsqueeze", causal, [0, 1]), e.shape(batch, 1, 1, 1))
    given = op("Cast", op("Unsqueeze", mask, [1, 2]), to=TensorProto.FLOAT)
    bias = op("Where", op("Equal", op("Add", causal, given), 0.0), LOWEST, causal)

    position_ids = e.input("position_ids", TensorProto.INT64, ["batch", "tokens"])
    frequencies = 1e4 ** -(np.arange(0, HEAD_SIZE, 2) / HEAD_SIZE).reshape(1, -1, 1)
    times = op("Cast", op("Unsqueeze", position_ids, [1]), to=TensorProto.FLOAT)
    angles = op("Transpose", op("MatMul", frequencies, times), perm=[0, 2, 1])
    angles = op("Concat", angles, angles, axis=-1)
    cos, sin = (op("Unsqueeze", op(kind, angles), [1]) for kind in ["Cos", "Sin"])

    def rope(x: str) -> str:
        first = op("Slice", x, [0], [HEAD_SIZE // 2], [3])
        second = op("Slice", x, [HEAD_SIZE // 2], [END], [3])
        rotated = op("Concat", op("Neg", second), first, axis=-1)
        return op("Add", op("Mul", x, cos), op("Mul", rotated, sin))

    def norm(x: str) -> str:
        variance = op("ReduceMean", op("Pow", x, 2.0), axes=[-1])
        scaled = op("Mul", x, op("Div", 1.0, op("Sqrt", op("Add", variance, 1e-6))))
        return op("Mul", e.random.normal(1, 0.1, HIDDEN), scaled)

    def repeat(x: str) -> str:
        groups = e.shape(batch, e.key_heads, HEADS // e.key_heads, e.length(x, 2), HEAD_SIZE)
        repeated = op("Expand", op("Unsqueeze", x, [2]), groups)
        return op("Reshape", repeated, e.shape(batch, HEADS, e.length(x, 2), HEAD_SIZE))

    for layer, (past_keys, past_values) in enumerate(pasts):
        normed = norm(x)
        keys = repeat(e.append(layer, "key", past_keys, rope(e.heads(normed, e.key_heads))))
        values = repeat(e.append(layer, "value", past_values, e.heads(normed, e.key_heads)))
        queries = op("Mul", rope(e.heads(normed, HEADS)), HEAD_SIZE**-0.25)
        turned = op("Mul", op("Transpose", keys, perm=[0, 1, 3, 2]), HEAD_SIZE**-0.25)
        in_use = op("Slice", bias, [0], e.shape(e.length(keys, 2)), [3])
        x = e.attend(x, op("Add", op("MatMul", queries, turned), in_use), values)
        normed = norm(x)
        gate, up = (op("MatMul", normed, e.weights(HIDDEN, HIDDEN)) for _ in range(2))
        gated = op("Mul", op("Mul", gate, op("Sigmoid", gate)), up)
        x = op("Add", x, op("MatMul", gated, e.weights(HIDDEN, HIDDEN)))
    return e.finish(norm(x))


def gpt2() -> onnx.ModelProto:
    """Learned positions, and a causal mask that is sliced from a stored triangle."""
    e = Exporter(key_heads=HEADS)
    op = e.op
    x, mask, pasts, positions = e.start()
    x = op("Add", x, op("Gather", e.weights(POSITIONS, HIDDEN), op("Unsqueeze", positions, [0])))
    given = op("Cast", op("Unsqueeze", mask, [1, 2]), to=TensorProto.FLOAT)
    bias = op("Mul", op("Sub", 1.0, given), LOWEST)
    e.graph.initializer.append(numpy_helper.from_array(np.tri(POSITIONS, dtype=bool)[None, None], "triangle"))

    def norm(x: str) -> str:
        return op("LayerNormalization", x, e.random.normal(1, 0.1, HIDDEN), e.weights(HIDDEN))

    for layer, (past_keys, past_values) in enumerate(pasts):
        normed = norm(x)
        keys = e.append(layer, "key", past_keys, e.heads(normed, HEADS))
        values = e.append(layer, "value", past_values, e.heads(normed, HEADS))
        scores = op("MatMul", e.heads(normed, HEADS), op("Transpose", keys, perm=[0, 1, 3, 2]))
        total = e.length(keys, 2)
        first = e.shape(op("Sub", total, e.length(x, 1)), 0)
        seen = op("Slice", "triangle", first, e.shape(total, total), [2, 3])
        scores = op("Where", seen, op("Div", scores, HEAD_SIZE**0.5), LOWEST)
        x = e.attend(x, op("Add", scores, bias), values)
        wide = op("MatMul", norm(x), e.weights(HIDDEN, HIDDEN))
        gate = op("Add", op("Erf", op("Div", wide, 2**0.5)), 1.0)
        gelu = op("Mul", op("Mul", wide, gate), 0.5)
        x = op("Add", x, op("MatMul", gelu, e.weights(HIDDEN, HIDDEN)))
    return e.finish(norm(x))


def save_step(folder: Path, name: str, past: int) -> None:
    session = onnxruntime.InferenceSession(folder / f"{name}.onnx")
    random = np.random.default_rng(past)
    mask = np.ones((1, past + 1), np.int64)
    mask[0, : past // 4] = 0
    known = {"input_ids": [[7]], "attention_mask": mask, "position_ids": [[past]]}
    arrays: dict[str, np.ndarray] = {}
    for port in session.get_inputs():
        if port.name in known:
            arrays[port.name] = np.array(known[port.name], np.int64)
        else:
            shape = (1, port.shape[1], past, HEAD_SIZE)
            arrays[port.name] = random.normal(size=shape).astype(np.float32)
    arrays["logits"] = session.run(["logits"], arrays)[0]
    for port, array in arrays.items():
        array.tofile(folder / f"{name}-{past}-{port}")


def main() -> None:
    folder = Path(sys.argv[1])
    for name, model in [("llama", llama()), ("gpt2", gpt2())]:
        onnx.save(model, folder / f"{name}.onnx")
        for past in sys.argv[2:]:
            save_step(folder, name, int(past))


main()
