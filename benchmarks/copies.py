"""Copies on one card: between two bridge devices beside their slower one-way half, and overlapped with kernels."""

import json
from functools import partial
from pathlib import Path

from bundle import Bundle
from results import Results, Row
from worker import Message

NO_MAPPING = "hide-extension=ZE_extension_external_memmap_sysmem"
# The route, the size in MiB and the target.
CASES = [("Mapped", 1024, 0.8), ("Mapped", 64, None), ("Pinned", 1024, None)]


def measure(bundle: Bundle, results: Results) -> None:
    for route, mebibytes, target in CASES:
        name = f"staged copy, {mebibytes} MiB, {route.lower()}"
        results.attempt("staged", name, partial(staged, bundle, route, mebibytes, target))


def staged(bundle: Bundle, route: str, mebibytes: int, target: float | None) -> list[Row]:
    command: list[str | Path] = [bundle.program("staged_copy"), str(4 if bundle.dry_run else mebibytes)]
    options = NO_MAPPING if route == "Pinned" else ""
    printed = bundle.run("native,native", command, bundle.new_folder(), [0], validate=False, options=options)
    figures = figures_in(printed)
    ours, slower = figures["staged_ms"], max(figures["download_ms"], figures["upload_ms"])
    row = Row(zelith_ms=ours, peer="one way", peer_ms=slower, ratio=slower / ours, target=target, details=figures)
    row.rate = f"{figures['bytes'] / ours / 1e6:.1f} GB/s"
    row.remark = f"both halves at once take {figures['both_at_once_ms']:.3f} ms"
    if figures["route"] != route:
        row.failure = f" but the route was {figures['route']}"
    return [row]


def overlap(bundle: Bundle) -> list[Row]:
    """The example ends with status 1 where it misses its target, and prints no figures where it fails."""
    command: list[str | Path] = [bundle.program("overlap"), *["1"] * bundle.dry_run]
    printed = bundle.run("native", command, bundle.new_folder(), [0, 1], validate=False)
    if "speedup" not in printed:
        raise RuntimeError(printed)
    figures = figures_in(printed)
    row = Row(zelith_ms=figures["three_streams_ms"], peer="serial", peer_ms=figures["one_stream_ms"], details=figures)
    row.ratio, row.target = figures["speedup"], 1.2
    return [row]


def figures_in(printed: str) -> Message:
    return json.JSONDecoder().raw_decode(printed[printed.index("{") :])[0]
