"""A copy between two bridge devices on one card, beside the slower of its two one-way halves."""

import json
from functools import partial
from pathlib import Path

from bundle import Bundle
from results import Results, Row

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
    figures, _ = json.JSONDecoder().raw_decode(printed[printed.index("{") :])
    ours, slower = figures["staged_ms"], max(figures["download_ms"], figures["upload_ms"])
    row = Row(zelith_ms=ours, peer="one way", peer_ms=slower, ratio=slower / ours, target=target, details=figures)
    row.rate = f"{figures['bytes'] / ours / 1e6:.1f} GB/s"
    row.remark = f"both halves at once take {figures['both_at_once_ms']:.3f} ms"
    if figures["route"] != route:
        row.failure = f" but the route was {figures['route']}"
    return [row]
