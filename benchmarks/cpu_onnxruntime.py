"""onnxruntime's side of cpu.py. Usage: `cpu_onnxruntime.py MODEL INPUTS`. It answers as the example `time_model` does."""

import os
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnxruntime


def open_session(model: Path, threads: int, optimize: bool) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    # Its threads would otherwise spin on through zelith's turn.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    options.log_severity_level = 3
    if not optimize:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def load(model: Path, folder: Path, threads: int, optimize: bool) -> Callable[[], np.ndarray]:
    """A function that runs the model on the folder's inputs, and gives its first output."""
    session = open_session(model, threads, optimize)
    inputs = {port.name: np.load(folder / f"{port.name}.npy") for port in session.get_inputs()}
    return lambda: session.run(None, inputs)[0]


def main() -> None:
    run = load(Path(sys.argv[1]), Path(sys.argv[2]), int(os.environ["RAYON_NUM_THREADS"]), optimize=True)
    run()
    for _ in sys.stdin:
        start = time.perf_counter()
        run()
        print((time.perf_counter() - start) * 1000, flush=True)


if __name__ == "__main__":
    main()
