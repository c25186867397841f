"""A Llama decoder with past keys as an ONNX model."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto
from onnx_builder import Builder
from weights import read_floats


class Llama(Builder):
    """Spells the model in standard operators, with the inputs, outputs and weight layout of Optimum's export."""

    def __init__(self, folder: Path) -> None:
        super().__init__("llama")
        self.config: dict[str, Any] = json.loads((folder / "config.json").read_text())
        self.weights = read_floats(folder / "model.safetensors")
        self.heads, self.key_heads = self.config["num_attention_heads"], self.config["num_key_value_heads"]
        self.size = self.config["hidden_size"] // self.heads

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
