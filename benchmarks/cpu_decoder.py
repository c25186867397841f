"""onnxruntime's side of `cpu.py decoder`.

Usage: `cpu_decoder.py MODEL OUTPUT COUNT PROMPT...`. It answers as the example `time_decoder` does.
"""

import itertools
import os
import sys
import time
from pathlib import Path

import numpy as np
import onnx
from cpu_onnxruntime import open_session
from llama_onnx import Llama

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
# "The history of the printing press begins"
PROMPT = [504, 1463, 282, 260, 7510, 1757, 5634]
TOKENS = 40


def write_llama(folder: Path, path: Path) -> None:
    """From a folder with `config.json` and `model.safetensors`, whose embeddings are tied. This needs no PyTorch."""
    onnx.save(Llama(folder).build(), path)


class Greedy:
    """onnxruntime's usual loop, in which each run's presents are given back as the next run's pasts."""

    def __init__(self, model: Path, threads: int) -> None:
        self.session = open_session(model, threads, optimize=True)
        self.names = {port.name for port in self.session.get_inputs()}
        pasts = [port for port in self.session.get_inputs() if port.name.startswith("past")]
        self.past = {port.name: np.zeros((1, port.shape[1], 0, port.shape[3]), "f4") for port in pasts}
        self.outputs = ["logits"] + [name.replace("past_key_values", "present") for name in self.past]

    def truncate(self, tokens: int) -> None:
        self.past = {name: np.ascontiguousarray(past[:, :, :tokens]) for name, past in self.past.items()}

    def next_token(self, tokens: list[int]) -> int:
        past = next(iter(self.past.values())).shape[2]
        total = past + len(tokens)
        rows = {"input_ids": tokens, "attention_mask": [1] * total, "position_ids": list(range(past, total))}
        inputs = {name: np.array([row], "i8") for name, row in rows.items() if name in self.names}
        logits, *presents = self.session.run(self.outputs, inputs | self.past)
        self.past = dict(zip(self.past, presents, strict=True))
        return int(logits[0, -1].argmax())

    def tokens(self, prompt: list[int], count: int) -> list[int]:
        tokens = [self.next_token(prompt)]
        while len(tokens) < count:
            tokens.append(self.next_token(tokens[-1:]))
        return tokens


def main() -> None:
    count, *prompt = map(int, sys.argv[3:])
    decoder = Greedy(Path(sys.argv[1]), int(os.environ["RAYON_NUM_THREADS"]))
    tokens = decoder.tokens(prompt, count)
    Path(sys.argv[2]).write_text(" ".join(map(str, tokens)))
    for _, place in zip(sys.stdin, itertools.cycle(range(count - 1))):
        decoder.truncate(len(prompt) + place)
        start = time.perf_counter()
        decoder.next_token([tokens[place]])
        print((time.perf_counter() - start) * 1000, flush=True)


if __name__ == "__main__":
    main()
