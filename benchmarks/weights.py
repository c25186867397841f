"""Reads and writes safetensors. NumPy has no bfloat16, so the format's own package cannot without PyTorch."""

import json
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np


def read_header(path: Path) -> tuple[int, dict[str, Any]]:
    """Where the data starts, and each tensor's type, shape and place."""
    with path.open("rb") as file:
        length = int.from_bytes(file.read(8), "little")
        return 8 + length, {name: it for name, it in json.loads(file.read(length)).items() if "shape" in it}


def read_floats(path: Path) -> dict[str, np.ndarray]:
    """The tensors of F32 or BF16, as f32."""
    start, entries = read_header(path)
    data, tensors = memoryview(path.read_bytes())[start:], {}
    for name, entry in entries.items():
        stored = data[slice(*entry["data_offsets"])]
        if entry["dtype"] == "F32":
            tensors[name] = np.frombuffer(stored, np.float32).reshape(entry["shape"])
        elif entry["dtype"] == "BF16":
            words = np.frombuffer(stored, np.uint16).astype(np.uint32) << 16
            tensors[name] = words.view(np.float32).reshape(entry["shape"])
    return tensors


def header_for(shapes: Mapping[str, Sequence[int]], dtype: str) -> bytes:
    """What comes before the data of tensors of these shapes, in this order. `dtype` is F16, BF16 or F32."""
    entries, end = {}, 0
    for name, shape in shapes.items():
        start, end = end, end + int(dtype[-2:]) // 8 * math.prod(shape)
        entries[name] = {"dtype": dtype, "shape": shape, "data_offsets": [start, end]}
    text = json.dumps(entries).encode()
    return len(text).to_bytes(8, "little") + text


def as_safetensors(tensors: Mapping[str, np.ndarray], bits: int = 32) -> bytes:
    """A whole file, of floats of so many bits."""
    header = header_for({name: values.shape for name, values in tensors.items()}, f"F{bits}")
    return header + b"".join(values.astype(f"<f{bits // 8}").tobytes() for values in tensors.values())
