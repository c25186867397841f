"""Writes `references/processors.json`: what transformers' `generate` does under a `generation_config.json`.

The model is a stand-in whose logits are the same at each step, so all that varies comes from the logits processors.
Run it with `cargo xtask llm-references`.
"""

from typing import Any

import torch
import transformers
from references import write

# More than two of the sampler's blocks, and no multiple of one.
VOCABULARY = 150
STEPS = 24
# The place of each token in the order of likelihood: 0 is the likeliest, then 1 and so on, scattered.
RANKED = [rank * 67 % VOCABULARY for rank in range(VOCABULARY)]
PROMPT = [RANKED[1], RANKED[40], RANKED[3], RANKED[1]]

GREEDY: list[dict[str, Any]] = [
    {"repetition_penalty": 1.7},
    {"repetition_penalty": 30.0, "suppress_tokens": RANKED[4:9]},
    {"no_repeat_ngram_size": 1},
    {"no_repeat_ngram_size": 3, "begin_suppress_tokens": RANKED[:2]},
    {"bad_words_ids": [[RANKED[0]], [RANKED[1], RANKED[1]], [RANKED[2], RANKED[1], RANKED[2]]]},
    {"sequence_bias": [[[RANKED[9]], 2.0], [[RANKED[9], RANKED[30]], 9.0]], "repetition_penalty": 1.2},
    {"eos_token_id": RANKED[0], "min_new_tokens": 5, "bad_words_ids": [[RANKED[0]], [RANKED[1]]]},
    {"eos_token_id": [RANKED[0], RANKED[1]], "min_length": 7},
]
SAMPLED: list[dict[str, Any]] = [
    {"temperature": 9.0},
    {"top_k": 0, "temperature": 4.0, "top_p": 0.9},
    {"top_k": 2, "repetition_penalty": 1.5},
    {"min_p": 0.3, "temperature": 1.5},
    {"top_k": 0, "temperature": 3.0, "min_p": 0.5, "top_p": 0.3},
    {"top_k": 0, "temperature": 3.0, "min_p": 0.8, "top_p": 0.3},
]


def logits() -> torch.Tensor:
    row = torch.empty(VOCABULARY)
    row[RANKED] = 2 - torch.arange(VOCABULARY) * 0.125
    return row


def generate(settings: dict[str, Any], steps: int) -> Any:
    config = transformers.LlamaConfig(
        vocab_size=VOCABULARY, hidden_size=8, intermediate_size=8, num_hidden_layers=1, num_attention_heads=1
    )
    model = transformers.LlamaForCausalLM(config)
    model.lm_head.register_forward_hook(lambda _module, _inputs, output: logits().expand_as(output))
    model.generation_config = transformers.GenerationConfig(**settings)
    prompt = torch.tensor([PROMPT])
    return model.generate(prompt, max_new_tokens=steps, output_scores=True, return_dict_in_generate=True)


def main() -> None:
    greedy = [(settings, generate(settings, STEPS).sequences[0, len(PROMPT) :].tolist()) for settings in GREEDY]
    sampled = []
    for changes in SAMPLED:
        settings = {"do_sample": True} | changes
        probabilities = generate(settings, 1).scores[0][0].softmax(-1)
        sampled.append((settings, [float(f"{p:.3g}") for p in probabilities]))
    write("processors", {"logits": logits().tolist(), "prompt": PROMPT, "greedy": greedy, "sampled": sampled})


if __name__ == "__main__":
    main()
