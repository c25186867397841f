"""Whole image networks with random weights, beside PyTorch replayed as a CUDA graph.

PyTorch has its batch norms folded, and the faster of its two layouts. In f16 its images are f16 already, while zelith
runs the f32 file at `--precision f16`. Both queue five runs at a time.
"""

import argparse
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial

import numpy as np
from arrays import relative_error
from bundle import Bundle
from kernel_times import print_profile
from results import TOLERANCES, Results, Row

BATCH = 32
# torchvision's names, and the least ratio that is wanted at each precision.
TARGETS: dict[str, dict[str, float]] = {
    "resnet50": {"f16": 0.6},
    "convnext_tiny": {"f32": 1.0, "f16": 0.55},
    "mobilenet_v2": {},
    "vit_b_16": {},
}


class Network:
    """PyTorch exports it in a process of its own, and waits there to time it."""

    def __init__(self, name: str, bundle: Bundle, options: argparse.Namespace) -> None:
        self.name, self.bundle, self.options = name, bundle, options
        self.folder = bundle.new_folder()
        self.peer = bundle.pytorch_peer("networks_pytorch.py")
        request = {"task": "prepare", "name": name, "folder": self.folder}
        request |= {"batch": 1, "device": "cpu"} if options.dry_run else {"batch": BATCH, "device": "cuda"}
        self.preparing = ThreadPoolExecutor(1).submit(self.peer.ask, request)

    def wait_until_idle(self) -> None:
        wait([self.preparing])

    def measure(self, results: Results) -> None:
        for precision in TOLERANCES:
            results.attempt("networks", f"{self.name} {precision}", partial(self.compare, precision))

    def compare(self, precision: str) -> list[Row]:
        self.preparing.result()
        rule = {"burst": 1, "samples": 1} if self.options.dry_run else {"burst": 5, "samples": 15}
        peers = self.peer.ask({"task": "time", "half": precision == "f16", **rule})
        layout = min(peers, key=lambda layout: peers[layout])
        model, inputs = self.folder / "model.onnx", {"x": self.folder / "images.npy"}
        rows = []
        title = f"{self.name} {precision}"
        settings = {"stride": 1, "half": precision == "f16", "profile": self.options.profile, **rule}
        for suffix, reply, got in self.bundle.measure(title, model, inputs, self.options.tune, **settings):
            if self.options.profile:
                print_profile(title + suffix, reply["profile"])
            time, error = reply["milliseconds"], relative_error(got, np.load(self.folder / "expected.npy").ravel())
            row = Row(suffix, error, TOLERANCES[precision], time, "", layout, peers[layout])
            row.ratio, row.target, row.details = peers[layout] / time, TARGETS[self.name].get(precision), reply
            row.remark = f"{reply['report']['launches']} launches"
            rows.append(row)
        return rows


def start(bundle: Bundle, options: argparse.Namespace, results: Results) -> list[Network]:
    wanted = [name for name in TARGETS if any(results.wants(f"{name} {precision}") for precision in TOLERANCES)]
    return [Network(name, bundle, options) for name in wanted]
