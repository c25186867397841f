"""Compares the command with sentence-transformers, on real models that both fetch by name.

Run it with `cargo xtask embed-check`. The model `saved` stands for the tiny ones, as sentence-transformers saves them.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from references import REAL_QUERIES, REAL_TEXTS, TINY_TEXTS, load
from sentence_transformers import CrossEncoder

sys.path.append(str(Path(__file__).resolve().parents[4] / "benchmarks"))

from arrays import relative_error

LIMIT = 1e-4
MODELS = [
    "sentence-transformers/all-MiniLM-L6-v2",
    "intfloat/e5-small-v2",
    "sentence-transformers/all-mpnet-base-v2",
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    "cross-encoder/ms-marco-MiniLM-L6-v2",
    "saved",
]
TEXTS = [
    *REAL_TEXTS,
    "",
    "  spaces\tand\nbreaks\u00a0 ",
    "names of tokens: [SEP] [PAD] <pad> </s> <mask> stay apart",
    "القطة نائمة على الأريكة",
    "बिल्ली सोफ़े पर सो रही है",
    "고양이가 소파에서 잔다. ねこがソファでねている。แมวนอนอยู่บนโซฟา",
    "ΟΔΥΣΣΕΥΣ İstanbul Straße ＡＢＣ e\u0301",
    # Both are too long to be tokenized whole.
    "东京是日本的首都，人口约一千四百万。" * 500,
    " ".join(f"Строка {number} длинного текста." for number in range(900)),
]


def error(zelith: str, name: str, model: Any, texts: list[str]) -> float:
    """That of the worst text: relative for a vector, and for a score unless it is below 1."""

    def run(command: str, *words: str) -> Any:
        line = [zelith, command, "--model", name, "--json", *words]
        done = subprocess.run(line, capture_output=True, encoding="utf-8", check=False)
        if done.returncode != 0:
            sys.exit(done.stderr)
        return json.loads(done.stdout)

    if isinstance(model, CrossEncoder):
        results = sorted(run("rerank", REAL_QUERIES[0], *texts)["results"], key=lambda result: result["index"])
        want = model.predict([(REAL_QUERIES[0], text) for text in texts], batch_size=1)
        return float(np.max(np.abs([result["score"] for result in results] - want) / np.maximum(np.abs(want), 1)))
    got = np.array([row["embedding"] for row in run("embed", "--no-normalize", *texts)["embeddings"]])
    want = model.encode(texts, batch_size=1)
    return float(np.max([relative_error(*rows) for rows in zip(got, want, strict=True)]))


def main() -> None:
    zelith, tiny, *chosen = sys.argv[1:]
    errors = []

    def check(label: str, name: str, model: Any, texts: list[str]) -> None:
        errors.append(error(zelith, name, model, texts))
        print(f"{errors[-1]:8.1e}  {label}", flush=True)

    for name in chosen or MODELS:
        if name != "saved":
            check(name, name, load(name), TEXTS)
            continue
        for source in sorted(it for it in Path(tiny).iterdir() if it.is_dir()):
            with tempfile.TemporaryDirectory() as folder:
                # The reference is the model before it was saved: on loading, transformers forgets
                # the lower-casing that it saved in XLM-RoBERTa's tokenizer.
                model = load(source)
                model.save(folder, create_model_card=False)
                check(f"{source.name}, saved again", folder, model, TINY_TEXTS)
    if not all(it <= LIMIT for it in errors):
        sys.exit(f"some errors exceed {LIMIT}")


if __name__ == "__main__":
    main()
