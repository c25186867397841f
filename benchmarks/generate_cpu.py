"""Text generation on this machine: speed beside llama.cpp, perplexity, and host memory while a GPU is filled.

`cargo xtask llm-bench` installs what it needs and runs it. Linux only.
"""

import argparse
import json
import os
import statistics
import sys
import tempfile
from pathlib import Path

from generate_memory import memory
from generate_runs import measure_engine, output_of

PROMPT, POSITION, STEPS, ROUNDS = 512, 128, 64, 3
TEXT = Path("/usr/share/common-licenses/GPL-3")


def our_speeds(options: argparse.Namespace, file: Path, threads: int) -> list[float]:
    """Tokens/s of the median step of generation, with its sampling; then of the median prompt."""
    request = {"model": str(file), "context": 1024, "prompts": [PROMPT], "decodes": [[1, POSITION]], "steps": STEPS}
    prompt, generation, _report = measure_engine(options, request, threads)
    return [generation["tokens_per_second"], prompt["tokens_per_second"]]


def their_speeds(options: argparse.Namespace, file: Path, threads: int) -> list[float]:
    """As `our_speeds`. llama-bench gives only the mean of a run, so the runs are short."""
    bench = [options.llama_cpp / "llama-bench", "-m", file, "-t", threads, "-o", "json"]
    generation = ["-p", 0, "-n", 4, "-r", STEPS // 4, "-d", POSITION + STEPS // 2]
    runs = [json.loads(output_of(*bench, *flags).stdout) for flags in [generation, ["-p", PROMPT, "-n", 0, "-r", 3]]]
    return [statistics.median(run["samples_ts"]) for [run] in runs]


def speed(options: argparse.Namespace, _folder: Path) -> None:
    if not (options.gguf and options.llama_cpp):
        sys.exit("the section speed needs --gguf and --llama-cpp")
    print(f"Tokens/s, zelith / llama.cpp: medians of {ROUNDS} rounds in turns. Load average {os.getloadavg()[0]:.1f}.")
    print(f"{'file':16} threads {f'generating at {POSITION}':>24} {f'a prompt of {PROMPT}':>24}")
    for file in options.gguf:
        for threads in sorted({1, len(os.sched_getaffinity(0))}):
            rounds = [our_speeds(options, file, threads) + their_speeds(options, file, threads) for _ in range(ROUNDS)]
            medians = [statistics.median(column) for column in zip(*rounds, strict=True)]
            pairs = (f"{a:.1f} / {b:.1f} = {a / b:.2f}" for a, b in zip(medians[:2], medians[2:], strict=True))
            print(f"{file.stem:16} {threads:7}", *(f"{pair:>24}" for pair in pairs), flush=True)


def perplexity(options: argparse.Namespace, _folder: Path) -> None:
    print(f"Perplexity of the first 1,024 predicted tokens of {TEXT}")
    values = []
    for storage in ["f32", "bf16", "bf16 int8", "bf16 int4"]:
        values.append(
            float(output_of(options.build / "examples/perplexity", options.model, TEXT, *storage.split()).stdout)
        )
        print(f"{storage:10} {values[-1]:7.3f} {values[-1] / values[0] - 1:+7.1%}", flush=True)


def main() -> None:
    sections = {section.__name__: section for section in [speed, perplexity, memory]}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, required=True, help="the folder of zelith and of its examples")
    parser.add_argument("--model", type=Path, required=True, help="the folder of SmolLM2-135M-Instruct")
    parser.add_argument("--llama-cpp", type=Path, help="the folder of a llama-bench that is built for this processor")
    parser.add_argument("--gguf", type=Path, action="append", help="a file whose speed is measured; may be repeated")
    parser.add_argument("section", nargs="*", help=f"any of {', '.join(sections)}; the default is all")
    options = parser.parse_args()
    if unknown := set(options.section) - set(sections):
        parser.error(f"there is no section {', '.join(unknown)}")
    for name in options.section or sections:
        with tempfile.TemporaryDirectory() as folder:
            sections[name](options, Path(folder))


if __name__ == "__main__":
    main()
