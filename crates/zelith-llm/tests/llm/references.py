"""Writes what Hugging Face transformers computes into the folder `references`.

Run it with `cargo xtask llm-references [NAME...]`. The small models' weights are not stored: `weight` derives
them from their names, and so does `tiny.rs`.
"""

import json
import math
import sys
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from safetensors.torch import load_file, save_file
from small_models import CASES, Case
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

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


def codes(name: str, shape: Sequence[int]) -> Any:
    """Numbers from -128 to 127, from a generator that the name seeds."""
    state, drawn = sum((i + 1) * byte for i, byte in enumerate(name.encode())), []
    for _ in range(math.prod(shape)):
        state = (state * 6364136223846793005 + 1442695040888963407) % 2**64
        drawn.append((state >> 56) - 128)
    return np.array(drawn).reshape(shape)


def weight(name: str, shape: Sequence[int]) -> torch.Tensor:
    """Values that f16 and bf16 hold exactly."""
    values = codes(name, shape)
    if "norm" in name or "scal" in name:
        return torch.tensor(1 + (values >> 2) / 128).float()
    # Such decays let a gated delta layer remember tens of tokens.
    return torch.tensor((values >> 2) / 16 - 3 if "A_log" in name else values / 512).float()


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


def in_mxfp4(tensors: dict[str, torch.Tensor]) -> dict[str, list[int]]:
    """Gives gpt-oss's experts the values of seeded codes, and returns the shapes of the tensors that hold those."""
    shapes = {name: list(tensor.shape) for name, tensor in tensors.items()}
    for name in [name for name in tensors if name.endswith("_proj")]:
        experts, inputs, outputs = shapes.pop(name)
        shapes[f"{name}_blocks"] = [experts, outputs, inputs // 32, 16]
        shapes[f"{name}_scales"] = [experts, outputs, inputs // 32]
        blocks, scales = (torch.tensor(codes(it, shapes[it]) + 128) for it in [f"{name}_blocks", f"{name}_scales"])
        tensors[name] = convert_moe_packed_tensors(blocks.byte(), (123 + scales % 3).byte(), dtype=torch.float32)
    return shapes


def small(case: Case) -> dict[str, Any]:
    config = transformers.AutoConfig.for_model(**json.loads(json.dumps(case.config)))
    with tempfile.TemporaryDirectory() as folder:
        # Saving gives the tensors the names that published models have.
        transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder)
        path = Path(folder, "model.safetensors")
        tensors = {name: weight(name, tensor.shape) for name, tensor in load_file(path).items()}
        for name, tensor in tensors.items():
            if case.bits and tensor.dim() == 2:
                tensors[name] = rounded_to(case.bits if ".layers." in name else 8, tensor)
        shapes = in_mxfp4(tensors) if case.experts_in_mxfp4 else {k: list(v.shape) for k, v in tensors.items()}
        save_file(tensors, path)
        model = transformers.AutoModelForCausalLM.from_pretrained(folder, attn_implementation="eager")
        saved_config = json.loads(Path(folder, "config.json").read_text())
        prompt = [(7 * i * i + 3 * i + 5) % config.vocab_size for i in range(case.prompt_length)]
        run = generated(model, prompt)
    del saved_config["dtype"]
    fields = {"config": case.config, "saved_config": saved_config, "shapes": shapes}
    return fields | {"bits": case.bits, "context": case.context} | run


def trained(folder: str) -> dict[str, Any]:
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
    smollm2, granite, *wanted = sys.argv[1:]
    references: dict[str, Callable[[], dict[str, Any]]] = {name: partial(small, case) for name, case in CASES.items()}
    references |= {"sampling": sampling, "template": partial(template, smollm2)}
    references |= {"smollm2": partial(trained, smollm2), "granite_1b": partial(trained, granite)}
    for name in wanted or references:
        write(name, references[name]())


if __name__ == "__main__":
    main()
