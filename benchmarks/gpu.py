"""Checks and times zelith on an NVIDIA card, through Level Zero and the bridge, beside PyTorch.

Make the bundle with `cargo xtask gpu-bundle DIR`. The checks run side by side; then the timings run one at a time.
The exit status is 1 if a case failed or gave a wrong answer. A missed target is shown, but is no failure.

The machine needs no Rust and no network: only the bundle, this folder, a C library as new as the bundle's,
`compute-sanitizer`, and Python with PyTorch, torchvision, transformers and onnx. The attention check takes about 20 GiB
on the card.
"""

import argparse
import os
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import checks
import copies
import decode
import networks
import serve
from bundle import Bundle
from engine import Engine
from minilm import MiniLM
from results import Results

CHECKS = ["match", "selftest", "sanitize", "sanitize-selftest"]
OPERATIONS = ["memory", "gemm", "sweep", "conv", "attention"]
SECTIONS = [*CHECKS, *OPERATIONS, "minilm", "networks", "decode", "engine", "serve", "overlap", "staged"]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=f"{', '.join(SECTIONS)} (default: all)")
    parser.add_argument("--bundle", type=Path, required=True, metavar="DIR")
    parser.add_argument("--json", type=Path, default=Path("gpu-results.json"), help="rewritten after every row")
    parser.add_argument("--only", default="", metavar="REGEX", help="only the cases whose names match")
    parser.add_argument("--tune", action="store_true", help="print every candidate's time, and add tuned rows")
    parser.add_argument("--profile", action="store_true", help="print kernel times, and models' by node")
    parser.add_argument("--no-compile", action="store_true", help="leave out torch.compile, which is slow to start")
    parser.add_argument("--timeout", type=float, default=180, metavar="SECONDS", help="for each case (default: 180)")
    parser.add_argument("--dry-run", action="store_true", help="tiny shapes on the CPU, to try this script")
    arguments = parser.parse_intermixed_args()
    if unknown := set(arguments.sections) - set(SECTIONS):
        parser.error(f"there is no section {', '.join(unknown)}: choose from {', '.join(SECTIONS)}")
    arguments.sections = arguments.sections or SECTIONS
    return arguments


def run(options: argparse.Namespace, bundle: Bundle, results: Results) -> None:
    sections = options.sections
    minilm = MiniLM(bundle, options)
    if "minilm" in sections:
        minilm.start_peers(results)
    if {"match", "sanitize", "minilm"} & set(sections):
        minilm.start_export()
    decoders = decode.start(bundle, options, results) if "decode" in sections else []
    image_networks = networks.start(bundle, options, results) if "networks" in sections else []
    cases = checks.cases(bundle, minilm)
    with ThreadPoolExecutor(max(1, (os.cpu_count() or 1) * 3 // 4)) as pool:
        for section, name, check in cases:
            if section in sections:
                pool.submit(results.attempt, section, name, check)
        if set(OPERATIONS) & set(sections):
            # PyTorch takes seconds to load, so that waits until the work above is under way.
            import operations
    # torch.compile tries kernels on the GPU, which would disturb any timing.
    minilm.wait_until_idle()
    for decoder in decoders:
        decoder.wait_until_idle()
    for network in image_networks:
        network.wait_until_idle()

    if set(OPERATIONS) & set(sections):
        operations.measure(sections, bundle, results, options)
    if "minilm" in sections:
        minilm.measure(results)
    for network in image_networks:
        network.measure(results)
    for decoder in decoders:
        decoder.measure(results)
    if "engine" in sections:
        Engine(bundle, options).measure(results)
    if "serve" in sections:
        serve.measure(bundle, results)
    if "overlap" in sections:
        results.attempt("overlap", "copy and compute overlap", lambda: copies.overlap(bundle))
    if "staged" in sections:
        copies.measure(bundle, results)


def main() -> int:
    options = parse_arguments()
    with tempfile.TemporaryDirectory(prefix="zelith-gpu-") as scratch:
        bundle = Bundle(options.bundle, Path(scratch), options.dry_run, options.timeout)
        results = Results(options.json, options.only, bundle.describe())
        try:
            run(options, bundle, results)
        finally:
            bundle.close()
            results.print_table(SECTIONS)
    return int(results.any_failed())


if __name__ == "__main__":
    sys.exit(main())
