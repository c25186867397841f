# mypy: allow-untyped-defs
"""What the provider's tests share."""

import ctypes
import json
import os
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
import onnxruntime_ep_zelith as zelith

sys.path.append(str(Path(__file__).resolve().parents[4] / "benchmarks"))

from arrays import same_type_error

INFO, WARNING, FATAL = 1, 2, 4


def register():
    ort.register_execution_provider_library("zelith", zelith.get_library_path())


def offered():
    return [device for device in ort.get_ep_devices() if device.ep_name == zelith.get_ep_name()]


def session_options(fallback=False, log=WARNING, **provider_options):
    if not offered():
        register()
    options = ort.SessionOptions()
    options.log_severity_level = log
    options.intra_op_num_threads = 1
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "0" if fallback else "1")
    options.add_provider_for_devices(offered(), provider_options)
    return options


def session(model, **options):
    # Python would otherwise answer some errors by starting again without the provider.
    return ort.InferenceSession(model, session_options(**options), enable_fallback=False)


def reference(model):
    options = ort.SessionOptions()
    options.log_severity_level = FATAL
    options.intra_op_num_threads = 1
    return ort.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def parse(graph):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> test {graph}').SerializeToString()


def random(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape, np.float32)


def executed(model, *runs, device="cpu", log=WARNING):
    """Checks each run against onnxruntime alone. Returns how many nodes ran on zelith, and the other operators."""
    options = session_options(fallback=True, log=log, device=device)
    with tempfile.TemporaryDirectory() as folder:
        options.enable_profiling, options.profile_file_prefix = True, f"{folder}/profile"
        ours, theirs = ort.InferenceSession(model, options, enable_fallback=False), reference(model)
        for inputs in runs:
            for got, want in zip(ours.run(None, inputs), theirs.run(None, inputs), strict=True):
                assert same_type_error(got, want) < 1e-5, (got, want)
        events = json.loads(Path(ours.end_profiling()).read_text())
    nodes = [event["args"] for event in events if "provider" in event.get("args", {})]
    others = [node["op_name"] for node in nodes if node["provider"] != zelith.get_ep_name()]
    return len(nodes) - len(others), set(others)


@contextmanager
def raises(*words):
    try:
        yield
    except Exception as error:
        if not all(word in str(error) for word in words):
            raise
    else:
        raise AssertionError(f"no exception with {words}")


def bridge():
    return ctypes.CDLL(os.environ["ZELITH_TEST_BRIDGE"])


def main(functions):
    functions[sys.argv[1]](*sys.argv[2:])
