"""Text generation on this machine: speed beside llama.cpp, perplexity, and host memory while a GPU is filled.

`cargo xtask llm-bench` installs what it needs and runs it. Linux only.
"""

import argparse
import json
import math
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import gguf
import numpy as np

MIB = 1 << 20
QUESTION, NEW_TOKENS, ROUNDS = "Why is the sky blue?", 48, 5
# Each of zelith's formats, and llama.cpp's that has the same bits, groups and scales.
FORMATS = {"--precision f32": "F32", "--precision bf16": "BF16", "--quantize int8": "Q8_0", "--quantize int4": "Q4_0"}
TEXT = Path("/usr/share/common-licenses/GPL-3")


def output_of(*command: Any, **environment: str) -> subprocess.CompletedProcess[str]:
    words = [str(word) for word in command]
    done = subprocess.run(words, env=os.environ | environment, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        sys.exit(f"{' '.join(words)} failed:\n{done.stderr}")
    return done


def header_of(model: Path) -> tuple[int, dict[str, Any]]:
    """Where the data of a model's weights starts, and each tensor's place."""
    with (model / "model.safetensors").open("rb") as file:
        length = int.from_bytes(file.read(8), "little")
        return 8 + length, {name: it for name, it in json.loads(file.read(length)).items() if "shape" in it}


def write_gguf(model: Path, path: Path) -> None:
    """A bf16 Llama model in f32, for timing only: it has no tokenizer, and its heads keep their order."""
    config, (start, header) = json.loads((model / "config.json").read_text()), header_of(model)
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_vocab_size(config["vocab_size"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_tokenizer_model("no_vocab")
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, tensor in header.items():
        bits = np.memmap(
            model / "model.safetensors", "<u2", "r", start + tensor["data_offsets"][0], tuple(tensor["shape"])
        )
        writer.add_tensor(names.get_name(name, [".weight"]), (bits.astype("<u4") << 16).view("<f4"))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def speed(options: argparse.Namespace, folder: Path) -> None:
    write_gguf(options.model, folder / "original.gguf")
    print(
        f"Tokens/s, zelith / llama.cpp: the medians of {ROUNDS} rounds in turns. Load average {os.getloadavg()[0]:.1f}."
    )
    print(f"{'format':24} threads {'generated':>24} {'prompt':>24}")
    for flags, theirs in FORMATS.items():
        converted = folder / "converted.gguf"
        table = ["--token-embedding-type", "q8_0"] if theirs == "Q4_0" else []
        output_of(options.llama_cpp / "llama-quantize", *table, folder / "original.gguf", converted, theirs)
        for threads in sorted({1, len(os.sched_getaffinity(0))}):
            rounds = [speeds(options, flags, converted, threads) for _ in range(ROUNDS)]
            medians = [statistics.median(column) for column in zip(*rounds, strict=True)]
            pairs = (f"{a:.1f} / {b:.1f} = {a / b:.2f}" for a, b in [medians[:2], medians[2:]])
            print(f"{flags + ' ' + theirs:24} {threads:7}", *(f"{pair:>24}" for pair in pairs), flush=True)


def speeds(options: argparse.Namespace, flags: str, converted: Path, threads: int) -> list[float]:
    """Tokens/s while generating, ours and theirs; then while reading the prompt."""
    ours = [options.build / "zelith", "generate", QUESTION, "--device", "cpu", "--model", options.model]
    notes = output_of(*ours, "-n", NEW_TOKENS, *flags.split(), RAYON_NUM_THREADS=str(threads)).stderr
    (prompt, reading), (count, generating) = re.findall(r"(\d+) tokens, ([\d.]+) tokens/s", notes)
    theirs = [options.llama_cpp / "llama-bench", "-m", converted, "-t", threads, "-r", 1, "-o", "json"]
    [generated] = json.loads(output_of(*theirs, "-p", 0, "-n", count, "-d", prompt).stdout)
    [read] = json.loads(output_of(*theirs, "-p", prompt, "-n", 0).stdout)
    return [float(generating), generated["avg_ts"], float(reading), read["avg_ts"]]


def perplexity(options: argparse.Namespace, _folder: Path) -> None:
    print(f"Perplexity of the first 1,024 predicted tokens of {TEXT}")
    values = []
    for storage in ["f32", "bf16", "bf16 int8", "bf16 int4"]:
        values.append(
            float(output_of(options.build / "examples/perplexity", options.model, TEXT, *storage.split()).stdout)
        )
        print(f"{storage:10} {values[-1]:7.3f} {values[-1] / values[0] - 1:+7.1%}", flush=True)


def write_larger(model: Path, folder: Path) -> list[int]:
    """The model with random weights and the layers of Llama 3.2 1B. Returns its tensors' sizes in bytes."""
    config = json.loads((model / "config.json").read_text())
    sizes = {"hidden_size": 2048, "intermediate_size": 8192, "num_attention_heads": 32, "num_key_value_heads": 8}
    (folder / "config.json").write_text(json.dumps(config | sizes | {"num_hidden_layers": 16}))
    shutil.copy(model / "tokenizer.json", folder)
    key_size = config["hidden_size"] // config["num_attention_heads"] * config["num_key_value_heads"]
    wider = {config["hidden_size"]: 2048, config["intermediate_size"]: 8192, key_size: 512}
    header: dict[str, Any] = {}
    end = 0
    for name, tensor in header_of(model)[1].items():
        if ".layers." not in name or int(name.split(".")[2]) < 16:
            shape = [wider.get(length, length) for length in tensor["shape"]]
            start, end = end, end + 2 * math.prod(shape)
            header[name] = {"dtype": "BF16", "shape": shape, "data_offsets": [start, end]}
    block = (np.random.default_rng(1).normal(0, 0.02, MIB).astype("<f4").view("<u4") >> 16).astype("<u2").tobytes()
    with (folder / "model.safetensors").open("wb") as file:
        text = json.dumps(header).encode()
        file.write(len(text).to_bytes(8, "little") + text)
        for start in range(0, end, len(block)):
            file.write(block[: end - start])
    return [2 * math.prod(tensor["shape"]) for tensor in header.values()]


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


def memory(options: argparse.Namespace, folder: Path) -> None:
    sizes = write_larger(options.model, folder)
    limit = 256 + max(sizes) / MIB
    print(
        f"Peak MiB on the host, sampled, for {sum(sizes) / MIB:.0f} MiB of weights on a GPU. The limit is {limit:.0f}."
    )
    print(f"{'':18} loading  whole run  first run, with the bridge's compiler at work")
    command = [options.build / "zelith", "generate", "Hi", "--raw", "-n", "1", "--device", "gpu", "--model", folder]
    for flags in FORMATS:
        with tempfile.TemporaryDirectory() as scratch:
            (_, first), (loading, whole) = (host_peaks(command + flags.split(), Path(scratch)) for _ in range(2))
        print(f"{flags:18} {loading:7.0f} {whole:10.0f} {first:10.0f}", flush=True)


def main() -> None:
    sections = {section.__name__: section for section in [speed, perplexity, memory]}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, required=True, help="the folder of zelith and examples/perplexity")
    parser.add_argument("--model", type=Path, required=True, help="the folder of SmolLM2-135M-Instruct")
    parser.add_argument("--llama-cpp", type=Path, required=True, help="the folder of llama-bench and llama-quantize")
    parser.add_argument("section", nargs="*", help=f"any of {', '.join(sections)}; the default is all")
    options = parser.parse_args()
    if unknown := set(options.section) - set(sections):
        parser.error(f"there is no section {', '.join(unknown)}")
    for name in options.section or sections:
        with tempfile.TemporaryDirectory() as folder:
            sections[name](options, Path(folder))


if __name__ == "__main__":
    main()
