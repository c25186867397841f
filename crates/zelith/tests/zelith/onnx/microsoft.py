"""Writes cases of onnxruntime's own operators into a folder, with its results. cases.json lists them."""

import itertools
import json
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import helper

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
            self.add(operand, [name])
        elif isinstance(operand, Input):
            self.inputs[name] = operand.array
        else:
            self.stored.append(onnx.numpy_helper.from_array(np.asarray(operand), name))
        return name

    def add(self, node: Node, outputs: list[str]) -> None:
        operands = [self.name_of(operand) for operand in node.operands]
        self.nodes.append(helper.make_node(node.operator, operands, outputs, domain=node.domain, **node.attributes))

    def model(self, outputs: list[onnx.ValueInfoProto]) -> bytes:
        inputs = [declare(name, array) for name, array in self.inputs.items()]
        graph = helper.make_graph(self.nodes, "case", inputs, outputs, self.stored)
        opsets = [helper.make_opsetid("", 25), helper.make_opsetid("com.microsoft", 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=13).SerializeToString()


def declare(name: str, array: np.ndarray) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)


def store(data: bytes) -> str:
    path = FOLDER / f"{next(numbers)}.bin"
    path.write_bytes(data)
    return str(path)


def tensor(name: str, array: np.ndarray) -> dict[str, Any]:
    dtype = f"{array.dtype.kind}{8 * array.itemsize}"
    return {"name": name, "dtype": dtype, "shape": array.shape, "bytes": store(array.tobytes())}


Case = dict[str, Any]


def case(name: str, node: Node, outputs: str = "y", error: float = 2e-5, like: Node | None = None) -> Case:
    """`outputs` has `_` for one that is left out, and `error` is a share of the largest result.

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
    model = reference.model([helper.make_empty_tensor_value_info(output) for output in names])
    results = onnxruntime.InferenceSession(model, options).run(None, reference.inputs)
    assert all(np.isfinite(result).all() for result in results) and results[0].any(), name
    return {
        "name": f"{node.operator}: {name}",
        "operators": [it.op_type for it in tested.nodes],
        "model": store(tested.model(list(map(declare, names, results)))),
        "inputs": [tensor(*given) for given in tested.inputs.items()],
        "outputs": list(map(tensor, names, results)),
        "relative": error,
        "absolute": error * float(np.abs(results[0]).max()),
    }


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
        name = f"{dtype.__name__}, scales {columns}, zero points and bias {extras}"
        weights, scale = codes(dtype, 20, 12), scales(*columns)
        zero, bias = (codes(dtype, *columns), floats(12)) if extras else (None, None)
        yield case(name, microsoft("DynamicQuantizeMatMul", given(2, 3, 20), weights, scale, zero, bias))
        x, x_zero = Input(codes(dtype, 2, 3, 20)), Input(codes(dtype)) if extras else None
        yield case(name, microsoft("MatMulIntegerToFloat", x, weights, Input(scales()), scale, x_zero, zero, bias))
    mixed = Input(codes(np.uint8, 2, 3, 20)), Input(codes(np.int8, 2, 20, 4)), scales(1), scales(1), codes(np.uint8, 1)
    yield case("mixed signs in a batch", microsoft("MatMulIntegerToFloat", *mixed))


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
        yield case(f"{dtype.__name__}, scales by output {per_output}", both, "y last memory", 1e-4)
    yield case("reverse", lstm(np.uint8, False, bare, "reverse", clip=0.5), error=1e-4)
    chosen = {"activations": ["HardSigmoid", "Tanh", "Softsign"], "activation_alpha": [0.3], "activation_beta": [0.4]}
    yield case("activations", lstm(np.int8, True, bare, "forward", input_forget=1, **chosen), error=1e-4)
    # What a finished sequence leaves in its row of the state moves the range that the others are quantized in.
    lengths = [None, Input(np.array([4, 2], np.int32)), None, None, None]
    yield case("lengths", lstm(np.uint8, False, lengths, "bidirectional"), "y last memory", 1e-2)


FAMILIES = [gelus, norms, fused_products, integer_products, quantized_lstms]
(FOLDER / "cases.json").write_text(json.dumps([it for family in FAMILIES for it in family()]))
