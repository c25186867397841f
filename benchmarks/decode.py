"""Greedy decoding with random weights, beside transformers with torch.compile and a static cache.

Both sides have a cache of 512 tokens, and bring each token to the host. The peer is a bare loop around the model
compiled with `reduce-overhead`, without the overhead of `generate`. The f16 logits are checked against transformers in
f32.
"""

import argparse
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial

import numpy as np
from arrays import relative_error
from bundle import Bundle
from kernel_times import print_profile, print_tuning
from results import TOLERANCES, Results, Row, host_failure
from worker import Message

FIELDS = ["num_hidden_layers", "hidden_size", "intermediate_size", "num_attention_heads", "num_key_value_heads"]
# 3B is also a `ModelShape` of the rigs, for GGUF files. A bundle has no sources from which to read that.
SHAPES = {"135M": ([30, 576, 1536, 9, 3], 49152), "3B": ([28, 3072, 8192, 24, 8], 128256)}
DRY_RUN_SHAPE = ([1, 64, 96, 2, 1], 512)
# The least ratios that are wanted: to the peer, to the copy bandwidth, and of each quantization to f16.
TARGETS = {"135M": {"compile": 1.0}, "3B": {"compile": 1.0, "copy": 0.6, "int4": 1.5}}
PROMPT_TOKENS, STEPS, CONTEXT = 128, 128, 512


class Decode:
    """One shape. Making it starts the peer, which takes a minute or two to compile."""

    def __init__(self, shape: str, bundle: Bundle, options: argparse.Namespace) -> None:
        self.name, self.targets = case_name(shape), TARGETS[shape]
        self.bundle, self.options, self.folder = bundle, options, bundle.new_folder()
        lengths, vocabulary = DRY_RUN_SHAPE if options.dry_run else SHAPES[shape]
        self.prompt = np.random.default_rng(0).integers(vocabulary, size=PROMPT_TOKENS).tolist()
        self.steps = 2 if options.dry_run else STEPS
        self.peer = bundle.pytorch_peer("decode_pytorch.py")
        sizes = dict(zip(FIELDS, lengths), vocab_size=vocabulary)
        save = {"folder": self.folder, "dry_run": options.dry_run, "sizes": sizes, "prompt": self.prompt}
        requests = [{"task": "save", **save}] + [{"task": "compile", "context": CONTEXT}] * (not options.no_compile)
        pool = ThreadPoolExecutor(1)
        self.preparing = [pool.submit(self.peer.ask, request) for request in requests]
        self.in_f16: Message = {}

    def wait_until_idle(self) -> None:
        wait(self.preparing)

    def measure(self, results: Results) -> None:
        results.attempt("decode", f"{self.name} f16", partial(self.unquantized, tune=False))
        if not self.options.no_compile:
            results.attempt("decode", f"{self.name} f16 beside", self.beside_the_peer)
        for quantization in ["int8", "int4"]:
            results.attempt("decode", f"{self.name} {quantization}", partial(self.quantized, quantization))
        if self.options.tune:
            results.attempt("decode", f"{self.name} f16 tuned", partial(self.unquantized, tune=True))

    def unquantized(self, tune: bool) -> list[Row]:
        self.in_f16, row = self.run(None, tune)
        got, want = (np.fromfile(self.folder / name, np.float32) for name in ["logits", "expected"])
        row.error, row.tolerance = relative_error(got, want), TOLERANCES["f16"]
        return [row]

    def beside_the_peer(self) -> list[Row]:
        self.preparing[-1].result()
        peer = self.peer.ask({"task": "time", "steps": self.steps})
        copy_ms = self.in_f16["report"]["weight_bytes"] / peer["copy_bytes_per_ms"]
        rows = [Row(zelith_ms=self.in_f16["milliseconds"], details=peer) for _ in range(2)]
        self.compare(rows[0], "compile", peer["milliseconds"], "compile")
        self.compare(rows[1], "copy", copy_ms, "copy")
        return rows

    def quantized(self, quantization: str) -> list[Row]:
        _, row = self.run(quantization, tune=False)
        self.compare(row, "f16", self.in_f16["milliseconds"], quantization)
        return [row]

    def compare(self, row: Row, peer: str, peer_ms: float, target: str) -> None:
        assert row.zelith_ms
        row.peer, row.peer_ms, row.ratio, row.target = peer, peer_ms, peer_ms / row.zelith_ms, self.targets.get(target)

    def run(self, quantization: str | None, tune: bool) -> tuple[Message, Row]:
        self.preparing[0].result()
        request: Message = {"folder": ".", "logits": "logits", "quantize": quantization, "tune": tune}
        request |= {"context": CONTEXT, "prompt": self.prompt, "steps": self.steps}
        reply = self.bundle.answers("measure_decode", request, self.folder)[-1]
        title, report = f"{self.name} {quantization or 'f16'}", reply["report"]
        print_tuning(title, reply["tuning"])
        if self.options.profile:
            print_profile(title, reply["profile"])
        row = Row(zelith_ms=reply["milliseconds"], details=reply)
        row.rate = f"{report['weight_bytes'] / reply['milliseconds'] / 1e6:.0f} GB/s"
        row.remark = f"{report['launches']} launches; the prompt takes {reply['prefill_ms']:.1f} ms"
        if peak := reply["peak_resident_kib"]:
            row.remark += f"; the host holds {peak >> 10} MiB at most"
        row.failure = host_failure(report)
        return reply, row


def case_name(shape: str) -> str:
    return f"decode {shape}"


def start(bundle: Bundle, options: argparse.Namespace, results: Results) -> list[Decode]:
    return [Decode(shape, bundle, options) for shape in SHAPES if results.wants(f"{case_name(shape)} f16")]
