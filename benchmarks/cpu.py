"""The CPU executor beside onnxruntime, and how the graph compiler scales. Linux only.

`models` and `decoder` need numpy, onnx, onnxruntime and huggingface_hub. Each prints a Markdown table, and fails if an
output differs from onnxruntime's.

Each side is a process that holds the model. For `models` they take five turns of at least 0.15 s, and the median run
counts. onnxruntime has all its optimisations, and its threads do not spin between runs; errors are against its
unoptimised graph. For `decoder`, both must give the same 40 greedy tokens, and the median token of twenty turns counts.
The machine must be idle.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cpu_scaling

HERE = Path(__file__).resolve().parent

# The sides take so many turns. Each lasts at least this long, and this many runs.
TURNS = 5
TURN_SECONDS = 0.15
TURN_RUNS = 2

# The most of onnxruntime's time that a token may take.
DECODER_TARGET = 1.5


def build(package: str, example: str) -> str:
    command = ["cargo", "build", "--release", "--message-format=json", "--package", package, "--example", example]
    messages = subprocess.run(command, cwd=HERE, check=True, stdout=subprocess.PIPE, text=True).stdout
    return [path for line in messages.splitlines() if (path := json.loads(line).get("executable"))][-1]


@dataclass
class Side:
    """A process that holds a model, and runs it when asked."""

    process: subprocess.Popen[str]

    def processor_milliseconds(self) -> float:
        # The clock that `clock_getcpuclockid` gives.
        return time.clock_gettime(~self.process.pid << 3 | 2) * 1000

    def run(self, processor_time: bool) -> float:
        assert self.process.stdin and self.process.stdout
        before = self.processor_milliseconds()
        print(file=self.process.stdin, flush=True)
        if not (answer := self.process.stdout.readline()):
            sys.exit(f"{self.process.args!r} failed")
        return self.processor_milliseconds() - before if processor_time else float(answer)

    def turn(self, processor_time: bool) -> list[float]:
        times: list[float] = []
        while len(times) < TURN_RUNS or sum(times) < TURN_SECONDS * 1000:
            times.append(self.run(processor_time))
        return times

    def peak_mib(self) -> float:
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) / 1024


@contextmanager
def start(command: list[Any], threads: int) -> Iterator[Side]:
    environment = os.environ | {"RAYON_NUM_THREADS": str(threads)}
    with subprocess.Popen(
        command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as process:
        side = Side(process)
        side.run(processor_time=False)
        yield side


def take_turns(
    commands: list[list[Any]], threads: int, processor_time: bool, turns: int = TURNS
) -> tuple[list[float], list[float]]:
    """Each side's median milliseconds, and its peak resident MiB."""
    with ExitStack() as stack:
        sides = [stack.enter_context(start(command, threads)) for command in commands]
        times: list[list[float]] = [[] for _ in sides]
        for _ in range(turns):
            for side, own in zip(sides, times, strict=True):
                own += side.turn(processor_time)
        return [statistics.median(own) for own in times], [side.peak_mib() for side in sides]


def milliseconds(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}" if value >= 10 else f"{value:.2f}"


def models(options: argparse.Namespace) -> None:
    # `scaling` needs none of these, and the peak memory of its children starts from that of this process.
    import cpu_onnxruntime
    import numpy as np
    from arrays import relative_error
    from cpu_models import MODELS

    if unknown := set(options.only) - {model.name for model in MODELS}:
        sys.exit(f"no model is called {', '.join(unknown)}: choose from {', '.join(model.name for model in MODELS)}")
    program = options.program or build("zelith-onnx", "time_model")
    headings = "".join(f" {count} thread{'s' * (count > 1)}, ms | Ratio |" for count in options.threads)
    print(f"| Model | Input |{headings} Target | Peak MiB | Error |")
    print("|---" * (5 + 2 * len(options.threads)) + "|")
    wrong = []
    for model in [model for model in MODELS if not options.only or model.name in options.only]:
        for shape in model.shapes:
            files = model.file(options.folder), model.input_folder(options.folder, shape)
            runs = [cpu_onnxruntime.load(*files, max(options.threads), optimize) for optimize in [False, True]]
            want, optimised = (run().ravel().astype(np.float64) for run in runs)
            # With quantized activations, onnxruntime's own two results can lie further apart than the tolerance.
            spread = relative_error(optimised, want)
            cells, errors = [model.title if shape == model.shapes[0] else "", " × ".join(map(str, shape))], []
            target = f"{model.target:g}" if model.target else ""
            for threads in options.threads:
                with tempfile.NamedTemporaryFile() as output:
                    commands = [[program, *files, output.name], [sys.executable, cpu_onnxruntime.__file__, *files]]
                    (ours, theirs), peaks = take_turns(commands, threads, options.processor_time)
                    got = np.fromfile(output.name, np.float32)
                errors.append(relative_error(got, want))
                cells += [f"{milliseconds(ours)} / {milliseconds(theirs)}", f"{ours / theirs:.2f}"]
                if threads == 1 and model.target and ours / theirs > model.target:
                    target += ", missed"
            cells += [target, f"{peaks[0]:.0f} / {peaks[1]:.0f}", f"{np.max(errors):.0e}".replace("e-0", "e-")]
            print(f"| {' | '.join(cells)} |".replace("|  |", "| |"), flush=True)
            if not np.max(errors) <= max(model.tolerance, 1.5 * spread):
                wrong.append(f"{model.name} at {shape}")
    if wrong:
        sys.exit(f"these differ from onnxruntime: {', '.join(wrong)}")


def decoder(options: argparse.Namespace) -> None:
    import cpu_decoder
    from cpu_decoder import PROMPT, REPOSITORY, TOKENS, write_llama
    from cpu_models import Model
    from huggingface_hub import hf_hub_download

    def write(path: Path) -> None:
        hf_hub_download(REPOSITORY, "config.json")
        write_llama(Path(hf_hub_download(REPOSITORY, "model.safetensors")).parent, path)

    model = options.model or Model("smollm2", REPOSITORY, write, dict, []).file(options.folder)
    program = options.program or build("zelith", "time_decoder")
    print("| Threads | A token, ms | Ratio | Target | Peak MiB | Equal tokens |")
    print("|---" * 6 + "|")
    for threads in options.threads:
        with tempfile.TemporaryDirectory() as folder:
            files = [Path(folder, "zelith"), Path(folder, "onnxruntime")]
            sides = zip([[program], [sys.executable, cpu_decoder.__file__]], files, strict=True)
            commands = [[*side, model, file, str(TOKENS), *map(str, PROMPT)] for side, file in sides]
            # So many turns reach every position.
            (ours, theirs), peaks = take_turns(commands, threads, options.processor_time, TOKENS // TURN_RUNS)
            got, want = (file.read_text().split() for file in files)
        equal = sum(a == b for a, b in zip(got, want, strict=True))
        target = f"{DECODER_TARGET:g}" + ", missed" * (ours / theirs > DECODER_TARGET)
        cells = [str(threads), f"{milliseconds(ours)} / {milliseconds(theirs)}", f"{ours / theirs:.2f}", target]
        print(f"| {' | '.join(cells)} | {peaks[0]:.0f} / {peaks[1]:.0f} | {equal} of {TOKENS} |", flush=True)
        if got != want:
            sys.exit("the tokens differ from onnxruntime's")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    compare = commands.add_parser("models", help="whole models beside onnxruntime")
    compare.add_argument("--only", nargs="+", default=[], metavar="MODEL")
    tokens = commands.add_parser("decoder", help="SmolLM2's greedy tokens beside onnxruntime")
    tokens.add_argument("--model", type=Path, help="another export of SmolLM2 with past keys, such as Optimum's")
    for command, example in [(compare, "time_model"), (tokens, "time_decoder")]:
        command.add_argument("folder", type=Path, help="where the models are kept; missing ones are fetched")
        command.add_argument("--threads", nargs="+", type=int, default=[1, 2])
        command.add_argument("--processor-time", action="store_true", help="for a busy machine, with one thread")
        command.add_argument("--program", type=Path, help=f"a build of the example {example}")
    commands.add_parser("scaling", help="compile time and memory up to 100,000 nodes")
    options = parser.parse_args()
    if options.command == "scaling":
        cpu_scaling.measure(build("zelith-graph", "large_graph"))
    elif options.processor_time and options.threads != [1]:
        sys.exit("processor time adds up over threads: give --threads 1")
    elif options.command == "decoder":
        decoder(options)
    else:
        models(options)


if __name__ == "__main__":
    main()
