"""The CPU executor beside onnxruntime, and how the graph compiler scales. Linux only.

Each figure comes from a process of its own. This one imports nothing large, because a child's peak memory starts
from its parent's.
"""

import argparse
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
from array import array
from dataclasses import dataclass
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
MIB = 1 << 20


@dataclass
class Usage:
    reply: dict[str, Any]
    cpu_seconds: float
    peak_bytes: int


def build(example: str) -> str:
    command = ["cargo", "build", "--release", "--message-format=json", "--workspace", "--example", example]
    messages = subprocess.run(command, cwd=HERE, check=True, stdout=subprocess.PIPE, text=True).stdout
    return [path for line in messages.splitlines() if (path := json.loads(line).get("executable"))][-1]


def measure(command: list[Any], threads: int = 1) -> Usage:
    environment = os.environ | {"RAYON_NUM_THREADS": str(threads)}
    with subprocess.Popen([str(word) for word in command], env=environment, stdout=subprocess.PIPE) as child:
        reply = child.stdout.read() if child.stdout else b""
        _, status, usage = os.wait4(child.pid, 0)
    if status != 0:
        sys.exit(f"{command[0]} failed")
    return Usage(json.loads(reply), usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024)


def relative_error(got: Path, want: Path) -> float:
    # A sample keeps this process small.
    ours, theirs = (array("f", path.read_bytes())[::16] for path in (got, want))
    return math.dist(ours, theirs) / math.hypot(*theirs)


def compare(model: Path, folder: Path) -> None:
    sides: list[list[Any]] = [[build("time_encoder")], [sys.executable, HERE / "cpu_onnxruntime.py"]]
    outputs = [folder / "zelith", folder / "onnxruntime"]
    print("Each pair is zelith / onnxruntime. Wanted: ratios of at most 2, and a peak under the limit.")
    print(f"{'shape':7} threads {'median ms':>23} {'least ms':>23} {'CPU ms per run':>23} {'peak MiB':>11} limit error")
    for threads in sorted({1, len(os.sched_getaffinity(0))}):
        for batch, tokens, runs in [(1, 16, 201), (1, 128, 61), (16, 128, 7)]:
            figures, usages = [], []
            for side, output in zip(sides, outputs, strict=True):
                once, often = (measure([*side, model, batch, tokens, count, output], threads) for count in (1, runs))
                times = often.reply["milliseconds"][1:]
                cpu_ms = (often.cpu_seconds - once.cpu_seconds) * 1000 / len(times)
                figures.append([statistics.median(times), min(times), cpu_ms])
                usages.append(often)
            pairs = " ".join(f"{a:7.1f} /{b:7.1f} = {a / b:4.2f}" for a, b in zip(*figures, strict=True))
            peaks = " /".join(f"{usage.peak_bytes / MIB:5.0f}" for usage in usages)
            limit = (2 * model.stat().st_size + usages[0].reply["activation_bytes"]) / MIB
            print(f"{batch:2}x{tokens:<4} {threads:7} {pairs} {peaks} {limit:4.0f} {relative_error(*outputs):.0e}")


def scaling() -> None:
    program = build("large_graph")
    print("graph    nodes  steps  CPU s  µs/node  peak MiB  arena/live peak")
    for kind in ["chain", "layers", "wide"]:
        for nodes in [12_500, 25_000, 50_000, 100_000]:
            usage = measure([program, kind, nodes])
            time = f"{usage.cpu_seconds:6.2f} {usage.cpu_seconds / nodes * 1e6:8.1f}"
            memory = f"{usage.peak_bytes / MIB:9.0f} {usage.reply['arena_over_live_peak']:16.2f}"
            print(f"{kind:6} {nodes:7} {usage.reply['steps']:6} {time} {memory}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("encoder", help="a text encoder beside onnxruntime").add_argument("model", type=Path)
    commands.add_parser("scaling", help="compile time and memory up to 100,000 nodes")
    options = parser.parse_args()
    if options.command == "scaling":
        scaling()
    else:
        with tempfile.TemporaryDirectory() as folder:
            compare(options.model, Path(folder))


if __name__ == "__main__":
    main()
