# mypy: allow-untyped-defs
"""ONNX's node tests through the provider, on zelith's CPU executor, with onnxruntime's CPU fallback off."""

import ctypes
import pickle
import warnings
from collections import defaultdict
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
from onnxruntime.capi import onnxruntime_pybind11_state as errors
from support import FATAL, main, reference, session

# Their expected values come from NumPy's generator, so no runtime can match them.
RANDOM = ("test_bernoulli", "test_randomuniform", "test_randomnormal")


def as_array(value):
    if isinstance(value, onnx.TensorProto):
        return onnx.numpy_helper.to_array(value)
    return np.asarray(value) if isinstance(value, np.generic) else value


def collect(folder, numpy_types, *allowances):
    """Stores the tests that onnxruntime can open by itself. An allowance, `NAME=ERROR`, widens one's tolerance."""
    from onnx.backend.test.case.node import collect_testcases

    warnings.simplefilter("ignore")
    allowed = dict(allowance.split("=") for allowance in allowances)
    cases = []
    for test in collect_testcases(None):
        graph, model = test.model.graph, test.model.SerializeToString()
        try:
            reference(model)
        except (errors.Fail, errors.InvalidArgument, errors.InvalidGraph, errors.NotImplemented):
            continue
        [(inputs, outputs)] = test.data_sets
        types = {value.type.tensor_type.elem_type for value in [*graph.input, *graph.output]}
        case = {
            "name": test.name,
            "is_plain": types <= set(map(int, numpy_types.split())),
            "model": model,
            "inputs": {port.name: as_array(value) for port, value in zip(graph.input, inputs)},
            "outputs": list(map(as_array, outputs)),
            "rtol": test.rtol,
            "atol": test.atol + float(allowed.get(test.name, 0)),
        }
        cases.append(case)
    Path(folder, "cases.pickle").write_bytes(pickle.dumps(cases))


def run(ready, case):
    if case["is_plain"]:
        return ready.run(None, case["inputs"])
    # NumPy lacks the small floats, so they cross as ONNX stores them.
    values = {name: to_value(array) for name, array in case["inputs"].items()}
    return list(map(from_value, ready.run_with_ort_values(None, values)))


def to_value(array):
    tensor = onnx.numpy_helper.from_array(array)
    value = ort.OrtValue.ortvalue_from_shape_and_type(array.shape, tensor.data_type)
    assert value.tensor_size_in_bytes() == len(tensor.raw_data)
    ctypes.memmove(value.data_ptr(), tensor.raw_data, len(tensor.raw_data))
    return value


def from_value(value):
    data = ctypes.string_at(value.data_ptr(), value.tensor_size_in_bytes())
    return onnx.numpy_helper.to_array(
        onnx.TensorProto(data_type=value.element_type(), dims=value.shape(), raw_data=data)
    )


def is_close(got, want, case):
    if (got.dtype, got.shape) != (want.dtype, want.shape):
        return False
    if want.dtype.kind in "biu":
        return np.array_equal(got, want)
    return np.allclose(got.astype(float), want.astype(float), case["rtol"], case["atol"], equal_nan=True)


def outcome(case):
    try:
        ready = session(case["model"], log=FATAL, device="cpu")
    except Exception as error:
        if "fallback to CPU EP has been explicitly disabled" not in str(error):
            raise
        return "declined"
    try:
        outputs = run(ready, case)
    except Exception as error:
        if "zelith: " not in str(error) or "internal error" in str(error):
            raise
        return "refused when run"
    if all(is_close(got, want, case) for got, want in zip(outputs, case["outputs"], strict=True)):
        return "passed"
    is_alike = all((got.dtype, got.shape) == (want.dtype, want.shape) for got, want in zip(outputs, case["outputs"]))
    return "random" if is_alike and case["name"].startswith(RANDOM) else "wrong"


def check(folder):
    cases = pickle.loads(Path(folder, "cases.pickle").read_bytes())
    names = defaultdict(list)
    for case in cases:
        try:
            names[outcome(case)].append(case["name"])
        except Exception as error:
            raise AssertionError(case["name"]) from error
    passed = set(names.pop("passed"))
    print(f"{len(passed)} of {len(cases)} pass")
    for kind, listed in names.items():
        print(f"{len(listed)} {kind}:", *listed)
    assert not names["wrong"]
    assert len(cases) > 1000 and len(passed) >= 0.95 * len(cases)


main(globals())
