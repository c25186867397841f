"""Writes what Hugging Face transformers computes into the folder `references`.

Run it with `cargo xtask llm-references`. The small models' weights are not stored: `weight` derives
them from their names, and so does `tiny.rs`.
"""

import json
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

FOLDER = Path(__file__).with_name("references")
NEW_TOKENS = 64
STEPS_KEPT = [0, 1, 20, NEW_TOKENS - 1]
# Of the real model's logits, one in so many is kept.
STRIDE = 193
QUESTION = "Why is the sky blue?"

# It uses what real templates do: Python's methods and tests, slices, namespaces, loop controls and trimmed blocks.
TEMPLATE = """{{ bos_token }}
{% set state = namespace(last=none) %}
{% for message in messages[::-1] %}
    {% if message.role == 'user' %}{% set state.last = messages | length - loop.index %}{% break %}{% endif %}
{% endfor %}
{% if tools or tools is not none or enable_thinking is defined %}{{ tools | tojson }}{% endif %}
{% if tools is iterable and tools | length %}tools{% endif %}
{% for value in ['text', {}, [], 1, none] %}{{ 'y' if value is sequence else 'n' }}{% endfor %}
{{ [messages[1].content, "'>", '\\\\u003c\\\\<é'] | tojson }}
{% for message in messages %}
    {% if message['role'] not in ['system', 'user', 'assistant'] %}
        {{- raise_exception('no role ' ~ message.role) }}
    {% elif message.content is string and message.content.startswith('<think>') and not message.get('calls') %}
        {% generation %}
        {{- message.content.split('</think>')[-1].lstrip('\\n') + eos_token }} generation
        {%-endgeneration -%}
    {% else %}
  [{{ message.role.upper() }}{{ '!' if loop.index0 == state.last }}] {{ message.content | trim }}
    {% endif %}
{% endfor %}
{%- if add_generation_prompt %}{{ '>' * 2 }}{% endif %}
"""
# Corners in which Jinja follows Python, each rendered on its own.
SNIPPETS = [
    "{{ messages[1] | tojson }} {{ messages[3].content | tojson(ensure_ascii=True) }} {{ '😀\x7f\t' | tojson(true) }}",
    "{{ {'b': [1, {}], 'a': [], 3: none} | tojson(indent=2) }}{{ [1, [true]] | tojson(false, '\t') }}",
    "{{ {'b': 1, 'a': [1, 2]} | tojson(separators=(',', ':'), sort_keys=True) }} {{ [1] | tojson(indent=0) }}",
    "{{ [1.0, 0.5, 1e-5, 1e16, -1.5e-100] | tojson }} {{ (1, 2) | tojson(indent=none) }}",
    "{% for key, value in {'z': 1, 'a': 2}.items() %}{{ key }}{{ value }}{% endfor %} {{ messages[0] }}",
    "{{ ['a', none, true, 1.0, \"it's\", ('b',)] }} {{ none }} {{ 1 == 1 }} {{ {'a': {}} | string }}",
    "{{ '[%s]' % messages[0].role }} {{ '%s=%03d' % ('a', 7) }} {{ '%(b)s' % {'b': 1} }} {{ '%s' % [1] }}",
    "{% for m in messages %}{{ (loop.index0 - 3) % 2 }}{% endfor %} {{ messages | length * 2 % 3 }}",
    "{{ 'a/b/c'.rsplit('/', 1) }} {{ 'a/b/c'.rsplit('/') }} {{ 'a/b/c'.split(sep='/', maxsplit=1) }}",
    "{{ ' a  b c '.split() }} {{ ' a  b c '.split(none, 1) }} {{ ' a  b c '.rsplit(maxsplit=1) }} {{ ' '.split() }}",
    "{{ 'a=b=c'.partition('=') }} {{ 'a=b=c'.rpartition('=') }} {{ 'a'.partition('=') }} {{ 'a'.rpartition('=') }}",
    "{{ 'user: x'.removeprefix('user: ') }}{{ 'x.'.removesuffix('.') }}{{ 'x'.removeprefix('y') }}",
    "{{ 'éaéa'.index('a') }} {{ 'éaéa'.rindex('a') }} {{ 'éaéa'.find('a', 2) }} {{ 'éaéa'.rfind('a', 0, -1) }}",
    "{{ 'abc'.find('', 4) }} {{ 'abc'.find('c', -9, 9) }} {{ [5, 6].index(6) }} {{ [5].copy() }}",
    "{{ 'é'.ljust(3) }}|{{ 'é'.rjust(3, '*') }}|{{ 'ab'.center(5) }}|{{ 'a'.center(4) }}|{{ '-7'.zfill(4) }}",
    "{% set j = joiner() %}{% for m in messages %}{{ j() }}{{ m.role | truncate(length=5, leeway=0) }}{% endfor %}",
    "{{ messages[1:] is sequence }} {{ true is number }} {{ 1e-5 }} {{ 1e20 }} {{ 4 / 2 }} {{ 7 // 2 }}",
    r"{{ 'a\rb\r\n\nc\u2028'.splitlines() }} {{ 'a\r\nb'.splitlines(true) }}",
    "{% set it = namespace(a=[]) %}{% for m in messages %}{% set it.a = it.a + [m] -%}\n{% endfor %}{{ it.a[1:] }}",
    (
        "{% set it = namespace() %}{% set it.a = 1, 2 %}{% set it.b | upper %}b{% endset %}{% set it.c %}c{% endset %}"
        "{% set it.d = 'd' if false else 'e' %}{{ it.a }}{{ it.b }}{{ it.c }}{{ it.d }}"
    ),
    "{{ '{% generation %}' }}{% raw %}{% endgeneration %}{% endraw %}",
    "a\r\n{% if true %}\r\n{{ 'b\r\nc' }}\rd\r\n{% endif %}\r\ne\r\n",
]
MESSAGES = [
    ("system", " Be brief. "),
    ("user", 'Is 1 < 2 & "{{ 3 }}"?'),
    ("assistant", "<think>Hm.</think>\n\nYes."),
    ("user", "Très bien"),
]

SMALL = {
    "vocab_size": 80,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 512,
    "eos_token_id": None,
}
LLAMA = SMALL | {"model_type": "llama", "tie_word_embeddings": True, "rms_norm_eps": 0.01}
LLAMA3 = SMALL | {
    "model_type": "llama",
    "rope_theta": 500.0,
    "rope_scaling": {
        "rope_type": "llama3",
        "factor": 8.0,
        "low_freq_factor": 1.0,
        "high_freq_factor": 4.0,
        "original_max_position_embeddings": 64,
    },
}
ODD = LLAMA | {
    "vocab_size": 77,
    "hidden_size": 30,
    "intermediate_size": 51,
    "num_attention_heads": 3,
    "num_key_value_heads": 3,
    "attention_bias": True,
    "mlp_bias": True,
    "rope_scaling": {"type": "linear", "factor": 2.5},
}
QWEN2 = SMALL | {"model_type": "qwen2", "rope_theta": 1e6, "sliding_window": 6}
QWEN2_SLIDING = QWEN2 | {"use_sliding_window": True, "max_window_layers": 1}
QWEN3 = SMALL | {"model_type": "qwen3", "head_dim": 32, "num_key_value_heads": 1}
MISTRAL = SMALL | {"model_type": "mistral", "sliding_window": 9}
MINISTRAL = MISTRAL | {
    "model_type": "ministral",
    "head_dim": 16,
    "layer_types": ["full_attention", "sliding_attention"],
}


@dataclass
class Case:
    config: dict[str, Any]
    prompt_length: int = 13
    bits: int | None = None


CASES = {
    "llama": Case(LLAMA),
    "llama3": Case(LLAMA3, prompt_length=275),
    "llama_odd_sizes": Case(ODD),
    "qwen2": Case(QWEN2, prompt_length=1),
    "qwen2_sliding": Case(QWEN2_SLIDING),
    "qwen3": Case(QWEN3),
    "mistral": Case(MISTRAL, prompt_length=21),
    "ministral": Case(MINISTRAL, prompt_length=21),
    "llama_int8": Case(LLAMA, bits=8),
    "qwen3_int4": Case(QWEN3, bits=4),
}


def weight(name: str, shape: torch.Size) -> torch.Tensor:
    """Values that f16 and bf16 hold exactly, from a generator that the name seeds."""
    state, codes = sum((i + 1) * byte for i, byte in enumerate(name.encode())), []
    for _ in range(shape.numel()):
        state = (state * 6364136223846793005 + 1442695040888963407) % 2**64
        codes.append((state >> 56) - 128)
    values = np.array(codes).reshape(shape)
    return torch.tensor(1 + (values >> 2) / 128 if "norm" in name else values / 512).float()


def rounded_to(bits: int, matrix: torch.Tensor) -> torch.Tensor:
    """The matrix after quantization, as docs/generate.md defines it."""
    groups, half = matrix.reshape(-1, 32), 2 ** (bits - 1)
    least, greatest = groups.aminmax(dim=1, keepdim=True)
    scales = (torch.where(-least > greatest, least, greatest) / -half).half().float()
    return ((groups / scales).round().clamp(-half, half - 1) * scales).reshape(matrix.shape)


def generated(model: Any, prompt: list[int], stride: int = 1) -> dict[str, Any]:
    run = model.generate(
        torch.tensor([prompt]),
        attention_mask=torch.ones(1, len(prompt), dtype=torch.long),
        do_sample=False,
        max_new_tokens=NEW_TOKENS,
        output_logits=True,
        return_dict_in_generate=True,
    )
    logits = torch.cat(run.logits)
    best = logits.topk(2).values
    # A closer race could be decided by the order of sums.
    assert len(logits) == NEW_TOKENS and (best[:, 0] - best[:, 1]).min() > 1e-4
    return {
        "prompt": prompt,
        "tokens": run.sequences[0, len(prompt) :].tolist(),
        "stride": stride,
        "logits": {step: [float(f"{x:.6g}") for x in logits[step, ::stride]] for step in STEPS_KEPT},
    }


def small(case: Case) -> dict[str, Any]:
    config = transformers.AutoConfig.for_model(**json.loads(json.dumps(case.config)))
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager")
    for name, parameter in model.named_parameters():
        parameter.data = weight(name, parameter.shape)
        if case.bits and parameter.dim() == 2:
            parameter.data = rounded_to(case.bits if ".layers." in name else 8, parameter.data)
    prompt = [(7 * i * i + 3 * i + 5) % config.vocab_size for i in range(case.prompt_length)]
    return {
        "config": case.config,
        "saved_config": json.loads(config.to_json_string()),
        "shapes": {name: list(parameter.shape) for name, parameter in model.named_parameters()},
        "bits": case.bits,
    } | generated(model.eval(), prompt)


def smollm2(folder: str) -> dict[str, Any]:
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    chat = [{"role": "user", "content": QUESTION}]
    prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"]
    run = generated(model, prompt, STRIDE)
    return {"question": QUESTION, "text": tokenizer.decode(run["tokens"])} | run


def sampling() -> dict[str, Any]:
    logits = 6 * weight("logits", torch.Size([1, 80])) + torch.arange(80) / 4096
    cases = []
    for temperature, top_k, top_p in [(1, 0, 1), (0.5, 5, 1), (0.3, 0, 0.6), (4, 0, 0.95), (2, 12, 0.5), (9, 1, 1)]:
        scores = transformers.TemperatureLogitsWarper(float(temperature))(None, logits)
        scores = transformers.TopKLogitsWarper(top_k or 80)(None, scores)
        scores = transformers.TopPLogitsWarper(top_p)(None, scores)
        probabilities = [float(f"{p:.3g}") for p in scores.softmax(-1)[0]]
        cases.append({"temperature": temperature, "top_k": top_k, "top_p": top_p, "probabilities": probabilities})
    return {"logits": logits[0].tolist(), "cases": cases}


def template(folder: str) -> dict[str, Any]:
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder, bos_token="<s>", eos_token="</s>")
    chat = [{"role": role, "content": content} for role, content in MESSAGES]

    def render(source: str) -> Any:
        return tokenizer.apply_chat_template(chat, chat_template=source, add_generation_prompt=True, tokenize=False)

    snippets = [(source, render(source)) for source in SNIPPETS]
    return {"template": TEMPLATE, "messages": MESSAGES, "rendered": render(TEMPLATE), "snippets": snippets}


def write(name: str, fields: dict[str, Any]) -> None:
    lines = (f'"{key}":{json.dumps(value, separators=(",", ":"))}' for key, value in fields.items())
    (FOLDER / f"{name}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


def main() -> None:
    for name, case in CASES.items():
        write(name, small(case))
    write("sampling", sampling())
    write("template", template(sys.argv[1]))
    write("smollm2", smollm2(sys.argv[1]))


if __name__ == "__main__":
    main()
