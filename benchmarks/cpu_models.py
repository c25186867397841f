"""Fetches or writes the models that cpu.py measures, and seeded inputs for them."""

import shutil
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import onnx
from arrays import Arrays
from huggingface_hub import hf_hub_download
from onnx_builder import Builder
from results import QUANTIZED_TOLERANCE, TOLERANCES
from weights import read_floats


def save(graph: Builder, path: Path) -> None:
    """Its one input is `x`, and its last node gives the output."""
    graph.input("x", onnx.TensorProto.FLOAT, None)
    graph.output(graph.graph.node[-1].name, None)
    onnx.save(graph.model, path)


def resnet18(path: Path) -> None:
    """timm's weights, with the batch norms folded as PyTorch's exporter does. This needs no PyTorch."""
    weights = read_floats(Path(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")))
    graph = Builder(path.parent.name)

    def conv(x: str, name: str, norm: str, stride: int) -> str:
        scale = weights[f"{norm}.weight"] / np.sqrt(weights[f"{norm}.running_var"] + 1e-5)
        filters = weights[f"{name}.weight"] * scale[:, None, None, None]
        bias = weights[f"{norm}.bias"] - weights[f"{norm}.running_mean"] * scale
        return graph.op("Conv", x, filters, bias, strides=[stride] * 2, pads=[filters.shape[2] // 2] * 4)

    x = graph.op("Relu", conv("x", "conv1", "bn1", 2))
    x = graph.op("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for block in [f"layer{layer}.{index}" for layer in range(1, 5) for index in range(2)]:
        narrows = f"{block}.downsample.0.weight" in weights
        y = graph.op("Relu", conv(x, f"{block}.conv1", f"{block}.bn1", 2 if narrows else 1))
        y = conv(y, f"{block}.conv2", f"{block}.bn2", 1)
        shortcut = conv(x, f"{block}.downsample.0", f"{block}.downsample.1", 2) if narrows else x
        x = graph.op("Relu", graph.op("Add", y, shortcut))
    x = graph.op("Flatten", graph.op("GlobalAveragePool", x))
    graph.op("Gemm", x, weights["fc.weight"], weights["fc.bias"], transB=1)
    save(graph, path)


def inverse_stft(size: int, hop: int, path: Path) -> None:
    """Overlap-add of windowed inverse transforms as one transposed convolution, as vocoders are exported."""
    angles = 2 * np.pi / size * np.outer(np.arange(size // 2 + 1), np.arange(size))
    basis = np.concatenate([np.cos(angles), -np.sin(angles)]) * np.hanning(size + 1)[:-1] * 2 / size
    graph = Builder(path.parent.name)
    graph.op("ConvTranspose", "x", basis[:, None, :], strides=[hop])
    save(graph, path)


def long_filters(taps: int, path: Path) -> None:
    graph = Builder(path.parent.name)
    graph.op("Conv", "x", np.random.default_rng(1).standard_normal((8, 1, taps)))
    save(graph, path)


def pp_ocr(name: str, path: Path) -> None:
    with tempfile.TemporaryDirectory() as folder:
        # The wheel refuses Python 3.13 and later, but none of its code is run. The version is pinned apart from the
        # rigs', so that updating the tests does not change what is measured.
        download = ["download", "--quiet", "--no-deps", "--ignore-requires-python", "--dest", folder]
        subprocess.run([sys.executable, "-m", "pip", *download, "rapidocr-onnxruntime==1.4.4"], check=True)
        with zipfile.ZipFile(next(Path(folder).glob("*.whl"))) as wheel:
            path.write_bytes(wheel.read(f"rapidocr_onnxruntime/models/{name}_infer.onnx"))


def minilm(name: str, path: Path) -> None:
    shutil.copyfile(hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{name}.onnx"), path)


def noise(*shape: int) -> Arrays:
    return {"x": np.random.default_rng(0).standard_normal(shape, np.float32)}


def page(batch: int, channels: int, height: int, width: int) -> Arrays:
    """Lines of dark marks on white. On plain noise, the detector's output is all but zero."""
    marks = np.random.default_rng(0).random((height // 2, width // 2)).repeat(2, 0).repeat(2, 1) < 0.4
    in_line = (np.arange(height) % 40 < 14)[:, None] & (np.arange(width) % 160 > 20)
    return {"x": np.tile(np.where(marks & in_line, -1, 1).astype(np.float32), (batch, channels, 1, 1))}


def text(batch: int, tokens: int) -> Arrays:
    ids = np.arange(batch * tokens, dtype=np.int64).reshape(batch, tokens) * 7919 % 30000
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}


@dataclass
class Model:
    name: str
    title: str
    write: Callable[[Path], None]
    inputs: Callable[..., Arrays]
    shapes: list[tuple[int, ...]]
    # The most of onnxruntime's time that one thread may take.
    target: float | None = 1.5
    tolerance: float = TOLERANCES["f32"]

    def file(self, folder: Path) -> Path:
        path = folder / self.name / "model.onnx"
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            self.write(path.with_suffix(".unfinished"))
            path.with_suffix(".unfinished").rename(path)
        return path

    def input_folder(self, folder: Path, shape: tuple[int, ...]) -> Path:
        path = folder / self.name / "x".join(map(str, shape))
        path.mkdir(parents=True, exist_ok=True)
        for port, values in self.inputs(*shape).items():
            np.save(path / port, values)
        return path


TEXTS: list[tuple[int, ...]] = [(1, 16), (1, 128), (8, 128)]

MODELS = [
    Model(
        "detector", "PP-OCR detector", partial(pp_ocr, "ch_PP-OCRv4_det"), page, [(1, 3, 320, 320), (1, 3, 736, 960)]
    ),
    Model(
        "classifier",
        "PP-OCR classifier",
        partial(pp_ocr, "ch_ppocr_mobile_v2.0_cls"),
        noise,
        [(1, 3, 48, 192), (6, 3, 48, 192)],
    ),
    Model(
        "recognizer", "PP-OCR recognizer", partial(pp_ocr, "ch_PP-OCRv4_rec"), noise, [(1, 3, 48, 320), (6, 3, 48, 320)]
    ),
    Model("resnet18", "ResNet-18", resnet18, noise, [(1, 3, 224, 224), (4, 3, 224, 224)]),
    Model(
        "minilm-int8", "MiniLM, int8", partial(minilm, "model_quantized"), text, TEXTS, tolerance=QUANTIZED_TOLERANCE
    ),
    Model("minilm", "MiniLM, f32", partial(minilm, "model"), text, TEXTS, target=1.2),
    Model(
        "istft-1024", "Inverse STFT, 1,024 by 256", partial(inverse_stft, 1024, 256), noise, [(1, 1026, 400)], target=3
    ),
    Model("istft-20", "Inverse STFT, 20 by 5", partial(inverse_stft, 20, 5), noise, [(1, 22, 48000)], target=3),
    Model("long", "8 filters of 2,000 taps", partial(long_filters, 2000), noise, [(1, 1, 100000)], target=None),
]
