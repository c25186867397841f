"""Writes small sentence models with seeded weights, each in a folder under the one that is named.

It needs only NumPy and benchmarks/weights.py, so the tests read the very files from which sentence-transformers made
their references.
"""

import json
import string
import sys
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from weights import as_safetensors

Json = dict[str, Any]
Shapes = dict[str, tuple[int, ...]]

HIDDEN, INTERMEDIATE, HEADS, LAYERS, POSITIONS = 32, 48, 2, 2, 162
CHARACTERS = string.ascii_letters + string.digits + ".,:?éßкот猫"
WORDS = ["the", "cat", "Cat", "sat", "rain", "query"]
MODES = ["lasttoken", "mean", "cls", "weightedmean", "max", "mean_sqrt_len_tokens"]
CLASSES = {"bert": "Bert", "xlm-roberta": "XLMRoberta", "mpnet": "MPNet"}
PREFIXES = {"bert": "bert.", "xlm-roberta": "roberta.", "mpnet": "mpnet."}


def layer(name: str, outputs: int, inputs: int | None = None) -> Shapes:
    """A linear layer, or with no inputs a layer norm."""
    return {f"{name}.weight": (outputs, inputs) if inputs else (outputs,), f"{name}.bias": (outputs,)}


def seeded(name: str, shape: tuple[int, ...]) -> np.ndarray:
    # Unlike the newer generators, this one promises the same numbers in every release.
    values = np.random.RandomState(zlib.crc32(name.encode())).uniform(-1, 1, shape)
    if len(shape) == 1:
        return values / 4 + name.endswith(("weight", "gamma"))
    return values if "embeddings" in name or "relative" in name else values * 2 / shape[1] ** 0.5


def safetensors(shapes: Shapes, bits: int = 32) -> bytes:
    return as_safetensors({name: seeded(name, shape) for name, shape in shapes.items()}, bits)


def tokenizer(kind: str) -> tuple[Json, int]:
    """The contents of `tokenizer.json`, and its number of tokens."""
    special = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
    post: Json = {"type": "RobertaProcessing", "sep": ["</s>", 2], "cls": ["<s>", 0]}
    post |= {"trim_offsets": True, "add_prefix_space": False}
    if kind == "bert":
        special = ["[PAD]", "[CLS]", "[SEP]", "[UNK]", "[MASK]"]
        post = {"type": "BertProcessing", "sep": ["[SEP]", 2], "cls": ["[CLS]", 1]}
    steps: Json
    if kind == "xlm-roberta":
        tokens = [*special, "▁", *CHARACTERS, *("▁" + word for word in WORDS)]
        steps = {
            "pre_tokenizer": {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always"},
            "model": {"type": "Unigram", "unk_id": 3, "vocab": [[token, -1.0] for token in tokens]},
        }
    else:
        tokens = [*special, *CHARACTERS, *("##" + character for character in CHARACTERS), *WORDS]
        pieces = {"unk_token": special[3], "continuing_subword_prefix": "##", "max_input_chars_per_word": 100}
        flags = {"clean_text": True, "handle_chinese_chars": True, "strip_accents": None, "lowercase": False}
        steps = {
            "normalizer": {"type": "BertNormalizer"} | flags,
            "pre_tokenizer": {"type": "BertPreTokenizer"},
            "model": {"type": "WordPiece", "vocab": {token: at for at, token in enumerate(tokens)}} | pieces,
        }
    plain = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    added = [{"id": at, "content": token, "special": True} | plain for at, token in enumerate(special)]
    return {"version": "1.0", "added_tokens": added, "post_processor": post} | steps, len(tokens)


def encoder_shapes(kind: str, vocabulary: int, types: int) -> Shapes:
    tables = {"word": vocabulary, "position": POSITIONS} | ({} if kind == "mpnet" else {"token_type": types})
    shapes: Shapes = {f"embeddings.{name}_embeddings.weight": (rows, HIDDEN) for name, rows in tables.items()}
    shapes |= layer("embeddings.LayerNorm", HIDDEN) | layer("pooler.dense", HIDDEN, HIDDEN)
    attention = ["self.query", "self.key", "self.value", "output.dense", "output.LayerNorm"]
    if kind == "mpnet":
        attention = ["attn.q", "attn.k", "attn.v", "attn.o", "LayerNorm"]
        shapes["encoder.relative_attention_bias.weight"] = (32, HEADS)
    for at in (f"encoder.layer.{number}" for number in range(LAYERS)):
        for name in attention:
            shapes |= layer(f"{at}.attention.{name}", HIDDEN, None if "Norm" in name else HIDDEN)
        shapes |= layer(f"{at}.intermediate.dense", INTERMEDIATE, HIDDEN)
        shapes |= layer(f"{at}.output.dense", HIDDEN, INTERMEDIATE) | layer(f"{at}.output.LayerNorm", HIDDEN)
    return shapes


def transformer(kind: str, scores: bool = False, old: bool = False, bits: int = 32, **settings: Json) -> Json:
    """An encoder's files. `settings` add to those whose names end in `config.json`."""
    (tokens, vocabulary), types = tokenizer(kind), 2 if kind == "bert" else 1
    shapes = encoder_shapes(kind, vocabulary, types)
    if scores or old:
        shapes = {PREFIXES[kind] + name: shape for name, shape in shapes.items()}
    if old:
        shapes = {
            k.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): v for k, v in shapes.items()
        }
    if scores and kind == "bert":
        shapes |= layer("classifier", 1, HIDDEN)
    elif scores:
        shapes |= layer("classifier.dense", HIDDEN, HIDDEN) | layer("classifier.out_proj", 1, HIDDEN)
    config = {
        "architectures": [CLASSES[kind] + ("ForSequenceClassification" if scores else "Model")],
        "model_type": kind,
        "vocab_size": vocabulary,
        "type_vocab_size": types,
        "hidden_size": HIDDEN,
        "intermediate_size": INTERMEDIATE,
        "num_attention_heads": HEADS,
        "num_hidden_layers": LAYERS,
        "max_position_embeddings": POSITIONS,
        "layer_norm_eps": 0.01,
        "id2label": {"0": "score"},
    }
    words = {"tokenizer_class": CLASSES[kind] + "Tokenizer", "do_lower_case": False, "model_max_length": 40}
    words["unk_token"] = tokens["added_tokens"][3]["content"]
    files = {"tokenizer.json": tokens, "model.safetensors": safetensors(shapes, bits)}
    files["config.json"] = config | settings.get("model", {})
    files["tokenizer_config.json"] = words | settings.get("tokenizer", {})
    if "sentence" in settings:
        files["sentence_bert_config.json"] = settings["sentence"]
    if "pipeline" in settings:
        files["config_sentence_transformers.json"] = settings["pipeline"]
    return files


Module = tuple[str, Json, Shapes]


def pooling(**settings: Any) -> Module:
    return "Pooling", {"word_embedding_dimension": HIDDEN} | settings, {}


def dense(inputs: int, outputs: int, **settings: Any) -> Module:
    shapes = layer("linear", outputs, inputs)
    if not settings.get("bias", True):
        del shapes["linear.bias"]
    if settings.get("use_residual") and inputs != outputs:
        shapes["residual.weight"] = (outputs, inputs)
    return "Dense", {"in_features": inputs, "out_features": outputs} | settings, shapes


def model(encoder: Json, *modules: Module, at: str = "") -> Json:
    """The files of an encoder that lies in the folder `at`, and of the modules after it."""
    files = {str(Path(at, name)): content for name, content in encoder.items()}
    listed = [("Transformer", at)]
    for name, settings, shapes in modules:
        folder = f"{len(listed)}_{name}"
        listed.append((name, folder))
        files |= {f"{folder}/config.json": settings} if settings else {}
        files |= {f"{folder}/model.safetensors": safetensors(shapes)} if shapes else {}
    files["modules.json"] = [
        {"idx": number, "name": str(number), "path": path, "type": f"sentence_transformers.models.{name}"}
        for number, (name, path) in enumerate(listed)
    ]
    return files


PROMPTS = {"prompts": {"query": "query: ", "document": "the cat, "}, "default_prompt_name": "query"}
IDENTITY = "torch.nn.modules.linear.Identity"
MODELS = {
    "bert": transformer("bert"),
    "xlm_roberta": model(
        transformer("xlm-roberta", sentence={"max_seq_length": 50}),
        pooling(pooling_mode_max_tokens=True, pooling_mode_cls_token=True, pooling_mode_mean_tokens=False),
        dense(2 * HIDDEN, 24),
        dense(24, 24, bias=False, activation_function="torch.nn.modules.activation.GELU", use_residual=True),
        ("Dropout", {"dropout": 0.5}, {}),
        ("LayerNorm", {"dimension": 24}, layer("norm", 24)),
        dense(24, 12, activation_function=IDENTITY, use_residual=True),
        ("Normalize", {}, {}),
    ),
    "mpnet": model(transformer("mpnet", sentence={"max_seq_length": POSITIONS - 2}), pooling()),
    "poolings": model(transformer("bert", model={"hidden_act": "gelu_new"}), pooling(pooling_mode=MODES)),
    "prompts": model(transformer("bert", pipeline=PROMPTS | {"truncate_dim": 20}), pooling(pooling_mode="mean")),
    "unpooled_prompt": model(transformer("bert", pipeline=PROMPTS), pooling(pooling_mode=MODES, include_prompt=False)),
    "lower_case": model(transformer("xlm-roberta", sentence={"do_lower_case": True}), pooling()),
    "uncased_from_the_left": transformer("bert", tokenizer={"do_lower_case": True, "truncation_side": "left"}),
    "old_layout": model(
        transformer("bert", old=True, bits=16, model={"hidden_act": "relu"}), pooling(), at="0_Transformer"
    ),
    "bert_reranker": transformer("bert", scores=True),
    "xlm_roberta_reranker": transformer(
        "xlm-roberta", scores=True, model={"sentence_transformers": {"activation_fn": IDENTITY}}
    ),
    "mpnet_reranker": model(
        transformer(
            "mpnet",
            scores=True,
            sentence={"transformer_task": "sequence-classification"},
            pipeline=PROMPTS | {"model_type": "CrossEncoder", "activation_fn": "torch.nn.modules.activation.Tanh"},
        )
    ),
    "pooled_reranker": model(
        transformer("bert", pipeline={"model_type": "CrossEncoder"}),
        pooling(),
        dense(HIDDEN, 1, activation_function=IDENTITY, module_output_name="scores"),
    ),
}

if __name__ == "__main__":
    for model_name, model_files in MODELS.items():
        for file, content in model_files.items():
            path = Path(sys.argv[1], model_name, file)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
