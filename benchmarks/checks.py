"""Whether results are right on the card, and whether kernels stay inside their memory and free of races.

`match` compares MiniLM's architecture with PyTorch, and `selftest` runs `zelith selftest`. The `sanitize` sections
repeat them under memcheck and racecheck. Each runs as `native`, `bmg` and `acm-g10`, with the validation layer on.
Memcheck does not see an access that strays between two tensors of one arena.
"""

import json
import re
import shutil
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
from arrays import relative_error
from bundle import Bundle
from minilm import VOCABULARY, MiniLM
from results import TOLERANCES, Row

PROFILES = ["native", "bmg", "acm-g10"]
CLEAN_SUMMARIES = {"memcheck": "ERROR SUMMARY: 0 errors", "racecheck": r"RACECHECK SUMMARY: 0 hazards"}


def cases(bundle: Bundle, minilm: MiniLM) -> Iterator[tuple[str, str, Callable[[], list[Row]]]]:
    """Each check's section, name and function, the slowest first."""
    for tool in ["racecheck", "memcheck", None]:
        for profile in PROFILES:
            suffix = f"{profile} {tool or ''}".strip()
            section = "sanitize-selftest" if tool else "selftest"
            yield section, f"selftest {suffix}", partial(selftest, bundle, profile, tool)
    for tool in ["racecheck", "memcheck", None]:
        for profile in PROFILES:
            for precision in TOLERANCES:
                check = partial(matches_pytorch, bundle, minilm, profile, precision, tool)
                yield "sanitize" if tool else "match", f"MiniLM {precision} {profile} {tool or ''}".strip(), check
    for profile in PROFILES:
        yield "sanitize", f"bad token {profile} memcheck", partial(refuses_bad_token, bundle, minilm, profile)


def zelith(bundle: Bundle, profile: str, tool: str | None, words: str, folder: Path, status: int = 0) -> str:
    """Runs the command, under a tool of compute-sanitizer if one is named."""
    command: list[str | Path] = [bundle.program("zelith"), *words.split()]
    if tool is None or bundle.dry_run:
        return bundle.run(profile, command, folder, [status])
    sanitizer = shutil.which("compute-sanitizer") or "/usr/local/cuda/bin/compute-sanitizer"
    options = f"--tool {tool} --print-limit 4 --show-backtrace device --report-api-errors no".split()
    printed = bundle.run(profile, [sanitizer, *options, *command], folder, [status])
    if not re.search(CLEAN_SUMMARIES[tool], printed):
        raise RuntimeError(printed[-8000:])
    return printed


def selftest(bundle: Bundle, profile: str, tool: str | None) -> list[Row]:
    printed = zelith(bundle, profile, tool, "selftest --device gpu", bundle.new_folder())
    return [Row(details={"printed": printed})]


def beside_model(bundle: Bundle, minilm: MiniLM) -> Path:
    folder = bundle.new_folder()
    (folder / "model").symlink_to(minilm.exported())
    return folder


def matches_pytorch(bundle: Bundle, minilm: MiniLM, profile: str, precision: str, tool: str | None) -> list[Row]:
    folder = beside_model(bundle, minilm)
    files = "model/model.onnx --input model/padded.npz --output out.npy --report report.json"
    printed = zelith(bundle, profile, tool, f"run {files} --device gpu --precision {precision}", folder)
    report = json.loads((folder / "report.json").read_text())
    error = relative_error(np.load(folder / "out.npy"), np.load(folder / "model/padded-expected.npy"))
    row = Row(error=error, tolerance=TOLERANCES[precision], remark=f"{report['launches']} launches", details=report)
    # A sanitizer makes a run slow enough for the command to remark on the GPU's silence.
    warnings = [line for line in printed.splitlines() if "warning: " in line]
    if report["host_ops"] or any(tool is None or "has been silent" not in line for line in warnings):
        row.failure = f" but: {printed}"
    return [row]


def refuses_bad_token(bundle: Bundle, minilm: MiniLM, profile: str) -> list[Row]:
    folder = beside_model(bundle, minilm)
    inputs = dict(np.load(folder / "model/padded.npz"))
    inputs["input_ids"][0, 1:4] = [VOCABULARY, 10**8, -(10**8)]
    np.savez(folder / "bad.npz", **inputs)
    words = "run model/model.onnx --input bad.npz --output out.npy --device gpu"
    printed = zelith(bundle, profile, "memcheck", words, folder, status=1)
    refused = "out of range" in printed and not (folder / "out.npy").exists()
    return [Row(failure="" if refused else printed, details={"printed": printed})]
