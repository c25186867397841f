"""Writes what sentence-transformers computes into `references.json`. Run it with `cargo xtask embed-references`."""

import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
import torch
from sentence_transformers import CrossEncoder, SentenceTransformer

# Their lengths differ enough to make several batches, and the longest are cut.
TINY_TEXTS = [
    "the cat sat",
    "",
    " The Cat: Straße, café, кот 猫 😀 ",
    "a <pad> b [SEP]",
    "the rain sat, 42 cats. " * 30,
]
TINY_QUERIES = ["Cat?", "query the cat " * 20]
REAL_TEXTS = [
    "Berlin has about 3.7 million inhabitants.",
    "Кошка спит, 猫在睡觉, ﬁn de l'ÉTÉ 😀",
    " ".join(f"In {1800 + year} the city of Berlin grew by {year * 37} people." for year in range(50)),
]
REAL_QUERIES = ["How many people live in Berlin?"]


def load(folder: Path | str) -> Any:
    is_reranker = "reranker" in str(folder) or "cross-encoder" in str(folder)
    kind = CrossEncoder if is_reranker else SentenceTransformer
    return kind(str(folder), device="cpu", model_kwargs={"dtype": torch.float32})


def short(values: np.ndarray) -> list[float]:
    return [float(f"{value:.6g}") for value in values]


def record(model: Any, texts: list[str], queries: list[str]) -> dict[str, Any]:
    if isinstance(model, CrossEncoder):
        scores = {query: short(model.predict([(query, text) for text in texts])) for query in queries}
        return {"texts": texts, "scores": scores}
    prompt = model.prompts.get(model.default_prompt_name, "")
    result = {
        "texts": texts,
        "tokens": [model.preprocess([prompt + text])["input_ids"][0].tolist() for text in texts],
        "vectors": [short(vector) for vector in model.encode(texts)],
    }
    if model.prompts["document"]:
        result["document"] = short(model.encode(texts[0], prompt_name="document"))
    return result


def main() -> None:
    tiny, minilm, reranker = map(Path, sys.argv[1:])
    records = {it.name: record(load(it), TINY_TEXTS, TINY_QUERIES) for it in sorted(tiny.iterdir()) if it.is_dir()}
    records["minilm"] = record(load(minilm), REAL_TEXTS, REAL_QUERIES)
    records["ms_marco"] = record(load(reranker), REAL_TEXTS, REAL_QUERIES)
    compact = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"))
    lines = [f'"{name}":{compact.encode(value)}' for name, value in records.items()]
    Path(__file__).with_name("references.json").write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")


if __name__ == "__main__":
    main()
