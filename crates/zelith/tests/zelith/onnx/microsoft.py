"""Writes cases of onnxruntime's own operators, and of quantized tensors, into a folder with its results.

cases.json lists them. A name starts with "integer" if the product must be of bytes, with "small" if the weights must
stay so, and with "unfused" if attention may store its scores.
"""

import itertools
import json
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
from onnx import helper
from records import Case, record

FOLDER = Path(sys.argv[1])
HALF = 1e-2
random = np.random.default_rng(0)
numbers = itertools.count()


@dataclass(eq=False)
class Input:
    """An operand that a run is given. A bare array is stored in the model."""

    array: np.ndarray


@dataclass(eq=False)
class Node:
    """An operator with its operands. As an operand itself, it stands for its first output."""

    domain: str
    operator: str
    operands: tuple[Any, ...]
    attributes: dict[str, Any]
    spare_outputs: int = 0


def microsoft(operator: str, *operands: Any, **attributes: Any) -> Node:
    return Node("com.microsoft", operator, operands, attributes)


def standard(operator: str, *operands: Any, **attributes: Any) -> Node:
    return Node("", operator, operands, attributes)


@dataclass
class Builder:
    nodes: list[onnx.NodeProto] = field(default_factory=list)
    stored: list[onnx.TensorProto] = field(default_factory=list)
    inputs: dict[str, np.ndarray] = field(default_factory=dict)

    def name_of(self, operand: Any) -> str:
        if operand is None:
            return ""
        name = f"v{next(numbers)}"
        if isinstance(operand, Node):
            self.add(operand, [name, *(f"{name}.{place}" for place in range(operand.spare_outputs))])
        elif isinstance(operand, Input):
            self.inputs[name] = operand.array
        elif isinstance(operand, onnx.TensorProto):
            self.stored.append(operand)
            return operand.name
        else:
            self.stored.append(onnx.numpy_helper.from_array(np.asarray(operand), name))
        return name

    def add(self, node: Node, outputs: list[str]) -> None:
        operands = [self.name_of(operand) for operand in node.operands]
        self.nodes.append(helper.make_node(node.operator, operands, outputs, domain=node.domain, **node.attributes))

    def model(self, outputs: list[onnx.ValueInfoProto]) -> onnx.ModelProto:
        inputs = [declare(name, array) for name, array in self.inputs.items()]
        graph = helper.make_graph(self.nodes, "case", inputs, outputs, self.stored)
        opsets = [helper.make_opsetid("", 25), helper.make_opsetid("com.microsoft", 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=13)


def declare(name: str, array: np.ndarray) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)


def store(data: bytes) -> str:
    path = FOLDER / f"{next(numbers)}.bin"
    path.write_bytes(data)
    return str(path)


def case(name: str, node: Node, outputs: str = "y", error: float = 2e-5, like: Node | None = None) -> Case:
    """`outputs` has `_` for one that is left out, and `error` is a share of each output's largest value.

    onnxruntime runs `like` in place of a node that it has no CPU kernel for.
    """
    slots = [output.strip("_") for output in outputs.split()]
    names = [slot for slot in slots if slot]
    tested, reference = Builder(), Builder()
    tested.add(node, slots)
    reference.add(like or node, slots)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    # onnxruntime infers the type of every output but attention's scores.
    scores = helper.make_tensor_value_info("scores", onnx.TensorProto.FLOAT, None)
    model = reference.model([scores if it == "scores" else helper.make_empty_tensor_value_info(it) for it in names])
    results = onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, reference.inputs)
    assert all(np.isfinite(result).all() for result in results) and results[0].any(), name
    declared = tested.model(list(map(declare, names, results)))
    least = min(float(np.abs(result).max()) for result in results if result.any())
    return record(f"{node.operator}: {name}", declared, (tested.inputs.values(), results), store, error, error * least)


def floats(*shape: int, dtype: Any = np.float32) -> np.ndarray:
    return random.uniform(-1, 1, shape).astype(dtype)


def given(*shape: int, dtype: Any = np.float32) -> Input:
    return Input(floats(*shape, dtype=dtype))


def scales(*shape: int, dtype: Any = np.float32) -> np.ndarray:
    return np.asarray(random.uniform(0.004, 0.012, shape)).astype(dtype)


def codes(dtype: Any, *shape: int) -> np.ndarray:
    """Signed bytes stay within 64, beyond which onnxruntime's sums saturate on processors without VNNI."""
    low, high = (-64, 64) if dtype == np.int8 else (0, 256)
    return np.asarray(random.integers(low, high, shape)).astype(dtype)


def gelus() -> Iterator[Case]:
    for dtype, error in [(np.float32, 2e-5), (np.float16, HALF)]:
        x, bias, kind = Input(4 * floats(2, 3, 8, dtype=dtype)), floats(8, dtype=dtype), dtype.__name__
        yield case(kind, microsoft("Gelu", x), error=error)
        yield case(kind, microsoft("BiasGelu", x, bias), error=error)
        yield case(kind, microsoft("FastGelu", x), error=error)
        yield case(f"bias in {kind}", microsoft("FastGelu", x, bias), error=error)
        yield case(kind, microsoft("QuickGelu", x), error=error)
    x, bias, weights = given(2, 3, 8), floats(8), floats(8, 8)
    yield case("alpha", microsoft("QuickGelu", x, alpha=1.0))
    left, right = (standard("Slice", standard("Add", x, bias), [at], [at + 4], [2]) for at in (0, 4))
    yield case("plain", microsoft("BiasSplitGelu", x, bias), like=standard("Mul", left, standard("Gelu", right)))
    for name, term in [("plain", None), ("bias", bias)]:
        apart = microsoft("FastGelu", standard("MatMul", x, weights), term)
        yield case(name, microsoft("GemmFastGelu", x, weights, term), like=apart)


def norms() -> Iterator[Case]:
    x, gamma, beta, bias = given(2, 3, 8), floats(8), floats(8), floats(8)
    for operator, shift in [("SkipLayerNormalization", [beta]), ("SkipSimplifiedLayerNormalization", [])]:
        for shape in [(2, 3, 8), (1, 3, 8), (3, 8)]:
            yield case(f"skip {shape}", microsoft(operator, x, given(*shape), gamma))
        yield case("rows", microsoft(operator, given(5, 8), given(5, 8), gamma, *shift))
        full = microsoft(operator, x, given(2, 3, 8), gamma, *shift, bias, epsilon=0.1)
        yield case("bias and sum", full, "y _ _ sum")
        yield case("statistics", full, "y mean inverse")
        halves = [given(2, 3, 8, dtype=np.float16) for _ in range(2)]
        yield case("float16", microsoft(operator, *halves, gamma.astype(np.float16)), "y _ _ sum", HALF)
    yield case("plain", standard("SimplifiedLayerNormalization", x, gamma))
    yield case("axis", standard("SimplifiedLayerNormalization", x, floats(3, 8), axis=1, epsilon=0.1), "y inverse")

    def ids(count: int, rows: int = 2) -> Input:
        return Input(random.integers(0, count, (rows, 5), np.int32))

    words, places, segments = floats(20, 8), floats(9, 8), floats(2, 8)
    mask = Input(np.array([[1, 1, 1, 0, 0], [1, 1, 1, 1, 1]], np.int32))
    bare = microsoft("EmbedLayerNormalization", ids(20), None, words, places, None, gamma, beta)
    yield case("no segments", bare, "y lengths")
    for name, positions in [("mask", None), ("positions", ids(9)), ("shared positions", ids(9, 1))]:
        operands = ids(20), ids(2), words, places, segments, gamma, beta, mask, positions
        yield case(name, microsoft("EmbedLayerNormalization", *operands, epsilon=0.1), "y lengths sum")


def fused_products() -> Iterator[Case]:
    def stored(rows: int, columns: int, transposed: int, rows_first: int) -> Input:
        rows, columns = (columns, rows) if transposed else (rows, columns)
        return given(rows, 2, 3, columns) if rows_first else given(2, 3, rows, columns)

    for a, b, batch_a, batch_b in itertools.product([0, 1], repeat=4):
        flags = {"transA": a, "transB": b, "transBatchA": batch_a, "transBatchB": batch_b}
        operands = stored(4, 5, a, batch_a), stored(5, 6, b, batch_b)
        yield case(str(flags), microsoft("FusedMatMul", *operands, alpha=0.5, **flags))
    yield case("vector", microsoft("FusedMatMul", given(5), floats(2, 6, 5), transA=1, transB=1))
    yield case("broadcast", microsoft("FusedMatMul", given(2, 4, 5), floats(5, 6)))

    gemms: dict[str, dict[str, float]] = {
        "Relu": {},
        "Tanh": {},
        "Sigmoid": {},
        "Softplus": {},
        "Softsign": {},
        "Elu": {"activation_alpha": 0.7},
        "LeakyRelu": {"activation_alpha": 0.2},
        "ThresholdedRelu": {"activation_alpha": 0.3},
        "HardSigmoid": {"activation_alpha": 0.4, "activation_beta": 0.3},
        "ScaledTanh": {"activation_alpha": 1.5, "activation_beta": 0.6},
        "Selu": {"activation_alpha": 1.2, "activation_gamma": 0.8},
    }
    for name, parameters in gemms.items():
        yield case(name, microsoft("FusedGemm", given(4, 5), floats(5, 6), floats(6), activation=name, **parameters))
    settings = {"transA": 1, "transB": 1, "alpha": 0.5, "beta": 2.0, "activation": "Relu"}
    yield case("transposed", microsoft("FusedGemm", given(5, 4), floats(6, 5), floats(4, 1), **settings))

    images = given(2, 4, 6, 5)
    convs = {"Relu": None, "Tanh": None, "Sigmoid": None, "LeakyRelu": [0.2], "Clip": [-0.5, 1.0]}
    for name, values in {**convs, "HardSigmoid": [0.4, 0.3]}.items():
        conv = microsoft("FusedConv", images, floats(6, 4, 3, 3), floats(6), activation=name, activation_params=values)
        yield case(name, conv)
    window = {"group": 2, "pads": [1, 0, 1, 2], "strides": [2, 1], "dilations": [1, 2], "activation": "Relu"}
    yield case("sum", microsoft("FusedConv", images, floats(6, 2, 3, 2), floats(6), given(2, 6, 3, 5), **window))
    yield case("no activation", microsoft("FusedConv", images, floats(6, 4, 3, 3), auto_pad="SAME_UPPER"))


def integer_products() -> Iterator[Case]:
    for dtype, columns, extras in itertools.product([np.uint8, np.int8], [(), (12,)], [False, True]):
        name = f"integer {dtype.__name__}, scales {columns}, zero points and bias {extras}"
        weights, scale = codes(dtype, 20, 12), scales(*columns)
        zero, bias = (codes(dtype, *columns), floats(12)) if extras else (None, None)
        yield case(name, microsoft("DynamicQuantizeMatMul", given(2, 3, 20), weights, scale, zero, bias))
        x, x_zero = Input(codes(dtype, 2, 3, 20)), Input(codes(dtype)) if extras else None
        yield case(name, microsoft("MatMulIntegerToFloat", x, weights, Input(scales()), scale, x_zero, zero, bias))
    mixed = Input(codes(np.uint8, 2, 3, 20)), Input(codes(np.int8, 2, 20, 4)), scales(1), scales(1), codes(np.uint8, 1)
    yield case("integers of mixed signs in a batch", microsoft("MatMulIntegerToFloat", *mixed))


def quantized_lstms() -> Iterator[Case]:
    def lstm(dtype: Any, per_output: bool, extras: list[Any], direction: str, **attributes: Any) -> Node:
        count = 2 if direction == "bidirectional" else 1
        shape = (count, 24) if per_output else (count,)
        zero = np.full(shape, 120 if dtype == np.uint8 else 0, dtype)
        weights = codes(dtype, count, 5, 24), codes(dtype, count, 6, 24)
        operands = given(4, 2, 5), *weights, *extras, scales(*shape), zero, scales(*shape), zero
        return microsoft("DynamicQuantizeLSTM", *operands, hidden_size=6, direction=direction, **attributes)

    bare = [None] * 5
    for dtype, per_output in itertools.product([np.uint8, np.int8], [False, True]):
        extras = [floats(2, 48), None, given(2, 2, 6), given(2, 2, 6), floats(2, 18)]
        both = lstm(dtype, per_output, extras, "bidirectional")
        yield case(f"integer {dtype.__name__}, scales by output {per_output}", both, "y last memory", 1e-4)
    yield case("reverse", lstm(np.uint8, False, bare, "reverse", clip=0.5), error=1e-4)
    chosen = {"activations": ["HardSigmoid", "Tanh", "Softsign"], "activation_alpha": [0.3], "activation_beta": [0.4]}
    yield case("activations", lstm(np.int8, True, bare, "forward", input_forget=1, **chosen), error=1e-4)
    # What a finished sequence leaves in its row of the state moves the range that the others are quantized in.
    lengths = [None, Input(np.array([4, 2], np.int32)), None, None, None]
    yield case("lengths", lstm(np.uint8, False, lengths, "bidirectional"), "y last memory", 1e-2)


def integers(*values: Any) -> Input:
    return Input(np.array(values, np.int32))


def padding_masks(keys: int) -> dict[str, Input | None]:
    """For two sequences of three queries."""
    by_query = random.integers(0, 2, (2, 3, keys), np.int32)
    by_query[..., 0] = 1
    return {
        "no mask": None,
        "lengths": integers(keys - 1, keys),
        "mask of keys": Input((np.arange(keys) != np.array([[1], [keys - 1]])).astype(np.int32)),
        "mask of scores": Input(by_query),
    }


def attentions() -> Iterator[Case]:
    x, weights, bias = given(2, 3, 10), floats(10, 48), floats(48)

    def attention(*extras: Any, **attributes: Any) -> Node:
        return microsoft("Attention", x, weights, bias, *extras, num_heads=2, **attributes)

    for causal in [0, 1]:
        for name, mask in padding_masks(3).items():
            yield case(f"{name}, causal {causal}", attention(mask, unidirectional=causal))
        past = attention(padding_masks(7)["mask of keys"], given(2, 2, 2, 4, 8), unidirectional=causal)
        yield case(f"past, causal {causal}", past, "y present")
    yield case("ends and starts", attention(integers(2, 3, 0, 1)))
    yield case("lengths and offsets", attention(integers(2, 3, 0, 3, 6, 0, 2, 5)))
    yield case("lengths out of range", attention(integers(0, 9)), error=1e-3)
    yield case("mask of one column", attention(integers([1], [0])))
    yield case("scale and a weak filter", attention(integers(1, 2), scale=0.2, mask_filter_value=-1.5))
    yield case("lowest filter", attention(padding_masks(3)["mask of keys"], mask_filter_value=-3.4028234e38))
    for name, mask in padding_masks(3).items():
        yield case(f"bias and {name}", attention(mask, None, given(2, 2, 3, 3)))
    yield case("shared bias", attention(None, None, given(1, 1, 3, 3)))
    yield case("wider values", attention(qkv_hidden_sizes=[12, 12, 24]))
    halves = given(2, 3, 10, dtype=np.float16), weights.astype(np.float16), bias.astype(np.float16)
    yield case("float16", microsoft("Attention", *halves, integers(2, 3), num_heads=2), error=HALF)

    for dtype, columns in [(np.uint8, ()), (np.int8, (48,))]:
        operands = Input(codes(np.uint8, 2, 3, 10)), codes(dtype, 10, 48), bias, scales(), scales(*columns)
        extras = integers(6, 7), np.uint8(130), codes(dtype, *columns), given(2, 2, 2, 4, 8)
        node = microsoft("QAttention", *operands, *extras, num_heads=2, unidirectional=1)
        yield case(f"integer {dtype.__name__}", node, "y present")


def multi_head_attentions() -> Iterator[Case]:
    def attention(*operands: Any, **attributes: Any) -> Node:
        return microsoft("MultiHeadAttention", *operands, num_heads=2, **attributes)

    q, k, v, bias = given(2, 3, 16), given(2, 5, 16), given(2, 5, 16), floats(48)
    for name, mask in padding_masks(5).items():
        yield case(name, attention(q, k, v, None, mask))
        yield case(f"biases and {name}", attention(q, k, v, bias, mask, given(1, 2, 3, 5), scale=0.5))
    yield case("weak filter", attention(q, k, v, None, integers(2, 4), mask_filter_value=-1.0))
    yield case("wider values", attention(q, k, given(2, 5, 24), floats(56)))
    yield case("heads apart", attention(q, given(2, 2, 5, 8), given(2, 2, 5, 8), bias))
    for tokens, causal in [(3, 0), (3, 1), (1, 1)]:
        new, past = [given(2, tokens, 16) for _ in range(3)], [given(2, 2, 4, 8) for _ in range(2)]
        node = attention(*new, bias, None, None, *past, unidirectional=causal)
        yield case(f"past, {tokens} tokens, causal {causal}", node, "y keys values")
    yield case("unfused scores", attention(q, k, v, bias), "y keys values scores")
    yield case("unfused biased scores", attention(q, k, v, bias, None, given(2, 2, 3, 5)), "y keys values scores")

    packed = floats(2, 3, 2, 3, 8)
    apart = [Input(packed[:, :, :, part].reshape(2, 3, 16)) for part in range(3)]
    yield case("all packed", attention(Input(packed), None, None, bias), like=attention(*apart, bias))
    yield case("keys and values packed", attention(apart[0], Input(packed[:, :, :, 1:])), like=attention(*apart))


def tables(pairs: int, dtype: Any = np.float32) -> tuple[np.ndarray, np.ndarray]:
    angles = 3 * floats(16, pairs)
    return np.cos(angles).astype(dtype), np.sin(angles).astype(dtype)


def rotations() -> Iterator[Case]:
    positions = {"positions": Input(random.integers(0, 16, (2, 3))), "offset": Input(np.array([5]))}
    for (name, ids), shape, interleaved in itertools.product(positions.items(), [(2, 3, 16), (2, 2, 3, 8)], [0, 1]):
        name = f"{name}, {shape}, interleaved {interleaved}"
        yield case(name, microsoft("RotaryEmbedding", given(*shape), ids, *tables(4), interleaved=interleaved))
        part = {"interleaved": interleaved, "rotary_embedding_dim": 4, "num_heads": 2}
        yield case(f"half of {name}", microsoft("RotaryEmbedding", given(*shape), ids, *tables(2), **part))
    x, ids = given(2, 3, 16), positions["positions"]
    yield case("scale and packing", microsoft("RotaryEmbedding", x, ids, *tables(4), scale=2.0, is_packed_batching=1))
    halves = given(2, 3, 16, dtype=np.float16), ids, *tables(4, np.float16)
    yield case("float16", microsoft("RotaryEmbedding", *halves), error=HALF)


def grouped_attentions() -> Iterator[Case]:
    def step(
        tokens: int, lengths: list[int], capacity: int, *extras: Any, dtype: Any = np.float32, **attributes: Any
    ) -> Node:
        """Four heads of 16 share two of keys. The unused part of the cache is zero, as onnxruntime leaves it."""
        batch = len(lengths)
        used = np.arange(capacity)[:, None] < np.array(lengths)[:, None, None, None] - tokens
        past = [Input(floats(batch, 2, capacity, 16, dtype=dtype) * used) for _ in range(2)]
        new = [given(batch, tokens, width, dtype=dtype) for width in (64, 32, 32)]
        counts = integers(*[length - 1 for length in lengths]), np.int32(max(lengths))
        return microsoft(
            "GroupQueryAttention", *new, *past, *counts, *extras, num_heads=4, kv_num_heads=2, **attributes
        )

    results = "y keys values"
    steps = {
        "prompt": (5, [5, 5], 0),
        "prompt into a cache": (5, [5, 5], 9),
        "token": (1, [7, 4], 6),
        "token into a cache": (1, [7, 4], 9),
        "more of a prompt": (3, [7], 4),
    }
    for name, (tokens, lengths, capacity) in steps.items():
        sizes, total = (tokens, lengths, capacity), max(lengths)
        yield case(name, step(*sizes), results)
        yield case(f"{name}, both ways", step(*sizes, causal=0), results)
        yield case(f"{name}, window", step(*sizes, *tables(8), do_rotary=1, local_window_size=3, scale=0.4), results)
        positions = Input(random.integers(0, 10, (len(lengths), tokens)))
        extras = *tables(8), positions, given(1, 4, tokens, total)
        yield case(f"{name}, positions and bias", step(*sizes, *extras, do_rotary=1, rotary_interleaved=1), results)
        yield case(
            f"unfused {name}, cap", step(*sizes, None, None, None, given(1, 1, tokens, total), softcap=0.5), results
        )
        yield case(
            f"unfused {name}, sinks", step(*sizes, None, None, None, None, floats(4), local_window_size=2), results
        )
    yield case("unfused smooth", step(1, [7, 4], 6, smooth_softmax=1), results)
    yield case("padded prompt, both ways", step(5, [5, 3], 0, causal=0), results)
    yield case("float16", step(1, [7, 4], 6, *tables(8, np.float16), dtype=np.float16, do_rotary=1), results, HALF)
    for stage in [1, 2]:
        yield case(f"unfused qk_output {stage}", step(3, [7], 4, qk_output=stage), "y keys values scores")

    counts, heads = (integers(2, 2), np.int32(3)), {"num_heads": 2, "kv_num_heads": 1}
    packed = microsoft("GroupQueryAttention", given(2, 3, 128), *[None] * 4, *counts, *tables(8), do_rotary=1, **heads)
    yield case("packed, with half of each head turned", packed, results)

    def normalized(x: Input, weights: np.ndarray, epsilon: float) -> Node:
        norm = standard("RMSNormalization", standard("Reshape", x, [2, 3, -1, 16]), weights, epsilon=epsilon)
        return standard("Reshape", norm, [2, 3, -1])

    q, k, v, q_weights, k_weights = given(2, 3, 32), given(2, 3, 16), given(2, 3, 16), floats(16), floats(16)
    rest, epsilons = (v, None, None, *counts, *tables(8)), {"qk_norm_epsilon": 0.1, "k_norm_epsilon": 0.3}
    inside = q, k, *rest, *[None] * 5, q_weights, k_weights
    before = normalized(q, q_weights, 0.1), normalized(k, k_weights, 0.3), *rest
    like = microsoft("GroupQueryAttention", *before, do_rotary=1, **heads)
    yield case("norms", microsoft("GroupQueryAttention", *inside, do_rotary=1, **heads, **epsilons), results, like=like)
    padded = microsoft("GroupQueryAttention", q, k, v, None, None, integers(2, 1), np.int32(3), **heads)
    padded.spare_outputs = 2
    # The result for the padding itself means nothing.
    yield case("padded prompt", standard("Slice", padded, [0], [2], [1]))


def narrow(dtype: Any, *shape: int) -> np.ndarray:
    limits = ml_dtypes.iinfo(dtype)
    return np.asarray(random.integers(limits.min, limits.max + 1, shape)).astype(dtype)


def block_products() -> Iterator[Case]:
    def product(x: Input, bits: int, block: int, zeros: str, *extras: Any, **attributes: Any) -> Node:
        depth, dtype = x.array.shape[-1], x.array.dtype
        blocks = -(-depth // block)
        zero = {
            "no": None,
            "packed": codes(np.uint8, 40, -(-blocks * bits // 8)),
            "float": (2**bits * np.abs(floats(40, blocks))).astype(dtype),
        }[zeros]
        operands = x, codes(np.uint8, 40, blocks, block * bits // 8), scales(40, blocks, dtype=dtype), zero, *extras
        return microsoft("MatMulNBits", *operands, K=depth, N=40, bits=bits, block_size=block, **attributes)

    for bits, block, zeros in itertools.product([2, 4, 8], [16, 64], ["no", "packed"]):
        name = f"{bits} bits in blocks of {block}, {zeros} zero points"
        yield case(f"small, {name}", product(given(2, 5, 192), bits, block, zeros))
        yield case(f"small, one row, {name}", product(given(1, 448), bits, block, zeros))
    yield case("small, float zero points", product(given(3, 192), 4, 32, "float"))
    yield case("small, many zero points", product(given(3, 1056), 4, 16, "packed"))
    for zeros in ["no", "packed"]:
        yield case(f"small, short block, {zeros} zero points", product(given(3, 150), 4, 32, zeros, None, floats(40)))
        halves = product(given(9, 256, dtype=np.float16), 4, 128, zeros)
        yield case(f"small, float16, {zeros} zero points", halves, error=HALF)
    order = random.permutation(np.arange(192, dtype=np.int32) // 32)
    yield case("small, rows in any block", product(given(3, 192), 4, 32, "no", order))
    # Beside such an order, onnxruntime 1.32 reads zero points only if they are floats.
    packed = product(given(3, 192), 4, 32, "packed", order)
    x, weights, scale, pairs, _ = packed.operands
    apart = np.stack([pairs & 15, pairs >> 4], -1).reshape(40, 6).astype(np.float32)
    like = microsoft("MatMulNBits", x, weights, scale, apart, order, **packed.attributes)
    yield case("small, rows in any block with zero points", packed, like=like)
    for kind in [0, 1]:
        layout = {"K": 75, "N": 41, "block_size": 64, "quant_type": kind}
        node = microsoft("MatMulBnb4", given(3, 75), codes(np.uint8, 1538), scales(49), **layout)
        yield case(f"small, {layout}", node)
    # onnxruntime takes this as leave to quantize the activations.
    yield case("small, accuracy level", product(given(3, 192), 4, 32, "no", accuracy_level=4), error=2e-2)


def block_gathers() -> Iterator[Case]:
    ids = Input(np.array([[0, 39, -2], [7, 7, 21]]))
    for dtype, has_zeros, axis in itertools.product([ml_dtypes.int4, ml_dtypes.uint4], [False, True], [0, 1]):
        groups = (3, 75) if axis == 0 else (40, 5)
        operands = narrow(dtype, 40, 75), ids, scales(*groups), narrow(dtype, *groups) if has_zeros else None
        for along in [0, 1]:
            node = microsoft("GatherBlockQuantized", *operands, block_size=16, quantize_axis=axis, gather_axis=along)
            yield case(f"small {dtype.__name__}, zero points {has_zeros}, blocks on {axis}, rows on {along}", node)
    for bits, has_zeros in itertools.product([2, 4, 8], [False, True]):
        zero = codes(np.uint8, 40, -(-3 * bits // 8)) if has_zeros else None
        operands = codes(np.uint8, 40, 12 * bits), ids, scales(40, 3), zero
        node = microsoft("GatherBlockQuantized", *operands, bits=bits, block_size=32)
        yield case(f"small, {bits} bits in bytes, zero points {has_zeros}", node)
    table, halves = narrow(ml_dtypes.int4, 9, 2, 256), scales(9, 2, 2, dtype=np.float16)
    node = microsoft("GatherBlockQuantized", table, integers(3, 9, -10, -9), halves, quantize_axis=-1)
    yield case("small, float16 and indices out of range", node, error=1e-3)
    node = microsoft(
        "GatherBlockQuantized", floats(40, 64, dtype=ml_dtypes.float8_e4m3fn), ids, scales(1, 1), block_size=0
    )
    yield case("small float8", node)


def dequantized(values: Any, groups: tuple[int, ...], has_zeros: bool = True, **attributes: Any) -> Node:
    dtype = values.array.dtype if isinstance(values, Input) else values.dtype
    zero = narrow(dtype, *groups) if has_zeros else None
    return standard("DequantizeLinear", values, scales(*groups), zero, **attributes)


def narrow_tensors() -> Iterator[Case]:
    for dtype in [ml_dtypes.int4, ml_dtypes.uint4, ml_dtypes.int2, ml_dtypes.uint2]:
        kind, table = dtype.__name__, narrow(dtype, 45, 51)
        layouts: dict[tuple[int, ...], dict[str, Any]] = {(): {}, (45,): {"axis": 0}, (45, 4): {"block_size": 16}}
        for groups, layout in layouts.items():
            yield case(f"small {kind} in {groups}", standard("Add", given(51), dequantized(table, groups, **layout)))
        scale, zero = 20 * scales(7), narrow(dtype, 7)
        quantized = standard("QuantizeLinear", Input(3 * floats(5, 7)), scale, zero)
        yield case(f"to {kind} and back", standard("DequantizeLinear", quantized, scale, zero))
        quantized = standard(
            "QuantizeLinear", given(5, 7), scales(), output_dtype=helper.np_dtype_to_tensor_dtype(table.dtype)
        )
        yield case(f"to {kind} by name", standard("Cast", quantized, to=onnx.TensorProto.FLOAT))
    listed = helper.make_tensor("listed", onnx.TensorProto.INT4, [5], [-8, 7, 0, -1, 3])
    yield case("int4 in a list of varints", standard("DequantizeLinear", listed, scales()))
    turned = standard("Transpose", narrow(ml_dtypes.int4, 5, 7))
    yield case("transposed int4", standard("Add", given(5), standard("DequantizeLinear", turned, scales())))
    scale, zero = scales(), narrow(ml_dtypes.int4)
    there = microsoft("QuantizeLinear", given(5, 7), scale, zero)
    yield case("int4 in the other domain", microsoft("DequantizeLinear", there, scale, zero))


def dequantized_operands() -> Iterator[Case]:
    for dtype, has_zeros in itertools.product([ml_dtypes.int4, ml_dtypes.uint4, np.int8, np.uint8], [False, True]):
        kind, table = f"small {dtype.__name__}, zero points {has_zeros}", narrow(dtype, 96, 41)
        layouts: dict[tuple[int, ...], dict[str, Any]] = {(): {}, (41,): {}, (3, 41): {"axis": 0, "block_size": 32}}
        for (groups, layout), rows in zip(layouts.items(), [(1,), (7,), (2, 3)], strict=True):
            weights = dequantized(table, groups, has_zeros, **layout)
            yield case(f"{kind}, blocks of {groups}", standard("MatMul", given(*rows, 96), weights))
        yield case(kind, standard("Gather", weights, integers(5, -1, 64)))
    weights = dequantized(narrow(ml_dtypes.int2, 96, 64), (6, 64), axis=0, block_size=16)
    yield case("small int2 blocks", standard("MatMul", given(3, 96), weights))
    weights = dequantized(narrow(ml_dtypes.int4, 41, 96), (41, 3), block_size=32)
    yield case("small transposed blocks", standard("MatMul", given(3, 96), standard("Transpose", weights)))
    yield case("small blocks", standard("Gemm", given(96, 3), weights, floats(41), transA=1, transB=1, alpha=0.5))
    yield case("small, scales across the depth", standard("MatMul", given(3, 41), weights))
    yield case("small, odd depth", standard("MatMul", given(3, 50), dequantized(narrow(np.int8, 50, 64), (64,))))
    # Enough rows for the matrix engines.
    for dtype, groups in [(np.int8, ()), (np.uint8, (64,)), (ml_dtypes.uint4, ()), (ml_dtypes.uint2, (64,))]:
        zero = None if dtype == np.int8 else narrow(dtype, *groups)
        weights = standard("DequantizeLinear", narrow(dtype, 384, 64), scales(*groups, dtype=np.float16), zero)
        node = standard("MatMul", given(40, 384, dtype=np.float16), weights)
        yield case(f"small {dtype.__name__} by float16", node, error=2e-3)
    filters = dequantized(narrow(np.int8, 32, 8, 3, 3), (32,), axis=0)
    yield case("small filters", standard("Conv", given(1, 8, 5, 5), filters))

    def activations(dtype: Any, *shape: int) -> Node:
        scale, zero = np.float32(1 / 64), np.array(100 if dtype == np.uint8 else -9, dtype)
        return standard("DequantizeLinear", standard("QuantizeLinear", given(*shape), scale, zero), scale, zero)

    for left, right, has_zeros in itertools.product([np.uint8, np.int8], [np.uint8, np.int8], [False, True]):
        kind = f"integer {left.__name__} by {right.__name__}, zero points {has_zeros}"
        weights = dequantized(narrow(right, 50, 24), (24,) if left == right else (), has_zeros)
        yield case(kind, standard("MatMul", activations(left, 2, 3, 50), weights))
        filters = dequantized(narrow(right, 6, 2, 3, 3), (6,) if left == right else (), has_zeros, axis=0)
        bias = standard("DequantizeLinear", random.integers(-99, 99, 6, np.int32), scales())
        window = {"group": 2, "pads": [1, 0, 1, 2], "strides": [2, 1]}
        yield case(kind, standard("Conv", activations(left, 2, 4, 6, 5), filters, bias, **window))
    for name, shape, group in [("depthwise", (8, 1, 3, 3), 8), ("pointwise", (5, 8, 1, 1), 1), ("1-D", (5, 8, 3), 1)]:
        images = activations(np.uint8, *(1, 8, 6, 5)[: len(shape)])
        filters = dequantized(narrow(np.int8, *shape), shape[:1], False, axis=0)
        yield case(f"integer, {name}", standard("Conv", images, filters, group=group, auto_pad="SAME_UPPER"))
    keys = standard("Transpose", activations(np.int8, 2, 5, 8), perm=[0, 2, 1])
    yield case("integer, two activations", standard("MatMul", activations(np.uint8, 2, 3, 8), keys))
    columns = dequantized(Input(narrow(np.uint8, 8, 3)), (3,))
    weights = dequantized(narrow(np.int8, 6, 8), (6,), axis=0)
    yield case("integer, transposed", standard("Gemm", columns, weights, floats(6), transA=1, transB=1, beta=2.0))
    yield case("scales along the depth", standard("MatMul", columns, dequantized(narrow(np.int8, 3, 4), (4,))))
    late_shape = standard("Cast", Input(np.array([8, 6], np.float32)), to=onnx.TensorProto.INT64)
    late = standard("DequantizeLinear", standard("Reshape", narrow(np.int8, 48), late_shape), scales())
    yield case("codes across a cut on the host", standard("MatMul", activations(np.uint8, 3, 8), late))
    long = [(1, 34_000), (34_000, 1)]
    full = [standard("DequantizeLinear", Input(np.full(shape, 255, np.uint8)), np.float32(1 / 256)) for shape in long]
    yield case("a sum beyond int32", standard("MatMul", *full), error=1e-3)


def narrow_conversions() -> Iterator[Case]:
    """To each narrow type and back. The floats are whole eighths of powers of two, so many are ties."""
    types = onnx.TensorProto

    def there_and_back(values: np.ndarray, to: int, **attributes: int) -> Case:
        there = standard("Cast", Input(values), to=to, **attributes)
        name = f"{values.dtype} through {types.DataType.Name(to)} {attributes}"
        return case(name, standard("Cast", there, to=types.FLOAT), error=0)

    wide = np.outer(np.arange(-32, 33) / 8, 2.0 ** np.arange(-19, 17)).astype(np.float32)
    for to, greatest in [(types.FLOAT8E4M3FNUZ, 240), (types.FLOAT8E5M2FNUZ, 57344), (types.FLOAT8E4M3FN, 448)]:
        yield there_and_back(wide, to)
        yield there_and_back(wide[np.abs(wide) <= greatest], to, saturate=0)
    for to, least, greatest in [(types.INT4, -8, 7), (types.UINT4, 0, 15), (types.INT2, -2, 1), (types.UINT2, 0, 3)]:
        yield there_and_back(np.arange(-40, 41, dtype=np.int32), to)
        yield there_and_back(np.arange(least, greatest, 0.2, dtype=np.float32), to)


def refusal(words: str, node: Node) -> Case:
    """A node whose error must have these words."""
    builder = Builder()
    builder.add(node, ["y"])
    model = builder.model([helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, None)])
    return record(words, model, (builder.inputs.values(), []), store)


def refusals() -> Iterator[Case]:
    x, weights, int4 = given(1, 3, 16), floats(16, 48), narrow(ml_dtypes.int4, 4, 32)
    yield refusal("com.microsoft.MoE", microsoft("MoE", x))
    for name in ["do_rotary", "past_present_share_buffer"]:
        yield refusal(f"{name} is not supported", microsoft("Attention", x, weights, num_heads=2, **{name: 1}))
    yield refusal("three numbers", microsoft("Attention", x, weights, num_heads=2, qkv_hidden_sizes=[24, 24]))
    yield refusal("a mask of [4]", microsoft("Attention", x, weights, None, integers(1, 1, 1, 1), num_heads=2))
    more = given(1, 5, 16)
    yield refusal("one new key", microsoft("MultiHeadAttention", x, more, more, num_heads=2, unidirectional=1))
    yield refusal("keys and values", microsoft("MultiHeadAttention", x, more, num_heads=2))
    shared = microsoft("MultiHeadAttention", x, x, x, *[None] * 5, integers(0), num_heads=2)
    yield refusal("shares its buffer", shared)

    def grouped(last: int, total: int, *extras: Any, **attributes: Any) -> Node:
        operands = x, x, x, given(1, 1, 4, 16), given(1, 1, 4, 16), integers(last), np.int32(total), *extras
        return microsoft("GroupQueryAttention", *operands, num_heads=1, kv_num_heads=1, **attributes)

    yield refusal("quantized KV cache", grouped(6, 7, k_quant_type="PER_TENSOR"))
    yield refusal("sliding_window_cache", grouped(6, 7, sliding_window_cache=1))
    yield refusal("query_seqlens", grouped(6, 7, *[None] * 9, integers(3)))
    yield refusal("does not make 9 tokens", grouped(8, 9))
    yield refusal("for 3 new tokens", grouped(1, 2))
    for last in [0, 7]:
        yield refusal("out of range", grouped(last, 7))
    yield refusal("out of range", microsoft("RotaryEmbedding", x, Input(np.array([14])), *tables(4)))

    def blocks(**attributes: int) -> Node:
        settings = {"K": 16, "N": 4, "block_size": 16, **attributes}
        return microsoft("MatMulNBits", x, codes(np.uint8, 4, 1, 8), scales(4), **settings)

    yield refusal("codes of 3 bits", blocks(bits=3))
    yield refusal("take 64 of u8", blocks(bits=8))
    yield refusal("multiple of 16", blocks(block_size=8))
    yield refusal("its K is 32", blocks(K=32))
    yield refusal("too large", blocks(N=2**31 - 1, block_size=2**30))
    yield refusal("packed for CUDA", blocks(weight_prepacked=1))
    yield refusal("only training", microsoft("MatMulBnb4", x, codes(np.uint8, 32), scales(1), K=4, N=16, transB=0))
    yield refusal("[4, 2] scales", microsoft("GatherBlockQuantized", int4, integers(0), scales(4, 3), block_size=16))
    yield refusal("out of range", standard("Gather", dequantized(int4, ()), integers(4)))
    yield refusal("float4e2m1 is not supported", standard("Cast", x, to=onnx.TensorProto.FLOAT4E2M1))
    yield refusal("without saturation", standard("Cast", x, to=onnx.TensorProto.FLOAT8E5M2, saturate=0))
    short = onnx.TensorProto(name="short", data_type=onnx.TensorProto.INT4, dims=[5], raw_data=b"ab")
    yield refusal('"short" is unusable', standard("DequantizeLinear", short, scales()))
    operands = Input(np.zeros((1, 5), np.int32)), None, weights, floats(4, 48), None, floats(48), floats(48)
    yield refusal("positions for 4 tokens", microsoft("EmbedLayerNormalization", *operands))


FAMILIES = [
    gelus,
    norms,
    fused_products,
    integer_products,
    quantized_lstms,
    attentions,
    multi_head_attentions,
    rotations,
    grouped_attentions,
    block_products,
    block_gathers,
    narrow_tensors,
    narrow_conversions,
    dequantized_operands,
]
(FOLDER / "cases.json").write_text(json.dumps([it for family in FAMILIES for it in family()]))
(FOLDER / "refusals.json").write_text(json.dumps(list(refusals())))
