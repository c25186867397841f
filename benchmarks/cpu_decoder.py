"""A Llama decoder with past keys as an ONNX file, and onnxruntime's side of `cpu.py decoder`.

Usage: `cpu_decoder.py MODEL OUTPUT COUNT PROMPT...`. It answers as the example `time_decoder` does.
"""

import itertools
import json
import os
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from cpu_onnxruntime import open_session
from onnx import TensorProto, helper, numpy_helper
from weights import read_floats

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
# "The history of the printing press begins"
PROMPT = [504, 1463, 282, 260, 7510, 1757, 5634]
TOKENS = 40

Arrays = dict[str, np.ndarray]


class Llama:
    """Spells the model in standard operators, with the inputs, outputs and weight layout of Optimum's export."""

    def __init__(self, folder: Path) -> None:
        self.config: dict[str, Any] = json.loads((folder / "config.json").read_text())
        self.weights = read_floats(folder / "model.safetensors")
        self.heads, self.key_heads = self.config["num_attention_heads"], self.config["num_key_value_heads"]
        self.size = self.config["hidden_size"] // self.heads
        opsets = [helper.make_opsetid("", 17)]
        self.model = helper.make_model(onnx.GraphProto(name="llama"), ir_version=8, opset_imports=opsets)
        self.graph = self.model.graph

    def op(self, kind: str, *operands: Any, name: str = "", **attributes: Any) -> str:
        """Adds a node. An operand that is no name becomes a constant."""
        names = [x if isinstance(x, str) else self.constant(np.asarray(x)) for x in operands]
        name = name or f"{kind}_{len(self.graph.node)}"
        self.graph.node.append(helper.make_node(kind, names, [name], name, **attributes))
        return name

    def constant(self, array: np.ndarray) -> str:
        name = f"constant_{len(self.graph.initializer)}"
        array = array.astype("f4" if array.dtype.kind == "f" else "i8")
        self.graph.initializer.append(numpy_helper.from_array(array, name))
        return name

    def input(self, name: str, dtype: int, shape: list[str | int]) -> str:
        self.graph.input.append(helper.make_tensor_value_info(name, dtype, shape))
        return name

    def output(self, name: str, shape: list[str | int]) -> str:
        self.graph.output.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, shape))
        return name

    def linear(self, x: str, name: str) -> str:
        return self.op("MatMul", x, self.weights[f"{name}.weight"].T)

    def norm(self, x: str, name: str) -> str:
        op = self.op
        root = op("Sqrt", op("Add", op("ReduceMean", op("Pow", x, 2.0), axes=[-1]), self.config["rms_norm_eps"]))
        return op("Mul", self.weights[f"{name}.weight"], op("Div", x, root))

    def mask(self, ids: str, given: str) -> str:
        op = self.op
        tokens, total = (op("Gather", op("Shape", x), 1) for x in [ids, given])
        rows = op("Unsqueeze", op("Range", op("Sub", total, tokens), total, 1), [1])
        is_real = op("Cast", op("Unsqueeze", given, [1, 2]), to=TensorProto.BOOL)
        is_earlier = op("LessOrEqual", op("Range", 0, total, 1), rows)
        return op("Where", op("And", is_earlier, is_real), 0.0, np.finfo("f4").min)

    def attention(self, x: str, layer: int, angles: list[str], mask: str) -> str:
        op, size, name = self.op, self.size, f"model.layers.{layer}.self_attn"

        def heads(projection: str) -> str:
            apart = op("Reshape", self.linear(x, f"{name}.{projection}"), [0, 0, -1, size])
            return op("Transpose", apart, perm=[0, 2, 1, 3])

        def rope(x: str) -> str:
            first, second = (op("Slice", x, [start], [start + size // 2], [3]) for start in [0, size // 2])
            rotated = op("Concat", op("Neg", second), first, axis=-1)
            return op("Add", op("Mul", x, angles[0]), op("Mul", rotated, angles[1]))

        def with_past(kind: str, new: str) -> str:
            past = self.input(
                f"past_key_values.{layer}.{kind}", TensorProto.FLOAT, ["batch", self.key_heads, "past", size]
            )
            output = self.output(f"present.{layer}.{kind}", ["batch", self.key_heads, "total", size])
            present = op("Unsqueeze", op("Concat", past, new, axis=2, name=output), [2])
            repeated = op("Expand", present, [1, 1, self.heads // self.key_heads, 1, 1])
            return op("Reshape", repeated, [0, self.heads, -1, size])

        keys, values = with_past("key", rope(heads("k_proj"))), with_past("value", heads("v_proj"))
        scores = op("Mul", op("MatMul", rope(heads("q_proj")), op("Transpose", keys, perm=[0, 1, 3, 2])), size**-0.5)
        mixed = op("MatMul", op("Softmax", op("Add", scores, mask), axis=-1), values)
        return self.linear(op("Reshape", op("Transpose", mixed, perm=[0, 2, 1, 3]), [0, 0, -1]), f"{name}.o_proj")

    def build(self) -> onnx.ModelProto:
        op, embeddings = self.op, self.weights["model.embed_tokens.weight"]
        ids = self.input("input_ids", TensorProto.INT64, ["batch", "tokens"])
        mask = self.mask(ids, self.input("attention_mask", TensorProto.INT64, ["batch", "total"]))
        positions = self.input("position_ids", TensorProto.INT64, ["batch", "tokens"])
        frequencies = np.tile(self.config["rope_theta"] ** -(np.arange(0, self.size, 2) / self.size), 2)
        turns = op("Mul", op("Cast", op("Unsqueeze", positions, [1, 3]), to=TensorProto.FLOAT), frequencies)
        angles = [op("Cos", turns), op("Sin", turns)]
        logits = self.output("logits", ["batch", "tokens", len(embeddings)])

        x = op("Gather", embeddings, ids)
        for layer in range(self.config["num_hidden_layers"]):
            name = f"model.layers.{layer}"
            x = op("Add", x, self.attention(self.norm(x, f"{name}.input_layernorm"), layer, angles, mask))
            normed = self.norm(x, f"{name}.post_attention_layernorm")
            gate, up = self.linear(normed, f"{name}.mlp.gate_proj"), self.linear(normed, f"{name}.mlp.up_proj")
            x = op("Add", x, self.linear(op("Mul", op("Mul", gate, op("Sigmoid", gate)), up), f"{name}.mlp.down_proj"))
        op("MatMul", self.norm(x, "model.norm"), embeddings.T, name=logits)
        return self.model


def write_llama(folder: Path, path: Path) -> None:
    """From a folder with `config.json` and `model.safetensors`, whose embeddings are tied. This needs no PyTorch."""
    onnx.save(Llama(folder).build(), path)


class Greedy:
    """onnxruntime's usual loop, in which each run's presents are given back as the next run's pasts."""

    def __init__(self, model: Path, threads: int) -> None:
        self.session = open_session(model, threads, optimize=True)
        self.names = {port.name for port in self.session.get_inputs()}
        pasts = [port for port in self.session.get_inputs() if port.name.startswith("past")]
        self.past = {port.name: np.zeros((1, port.shape[1], 0, port.shape[3]), "f4") for port in pasts}
        self.outputs = ["logits"] + [name.replace("past_key_values", "present") for name in self.past]

    def truncate(self, tokens: int) -> None:
        self.past = {name: np.ascontiguousarray(past[:, :, :tokens]) for name, past in self.past.items()}

    def next_token(self, tokens: list[int]) -> int:
        past = next(iter(self.past.values())).shape[2]
        total = past + len(tokens)
        rows = {"input_ids": tokens, "attention_mask": [1] * total, "position_ids": list(range(past, total))}
        inputs = {name: np.array([row], "i8") for name, row in rows.items() if name in self.names}
        logits, *presents = self.session.run(self.outputs, inputs | self.past)
        self.past = dict(zip(self.past, presents, strict=True))
        return int(logits[0, -1].argmax())

    def tokens(self, prompt: list[int], count: int) -> list[int]:
        tokens = [self.next_token(prompt)]
        while len(tokens) < count:
            tokens.append(self.next_token(tokens[-1:]))
        return tokens


def main() -> None:
    count, *prompt = map(int, sys.argv[3:])
    decoder = Greedy(Path(sys.argv[1]), int(os.environ["RAYON_NUM_THREADS"]))
    tokens = decoder.tokens(prompt, count)
    Path(sys.argv[2]).write_text(" ".join(map(str, tokens)))
    for _, place in zip(sys.stdin, itertools.cycle(range(count - 1))):
        decoder.truncate(len(prompt) + place)
        start = time.perf_counter()
        decoder.next_token([tokens[place]])
        print((time.perf_counter() - start) * 1000, flush=True)


if __name__ == "__main__":
    main()
