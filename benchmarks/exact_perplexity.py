"""Prints transformers' perplexity in f32 on a GGUF file's expanded weights, chunked as `llama-perplexity` does.

Usage: `exact_perplexity.py FOLDER FILE.gguf IDS`. The folder has the Llama or Granite model that the file was made from.
The ids are a JSON list, since transformers cuts some texts unlike llama.cpp. `cargo xtask gguf-check` runs this.
"""

import json
import sys
from typing import Any

import gguf
import torch
from transformers import AutoModelForCausalLM

CHUNK = 512
# transformers' names for the parts of a mixture, and the tensors of the file that each one joins.
MIXTURE = {
    "router.weight": ["ffn_gate_inp"],
    "experts.gate_up_proj": ["ffn_gate_exps", "ffn_up_exps"],
    "experts.down_proj": ["ffn_down_exps"],
}


def load_weights(model: Any, path: str) -> None:
    stored = {tensor.name.removesuffix(".weight"): tensor for tensor in gguf.GGUFReader(path).tensors}
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, model.config.num_hidden_layers)
    head_size = model.config.hidden_size // model.config.num_attention_heads
    for name, parameter in model.named_parameters():
        layer, _, part = name.partition(".block_sparse_moe.")
        if part:
            sources = [f"blk.{layer.rsplit('.', 1)[1]}.{source}" for source in MIXTURE[part]]
        else:
            sources = [names.get_name(name.removesuffix(".weight"))]
        tensors = [stored.pop(source) for source in sources]
        values = torch.cat(
            [torch.tensor(gguf.dequantize(it.data, it.tensor_type)) for it in tensors], dim=-2 if part else 0
        )
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            # In the file, RoPE pairs neighbouring rows.
            values = values.reshape(-1, head_size // 2, 2, values.shape[1]).transpose(1, 2).reshape(values.shape)
        parameter.copy_(values)
    if stored:
        sys.exit(f"the model has no place for {list(stored)}")


@torch.no_grad()
def main() -> None:
    folder, file, ids = sys.argv[1:]
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    load_weights(model, file)
    tokens = torch.tensor(json.loads(ids))
    surprises = []
    for chunk in tokens[: len(tokens) // CHUNK * CHUNK].reshape(-1, CHUNK):
        logits = model(chunk[None], logits_to_keep=CHUNK // 2).logits[0, :-1]
        surprises.append(torch.nn.functional.cross_entropy(logits, chunk[CHUNK // 2 + 1 :]))
    print(f"{torch.stack(surprises).mean().exp():.4f}")


if __name__ == "__main__":
    main()
