"""PyTorch's side of `minilm.py`: a worker that answers each line of JSON with one."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from export import export_onnx
from minilm import VOCABULARY
from timing import WARM_UP_RUNS, compile_settings, median_ms
from transformers import BertConfig, BertModel
from worker import serve

INPUT_NAMES = ["input_ids", "attention_mask", "token_type_ids"]


def random_model(attention: str, dry_run: bool) -> torch.nn.Module:
    """The same weights in every process."""
    torch.manual_seed(0)
    sizes = {"hidden_size": 384, "intermediate_size": 1536, "num_attention_heads": 12, "vocab_size": VOCABULARY}
    config = BertConfig(**sizes, num_hidden_layers=1 if dry_run else 6, attn_implementation=attention)
    model = BertModel(config, add_pooling_layer=False).eval()
    # As initialised, biases are 0, scales are 1 and attention is flat, all of which would hide faults.
    for parameter in model.parameters():
        parameter.add_(0.04 * torch.randn_like(parameter))
    return model


def random_inputs(lengths: list[int]) -> dict[str, torch.Tensor]:
    shape = (len(lengths), max(lengths))
    mask = (torch.arange(shape[1]) < torch.tensor(lengths)[:, None]).long()
    return dict(zip(INPUT_NAMES, [torch.randint(VOCABULARY, shape) * mask, mask, torch.randint(2, shape)]))


class Peer:
    def __init__(self) -> None:
        self.runs: dict[str, Callable[[], Any]] = {}
        self.device = "cuda"

    def export(self, folder: str, dry_run: bool) -> dict[str, Any]:
        model, inputs = random_model("eager", dry_run), random_inputs([37, 5, 22])
        export_onnx(model, random_inputs([9, 4]), "last_hidden_state", Path(folder, "model.onnx"))
        arrays: dict[str, Any] = {name: values.numpy() for name, values in inputs.items()}
        np.savez(Path(folder, "padded.npz"), **arrays)
        np.save(Path(folder, "padded-expected.npy"), model(**inputs).last_hidden_state.numpy())
        return {}

    def prepare(self, folder: str, dry_run: bool, shape: list[int], compile: bool) -> dict[str, Any]:
        self.device = "cpu" if dry_run else "cuda"
        model, inputs = random_model("sdpa", dry_run).to(self.device), random_inputs([shape[1]] * shape[0])
        files = {name: f"{folder}/{shape[0]}-{name}.npy" for name in [*inputs, "expected"]}
        for name, values in inputs.items():
            np.save(files[name], values.numpy())
        inputs = {name: values.to(self.device) for name, values in inputs.items()}
        self.runs["eager"] = partial(model, **inputs)
        np.save(files["expected"], self.runs["eager"]().last_hidden_state.cpu().numpy())
        failures = {}
        if compile:
            compiled = partial(torch.compile(model, **compile_settings(dry_run)), **inputs)
            try:
                median_ms(compiled, self.device, burst=1, samples=WARM_UP_RUNS)
                self.runs["compile"] = compiled
            except Exception as error:  # noqa: BLE001 - the eager timing is still worth having
                failures["compile"] = repr(error)
        return {"expected": files.pop("expected"), "inputs": files, "failures": failures}

    def time(self, burst: int, samples: int) -> dict[str, Any]:
        return {name: median_ms(run, self.device, burst, samples) for name, run in self.runs.items()}


if __name__ == "__main__":
    serve(Peer())
