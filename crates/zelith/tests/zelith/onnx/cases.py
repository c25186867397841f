"""Writes test cases into a folder: cases.json describes them, and cases.bin holds their bytes.

They are ONNX's own node tests, and the models of the .onnxtxt files with onnxruntime's results.
"""

import json
import re
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from string import Template
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx.backend.test.case.node import collect_testcases
from records import Case, record

RERUNS = 6
NUMPY_TYPES = set(map(int, sys.argv[2].split()))
# Their node tests expect the very numbers that NumPy drew.
RANDOM = {"Bernoulli", "RandomUniformLike"}
blob = bytearray()


def nodes(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from nodes(attribute.g)


def is_plain(graph: onnx.GraphProto) -> bool:
    """Whether it uses only standard operators, none of them random, on tensors of NumPy's types."""
    if any(node.op_type in RANDOM for node in nodes(graph)):
        return False
    types = {value.type.tensor_type.elem_type for value in [*graph.input, *graph.output]}
    return types <= NUMPY_TYPES and all(node.domain in ("", "ai.onnx") for node in nodes(graph))


def store(data: bytes) -> tuple[int, int]:
    blob.extend(data)
    return len(blob) - len(data), len(blob)


def node_tests() -> Iterator[Case]:
    for test in collect_testcases(None):
        assert test.model is not None and test.data_sets is not None
        if is_plain(test.model.graph):
            [(inputs, outputs)] = test.data_sets
            yield record(test.name, test.model, (inputs, outputs), store, test.rtol, test.atol)


def random_input(declared: onnx.ValueInfoProto) -> Any:
    dtype = onnx.helper.tensor_dtype_to_np_dtype(declared.type.tensor_type.elem_type)
    shape = [dim.dim_value for dim in declared.type.tensor_type.shape.dim]
    values = np.random.uniform(-1, 1, shape) if dtype.kind == "f" else np.random.randint(-128, 128, shape)
    return values.astype(dtype)


def sections(text: str, kind: str) -> list[tuple[str, str]]:
    """The word after each `# kind`, and the text from there to a blank line."""
    return re.findall(rf"^# {kind} (\w+)\n(.*?)(?:\n\n|\Z)", text, re.MULTILINE | re.DOTALL)


def own_models(text: str) -> Iterator[Case]:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 3
    parts = dict(sections(text, "part"))
    for opset, template in sections(text, "opset"):
        source = Template(template).substitute(parts)
        model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}, "local": 1]> {source}')
        inputs = {declared.name: random_input(declared) for declared in model.graph.input}
        outputs = onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, inputs)
        yield record(model.graph.name, model, (inputs.values(), outputs), store, 1e-4, 1e-5)


def stub(operator: str) -> tuple[int, int]:
    """A model that does no more than name the operator."""
    result = onnx.helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, None)
    graph = onnx.helper.make_graph([onnx.helper.make_node(operator, [], ["y"])], operator, [], [result])
    return store(onnx.helper.make_model(graph).SerializeToString())


def main(folder: Path, models: str, draws: str, transforms: str) -> None:
    warnings.simplefilter("ignore")
    np.random.seed(0)
    operators = {schema.name: stub(schema.name) for schema in onnx.defs.get_all_schemas() if not schema.domain}
    suite: dict[str, Any] = {"operators": operators, "node_tests": list(node_tests())}
    suite["models"] = list(own_models(models))
    suite["reruns"] = [it for _ in range(RERUNS) for it in own_models(models) if it["name"].endswith("_on_host")]
    onnxruntime.set_seed(0)
    suite["draws"], suite["transforms"] = list(own_models(draws)), list(own_models(transforms))
    (folder / "cases.json").write_text(json.dumps(suite))
    (folder / "cases.bin").write_bytes(blob)


main(Path(sys.argv[1]), *sys.argv[3:])
