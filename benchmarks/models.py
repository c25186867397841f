"""Checks real models against onnxruntime through `zelith run`, on the CPU and on a GPU with no host operation.

The models are exported from their weights on Hugging Face. `cargo xtask models` runs this with the bridge as the GPU.
"""

import argparse
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime
from arrays import Arrays, relative_error
from huggingface_hub import hf_hub_download
from onnx_runs import reference, zelith_run
from results import QUANTIZED_TOLERANCE, TOLERANCES, Results, Row, host_failure

TRANSFORMERS = {
    "vit": ("google/vit-base-patch16-224", "AutoModelForImageClassification", "logits"),
    "distilbert": ("distilbert/distilbert-base-uncased", "AutoModel", "last_hidden_state"),
    "gpt2": ("openai-community/gpt2", "AutoModelForCausalLM", "logits"),
}
MODELS = ["resnet18", *TRANSFORMERS, "minilm-quantized"]


def sample_inputs(name: str, lengths: list[int]) -> Arrays:
    """Random images, or padded rows of random tokens."""
    random = np.random.default_rng(0)
    if name in ("resnet18", "vit"):
        images = random.standard_normal((len(lengths), 3, 224, 224), np.float32)
        return {"x" if name == "resnet18" else "pixel_values": images}
    mask = (np.arange(max(lengths)) < np.array(lengths)[:, None]).astype(np.int64)
    inputs = {"input_ids": random.integers(1000, 30000, mask.shape) * mask, "attention_mask": mask}
    return inputs | {"token_type_ids": 0 * mask} if name == "minilm-quantized" else inputs


def export(name: str, path: Path, dynamo: bool) -> None:
    # These take seconds to load, and a model that is exported already does without them.
    import timm
    import torch
    import transformers
    from export import export_onnx

    if name == "resnet18":
        model, output = timm.create_model("resnet18.a1_in1k", pretrained=True), "logits"
    else:
        repository, loader, output = TRANSFORMERS[name]
        model = getattr(transformers, loader).from_pretrained(repository)
        model.config.use_cache = False
    example = {key: torch.from_numpy(values) for key, values in sample_inputs(name, [9, 4, 7]).items()}
    with torch.no_grad():
        export_onnx(model, example, output, path, dynamo)


def model_file(name: str, options: argparse.Namespace) -> Path:
    if name == "minilm-quantized":
        return Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"))
    folder = options.exports / f"{name}{'-dynamo' * options.dynamo}"
    if not folder.exists():
        unfinished = folder.with_suffix(".unfinished")
        unfinished.mkdir(parents=True, exist_ok=True)
        export(name, unfinished / "model.onnx", options.dynamo)
        unfinished.rename(folder)
    return folder / "model.onnx"


def check(name: str, device: str, options: argparse.Namespace) -> list[Row]:
    model, inputs = model_file(name, options), sample_inputs(name, [21, 13])
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        report = zelith_run(options.zelith, model, inputs, folder, "--output", "out.npy", "--device", device)
        got = np.load(folder / "out.npy")
    want = next(iter(reference(model, inputs).values()))
    tolerance = QUANTIZED_TOLERANCE if name == "minilm-quantized" else TOLERANCES["f32"]
    row = Row(error=relative_error(got, want), tolerance=tolerance, details=report)
    row.remark = f"{report['launches']} launches on {report['device']} "
    row.failure = host_failure(report)
    return [row]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--zelith", type=Path, required=True, help="the command to check")
    parser.add_argument("--exports", type=Path, required=True, metavar="DIR", help="where exported models are kept")
    parser.add_argument("--only", default="", metavar="REGEX", help=f"of {', '.join(MODELS)}, then cpu or gpu")
    parser.add_argument("--dynamo", action="store_true", help="use PyTorch's newer exporter")
    options = parser.parse_args()
    options.exports.mkdir(parents=True, exist_ok=True)
    results = Results(options.exports / "results.json", options.only, f"onnxruntime {onnxruntime.__version__}")
    for name in MODELS:
        for device in ["cpu", "gpu"]:
            results.attempt("models", f"{name} {device}", partial(check, name, device, options))
    results.print_table(["models"])
    return int(results.any_failed())


if __name__ == "__main__":
    sys.exit(main())
