"""What onnxruntime and the provider add to `Executable::run`. `cargo xtask ort-bench` runs it.

Each model is timed through Python's `session.run`, and by itself in a Rust program, in alternating rounds. A tiny one
shows the fixed cost. A large input and a large output each show the copies, beside NumPy's copy of as many bytes.

The figure is the difference of the medians, so it includes Python's and onnxruntime's own work.
"""

import argparse
import json
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
import onnxruntime_ep_zelith as zelith

ROUNDS = 15
LARGE = 4 << 20
# The model, the elements of its input, and the runs in a round.
CASES = {
    "tiny": ("(float[16] x) => (float[16] y) { y = Relu(x) }", 16, 300),
    "large input": (f"(float[{LARGE}] x) => (float[1] y) {{ y = ReduceMax(x) }}", LARGE, 10),
    "large output": (
        f"(float[1] x) => (float[{LARGE}] y) <int64[1] shape = {{{LARGE}}}> {{ y = Expand(x, shape) }}",
        1,
        10,
    ),
}


def microseconds(work: Callable[[], object], runs: int) -> list[float]:
    times = []
    for _ in range(runs):
        start = time.perf_counter()
        work()
        times.append((time.perf_counter() - start) * 1e6)
    return times


def session_on(device: str, model: Path) -> ort.InferenceSession:
    options = ort.SessionOptions()
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    offered = [it for it in ort.get_ep_devices() if it.ep_name == zelith.get_ep_name()]
    options.add_provider_for_devices(offered, {"device": device})
    return ort.InferenceSession(model, options, enable_fallback=False)


def measure(peer: Path, device: str, model: Path, elements: int, runs: int) -> tuple[float, float, float]:
    """The median microseconds of the executable, of the session, and of a copy of the large size."""
    random = np.random.default_rng(0)
    inputs = {"x": random.random(elements, np.float32) - 0.5}
    large = random.random(LARGE, np.float32)
    session = session_on(device, model)
    direct, provided, copied = [], [], []
    with subprocess.Popen([peer, model, device], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as program:
        assert program.stdin and program.stdout
        for _ in range(ROUNDS):
            print(runs, file=program.stdin, flush=True)
            direct += json.loads(program.stdout.readline())
            provided += microseconds(lambda: session.run(["y"], inputs), runs)
            copied += microseconds(large.copy, 10)
    return statistics.median(direct), statistics.median(provided), statistics.median(copied)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", type=Path, help="the example time_executable")
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args()
    ort.register_execution_provider_library("zelith", zelith.get_library_path())
    print(f"onnxruntime {ort.__version__} on {arguments.device}, in µs. A large tensor has {4 * LARGE >> 20} MiB.\n")
    print(
        "| Case | `Executable::run` | `session.run` | Added | One copy | Added, in copies |\n|---|--:|--:|--:|--:|--:|"
    )
    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder, "model.onnx")
        for name, (graph, elements, runs) in CASES.items():
            onnx.save(onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> case {graph}'), model)
            direct, provided, copy = measure(arguments.peer, arguments.device, model, elements, runs)
            added = provided - direct
            copies = "|" if name == "tiny" else f"{copy:.0f} | {added / copy:.2f}"
            print(f"| {name} | {direct:.1f} | {provided:.1f} | {added:.1f} | {copies} |")


if __name__ == "__main__":
    main()
