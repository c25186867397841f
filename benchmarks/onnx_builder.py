"""Writes an ONNX graph a node at a time."""

from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper


class Builder:
    def __init__(self, name: str) -> None:
        opsets = [helper.make_opsetid("", 17)]
        self.model = helper.make_model(onnx.GraphProto(name=name), ir_version=8, opset_imports=opsets)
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

    def input(self, name: str, dtype: int, shape: list[str | int] | None) -> str:
        self.graph.input.append(helper.make_tensor_value_info(name, dtype, shape))
        return name

    def output(self, name: str, shape: list[str | int] | None) -> str:
        self.graph.output.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, shape))
        return name
