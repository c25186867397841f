"""`generate_cpu.py memory`: the host's memory while a GPU is filled.

The host's memory includes the bridge and its OpenCL compiler, but not what stands in for the card's memory. Intel's GPU
compiler has not been measured in its place.
"""

import argparse
import json
import math
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from generate_runs import measure_engine
from weights import header_for, read_header

MIB = 1 << 20
FORMATS = ["--precision f32", "--precision bf16", "--quantize int8", "--quantize int4"]


def write_larger(model: Path, folder: Path) -> list[int]:
    """The model with random weights and the layers of Llama 3.2 1B. Returns its tensors' sizes in bytes."""
    config = json.loads((model / "config.json").read_text())
    sizes = {"hidden_size": 2048, "intermediate_size": 8192, "num_attention_heads": 32, "num_key_value_heads": 8}
    (folder / "config.json").write_text(json.dumps(config | sizes | {"num_hidden_layers": 16}))
    shutil.copy(model / "tokenizer.json", folder)
    key_size = config["hidden_size"] // config["num_attention_heads"] * config["num_key_value_heads"]
    wider = {config["hidden_size"]: 2048, config["intermediate_size"]: 8192, key_size: 512}
    shapes = {
        name: [wider.get(length, length) for length in tensor["shape"]]
        for name, tensor in read_header(model / "model.safetensors")[1].items()
        if ".layers." not in name or int(name.split(".")[2]) < 16
    }
    lengths = [2 * math.prod(shape) for shape in shapes.values()]
    end = sum(lengths)
    block = (np.random.default_rng(1).normal(0, 0.02, MIB).astype("<f4").view("<u4") >> 16).astype("<u2").tobytes()
    with (folder / "model.safetensors").open("wb") as file:
        file.write(header_for(shapes, "BF16"))
        for start in range(0, end, len(block)):
            file.write(block[: end - start])
    return lengths


def host_peaks(command: list[Any], scratch: Path) -> tuple[float, float]:
    """The most MiB of private and file pages that were resident: before the first kernel was built, and at any time.

    The bridge's device memory is neither kind, as it is shared.
    """
    log, loading, peak = scratch / "calls", 0.0, 0.0
    log.write_text("")
    places = {"ZELITH_BRIDGE_LOG": log, "ZELITH_BRIDGE_CACHE": scratch / "builds", "ZELITH_CACHE_DIR": scratch}
    environment = os.environ | {name: str(path) for name, path in places.items()}
    with subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as child:
        while child.poll() is None:
            status = Path(f"/proc/{child.pid}/status").read_text()
            peak = max(peak, sum(map(int, re.findall(r"Rss(?:Anon|File):\s*(\d+)", status))) / 1024)
            if not loading and "zeModuleCreate" in log.read_text():
                loading = peak
            time.sleep(0.002)
        if child.returncode != 0:
            sys.exit(child.communicate()[1].decode())
    return loading, peak


def print_peaks(options: argparse.Namespace, model: Path, sizes: list[int], formats: list[str]) -> None:
    """`sizes` are the bytes of the model's tensors."""
    total, limit = sum(sizes) / MIB, 256 + max(sizes) / MIB
    print(f"Peak MiB on the host, sampled, for {total:.0f} MiB of weights on a GPU. The limit is {limit:.0f}.")
    print(f"{'':18} loading  whole run  first run, with the bridge's compiler at work")
    for flags in formats:
        command = generate(options, model, "gpu") + flags.split()
        with tempfile.TemporaryDirectory() as scratch:
            (_, first), (loading, whole) = (host_peaks(command, Path(scratch)) for _ in range(2))
        print(f"{flags or model.name:18} {loading:7.0f} {whole:10.0f} {first:10.0f}", flush=True)


def generate(options: argparse.Namespace, model: Path, device: str) -> list[Any]:
    return [options.build / "zelith", "generate", "Hi", "--raw", "-n", "1", "--device", device, "--model", model]


def memory(options: argparse.Namespace, folder: Path) -> None:
    print_peaks(options, folder, write_larger(options.model, folder), FORMATS)
    file = folder / "Q4_K_M.gguf"
    measure_engine(options, {"model": str(file), "random": "3B"})
    print_peaks(options, file, [tensor.n_bytes for tensor in gguf.GGUFReader(file).tensors], [""])
    print(f"On the CPU, which holds the weights: {host_peaks(generate(options, file, 'cpu'), folder)[1]:.0f} MiB.")
