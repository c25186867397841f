"""Optimises and quantizes MiniLM with onnxruntime's own tools, as the files on the hub were made.

Usage: `minilm_variants.py MODEL FOLDER INPUTS SHAPES`. FOLDER gets each variant, and onnxruntime's outputs for the
inputs that `minilm.rs` has saved in INPUTS. SHAPES are theirs, in JSON.
"""

import json
import logging
import sys
from pathlib import Path

import numpy as np
import onnx
import onnx.version_converter
import onnxruntime
from onnxruntime.quantization import CalibrationDataReader, QuantFormat, quantize_static
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from onnxruntime.transformers.fusion_options import FusionOptions
from onnxruntime.transformers.optimizer import optimize_model

# The inputs of each shape, by their names.
Texts = dict[str, dict[str, np.ndarray]]


def simplify(source: Path, target: Path) -> None:
    """The optimiser's first step, for which it would import PyTorch."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(target)
    onnxruntime.InferenceSession(source, options)


def optimized(source: Path, level: int) -> onnx.ModelProto:
    """Optimum's levels: 2 fuses, 3 also approximates GELU, and 4 also stores f16."""
    options = FusionOptions("bert")
    options.enable_gelu_approximation = level >= 3
    model = optimize_model(
        str(source), "bert", num_heads=12, hidden_size=384, optimization_options=options, opt_level=0
    )
    if level >= 4:
        model.convert_float_to_float16(keep_io_types=True)
    model.topological_sort()
    return model.model


def four_bits(source: Path, form: QuantFormat, symmetric: bool, operators: tuple[str, ...]) -> onnx.ModelProto:
    quantizer = MatMulNBitsQuantizer(
        onnx.load(source), block_size=32, is_symmetric=symmetric, quant_format=form, op_types_to_quantize=operators
    )
    quantizer.process()
    quantizer.model.topological_sort()
    return quantizer.model.model


def read_texts(folder: Path, shapes: list[list[int]]) -> Texts:
    return {
        f"{rows}x{width}": {
            port: np.fromfile(folder / f"{port}-{rows}x{width}", np.int64).reshape(rows, width)
            for port in ["input_ids", "attention_mask", "token_type_ids"]
        }
        for rows, width in shapes
    }


class Calibration(CalibrationDataReader):
    def __init__(self, texts: Texts) -> None:
        self.inputs = iter(texts.values())

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self.inputs, None)


def bytes_in_products(source: Path, target: Path, texts: Texts) -> onnx.ModelProto:
    """Both operands of each product with weights are quantized, and then dequantized."""
    graph = onnx.load(source).graph
    stored = {tensor.name for tensor in graph.initializer}
    products = [node.name for node in graph.node if node.op_type == "MatMul" and node.input[1] in stored]
    options = {"OpTypesToExcludeOutputQuantization": ["MatMul"]}
    quantize_static(
        source, target, Calibration(texts), per_channel=True, nodes_to_quantize=products, extra_options=options
    )
    return onnx.load(target)


def main(source: Path, folder: Path, texts: Texts) -> None:
    logging.disable(logging.WARNING)
    simple = folder / "simple.onnx"
    simplify(source, simple)
    # The quantizer raises the opset for int4's sake, but leaves the nodes as they are.
    modern = folder / "modern.onnx"
    onnx.save(onnx.version_converter.convert_version(onnx.load(source), 21), modern)
    variants = {
        "int8": (bytes_in_products(modern, folder / "int8.onnx", texts), {"QuantizeLinear", "DequantizeLinear"}),
        "O2": (optimized(simple, 2), {"Attention", "SkipLayerNormalization", "BiasGelu"}),
        "O4": (optimized(simple, 4), {"Attention", "SkipLayerNormalization", "FastGelu"}),
        "q4": (four_bits(source, QuantFormat.QOperator, True, ("MatMul",)), {"MatMulNBits"}),
        "int4": (four_bits(modern, QuantFormat.QDQ, True, ("MatMul",)), {"DequantizeLinear"}),
        "uint4": (
            four_bits(modern, QuantFormat.QOperator, False, ("MatMul", "Gather")),
            {"MatMulNBits", "GatherBlockQuantized"},
        ),
    }
    simple.unlink()
    modern.unlink()
    options = onnxruntime.SessionOptions()
    # It would otherwise fuse int4's nodes into one that quantizes the activations.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 3
    for name, (model, expected) in variants.items():
        # The tools pass over what they do not recognise, without a word.
        missing = expected - {node.op_type for node in model.graph.node}
        assert not missing, f"{name} has no {missing}"
        onnx.save(model, folder / f"{name}.onnx")
        session = onnxruntime.InferenceSession(folder / f"{name}.onnx", options)
        for shape, inputs in texts.items():
            session.run(None, inputs)[0].tofile(folder / f"{name}-{shape}")


main(Path(sys.argv[1]), Path(sys.argv[2]), read_texts(Path(sys.argv[3]), json.loads(sys.argv[4])))
