"""A case as cases.rs reads it."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import onnx

Case = dict[str, Any]


def record(
    name: str,
    model: onnx.ModelProto,
    data: tuple[Iterable[Any], Iterable[Any]],
    store: Callable[[bytes], Any],
    relative: float = 0,
    absolute: float = 0,
) -> Case:
    """`data` is the inputs and the outputs, in the model's order. `store` keeps bytes, and says where."""

    def tensor(declared: onnx.ValueInfoProto, value: Any) -> dict[str, Any]:
        array = onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)
        dtype = "bool" if array.dtype == np.bool_ else f"{array.dtype.kind}{8 * array.itemsize}"
        return {"name": declared.name, "dtype": dtype, "shape": array.shape, "bytes": store(array.tobytes())}

    inputs, outputs = data
    return {
        "name": name,
        "operators": [node.op_type for node in model.graph.node],
        "model": store(model.SerializeToString()),
        "inputs": list(map(tensor, model.graph.input, inputs)),
        "outputs": list(map(tensor, model.graph.output, outputs)),
        "relative": relative,
        "absolute": absolute,
    }
