"""Prompts and batches on the engine of sessions, with random Q4_K_M weights and room for 32,768 tokens."""

import argparse
from functools import partial

from bundle import Bundle
from kernel_times import print_profile
from results import Results, Row, host_failure
from worker import Message

CONTEXT, STEPS = 32768, 64
# The tokens a second that are wanted on an H200: for a prompt's length, and for a batch's sequences and position.
PROMPTS = {2048: 18200, 16384: 15500}
DECODES = {(1, 128): 527, (1, 2048): 387, (1, 16384): 312, (4, 128): 1300, (16, 128): 4300}
# The least share of the dense model's speed that is wanted of the mixture.
MIXTURE_TARGET = 0.6


class Engine:
    def __init__(self, bundle: Bundle, options: argparse.Namespace) -> None:
        self.bundle, self.options, self.folder = bundle, options, bundle.new_folder()
        self.dense_ms: float | None = None

    def measure(self, results: Results) -> None:
        results.attempt("engine", "3B Q4_K_M", self.dense)
        results.attempt("engine", "3B Q4_K_M, 8-bit cache", partial(self.rows, "3B", [2048], [(1, 16384)], True))
        results.attempt("engine", "30B-A3B Q4_K_M", self.mixture)

    def dense(self) -> list[Row]:
        rows = self.rows("3B", list(PROMPTS), list(DECODES))
        for row, wanted in zip(rows, [*PROMPTS.values(), *DECODES.values()]):
            row.peer, row.ratio, row.target = "wanted", row.details["tokens_per_second"] / wanted, 1.0
        self.dense_ms = rows[len(PROMPTS)].zelith_ms
        return rows

    def mixture(self) -> list[Row]:
        rows = self.rows("30B-A3B", [2048], [(1, 128), (16, 128)])
        if self.dense_ms and (own_ms := rows[1].zelith_ms):
            rows[1].peer, rows[1].peer_ms = "3B", self.dense_ms
            rows[1].ratio, rows[1].target = self.dense_ms / own_ms, MIXTURE_TARGET
        return rows

    def rows(
        self, shape: str, prompts: list[int], decodes: list[tuple[int, int]], quantize_cache: bool = False
    ) -> list[Row]:
        request: Message = {"model": "model.gguf", "random": shape, "context": CONTEXT, "steps": STEPS}
        request |= {"prompts": prompts, "decodes": decodes, "quantize_cache": quantize_cache}
        request["profile"] = 128 if self.options.profile else None
        if self.options.dry_run:
            request |= {"random": "tiny", "context": 1024, "steps": 1, "prompts": [8] * len(prompts)}
            request["decodes"] = [(sequences, 4) for sequences, _ in decodes]
        lines = self.bundle.answers("measure_engine", request, self.folder)
        (self.folder / "model.gguf").unlink()
        if self.options.profile:
            print_profile(shape, lines[-1]["profile"])
        rows = [row_of(line) for line in lines if "tokens_per_second" in line]
        report = next(line["report"] for line in lines if "report" in line)
        rows[len(prompts)].remark = f"{report['launches']} launches"
        rows[0].failure = host_failure(report)
        return rows


def row_of(line: Message) -> Row:
    case = f"prompt of {line['prompt']}" if "prompt" in line else f"{line['sequences']} at {line['position']}"
    return Row(f", {case}", zelith_ms=line["milliseconds"], rate=f"{line['tokens_per_second']:.0f}/s", details=line)
