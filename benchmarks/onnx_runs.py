"""One run of an ONNX model, by onnxruntime or by `zelith run`."""

import json
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from arrays import Arrays


def reference(model: Path, inputs: Arrays) -> Arrays:
    settings = onnxruntime.SessionOptions()
    settings.log_severity_level = 3
    # Otherwise its 8-bit products saturate on processors without VNNI.
    settings.add_session_config_entry("session.x64quantprecision", "1")
    session = onnxruntime.InferenceSession(model, settings)
    return dict(zip([output.name for output in session.get_outputs()], session.run(None, inputs)))


def zelith_run(zelith: Path, model: Path, inputs: Arrays, folder: Path, *arguments: str) -> dict[str, Any]:
    """Runs the command with its files in `folder`, and returns its report."""
    save: Callable[..., None] = np.savez
    save(folder / "in.npz", **inputs)
    files = ["--input", "in.npz", "--report", "report.json"]
    command: list[str | Path] = [zelith.resolve(), "run", model.absolute(), *files, *arguments]
    finished = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    if finished.returncode:
        messages = [line for line in finished.stderr.splitlines() if not line.lstrip().startswith("ze")]
        raise RuntimeError(f"status {finished.returncode}: {' '.join(messages)}")
    return json.loads((folder / "report.json").read_text())
