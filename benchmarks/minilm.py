"""A model of MiniLM's architecture with random weights: exporting it, and timing it on both sides.

A sample is one run and its wait, and the median of 101 counts. zelith is timed both queued on device tensors and
replayed from and to host memory, and the faster counts.
"""

import argparse
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import partial
from pathlib import Path

import numpy as np
from arrays import relative_error
from bundle import Bundle
from kernel_times import print_profile
from results import TOLERANCES, Results, Row
from worker import Message, Worker

# For each batch size, the least ratio to each peer that is wanted.
TARGETS: dict[int, dict[str, float | None]] = {1: {"eager": 2.0, "compile": 1.0}, 64: {"eager": None, "compile": 0.85}}
TOKENS = 128
VOCABULARY = 30522


class MiniLM:
    def __init__(self, bundle: Bundle, options: argparse.Namespace) -> None:
        self.bundle, self.options = bundle, options
        self.folder = bundle.new_folder()
        self.pool = ThreadPoolExecutor(len(TARGETS) + 1)
        self.exporting: list[Future[Message]] = []
        self.peers: dict[int, tuple[Worker, Future[Message]]] = {}
        self.rule = {"burst": 1, "samples": 2 if options.dry_run else 101}

    def start(self, **request: object) -> tuple[Worker, Future[Message]]:
        worker = self.bundle.pytorch_peer("minilm_pytorch.py")
        return worker, self.pool.submit(worker.ask, request | {"folder": self.folder, "dry_run": self.options.dry_run})

    def start_export(self) -> None:
        self.exporting.append(self.start(task="export")[1])

    def start_peers(self, results: Results) -> None:
        """Has PyTorch load and compile the model, in one process for each batch size."""
        for batch in TARGETS:
            if results.wants(case_name(batch)):
                shape = [min(batch, 2), 8] if self.options.dry_run else [batch, TOKENS]
                self.peers[batch] = self.start(task="prepare", shape=shape, compile=not self.options.no_compile)

    def exported(self) -> Path:
        """The folder of `model.onnx`, `padded.npz` and `padded-expected.npy`."""
        self.exporting[0].result()
        return self.folder

    def wait_until_idle(self) -> None:
        wait([*self.exporting, *(prepared for _, prepared in self.peers.values())])

    def measure(self, results: Results) -> None:
        for batch in self.peers:
            results.attempt("minilm", case_name(batch), partial(self.compare, batch))

    def compare(self, batch: int) -> list[Row]:
        worker, preparing = self.peers[batch]
        prepared = preparing.result()
        peers = worker.ask({"task": "time", **self.rule})
        rows = [Row(f" {peer}", failure=failure) for peer, failure in prepared["failures"].items()]
        model, inputs = self.exported() / "model.onnx", prepared["inputs"]
        settings = {"stride": 1, "from_host": True, "profile": True, **self.rule}
        for suffix, reply, got in self.bundle.measure(case_name(batch), model, inputs, self.options.tune, **settings):
            if self.options.profile:
                print_profile(case_name(batch) + suffix, reply["profile"])
            # A replay pays for its transfers, but saves queueing launches one by one. A user takes the faster.
            queued, replayed = reply["milliseconds"], reply["from_host_ms"]
            time, error = min(queued, replayed), relative_error(got, np.load(prepared["expected"]).ravel())
            for peer, peer_ms in peers.items():
                row = Row(suffix, error, TOLERANCES["f32"], time, "", peer, peer_ms, peer_ms / time)
                row.target, row.details = TARGETS[batch][peer], reply
                row.remark = f"{reply['report']['launches']} launches; queued {queued:.3f}, replayed {replayed:.3f}"
                rows.append(row)
        return rows


def case_name(batch: int) -> str:
    return f"MiniLM {batch}x{TOKENS} f32"
