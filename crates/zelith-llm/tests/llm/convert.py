"""Converts small models to GGUF with llama.cpp's own code, for `gguf_models.rs`.

usage: convert.py LLAMA_CPP OUT FOLDER...

For a folder NAME it writes NAME.gguf in F32; NAME-fused.gguf, with the projections that can be fused; NAME-mixed.gguf,
whose matrices take turns among several block types; and NAME-expanded.gguf, which has those blocks' values in F32.
"""

import itertools
import json
import sys
from pathlib import Path
from typing import Any

sys.path[:0] = [sys.argv[1], f"{sys.argv[1]}/gguf-py"]

import gguf
from conversion import get_model_class

Type = gguf.GGMLQuantizationType
# The types that `gguf` can make. Their number is a prime, so that layers differ.
MIXED = [Type.Q4_0, Type.Q8_0, Type.Q5_1, Type.MXFP4, Type.Q4_1, Type.Q5_0, Type.F16]


def convert(folder: Path, path: Path, fused: bool) -> None:
    config = json.loads((folder / "config.json").read_text())
    # The models have no tokenizer, but Gemma's conversion counts its tokens.
    vocabulary = {"model": {"vocab": list(range(config["vocab_size"]))}, "added_tokens": []}
    (folder / "tokenizer.json").write_text(json.dumps(vocabulary))
    kind = get_model_class(config["architectures"][0])
    kind.no_mtp = True
    experts = fused and gguf.MODEL_TENSOR.FFN_GATE_UP_EXP in gguf.MODEL_TENSORS[kind.model_arch]
    model = kind(folder, gguf.LlamaFileType.ALL_F32, path, eager=True, fuse_qkv=fused, fuse_gate_up_exps=experts)
    model.set_vocab = lambda: model.gguf_writer.add_tokenizer_model("none")
    if not fused:
        model._SHARED_INPUT_MERGES = ()
    model.write()


def writer_like(reader: Any, path: Path) -> Any:
    writer = gguf.GGUFWriter(path, reader.fields["general.architecture"].contents())
    for name, field in reader.fields.items():
        if not name.startswith(("GGUF.", "general.")):
            writer.add_key_value(name, field.contents(), *field.types)
    return writer


def mix(source: Path, mixed_path: Path, expanded_path: Path) -> None:
    reader, types = gguf.GGUFReader(source), itertools.cycle(MIXED)
    mixed, expanded = writer_like(reader, mixed_path), writer_like(reader, expanded_path)
    for tensor in reader.tensors:
        values = gguf.dequantize(tensor.data, tensor.tensor_type)
        is_matrix = values.ndim > 1 and values.shape[-1] % 32 == 0 and tensor.name.endswith(".weight")
        kind = next(types) if is_matrix else Type.F32
        blocks = gguf.quantize(values, kind)
        mixed.add_tensor(tensor.name, blocks, raw_dtype=kind)
        expanded.add_tensor(tensor.name, gguf.dequantize(blocks, kind))
    for writer in [mixed, expanded]:
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()


def main() -> None:
    for folder in map(Path, sys.argv[3:]):
        plain, fused, mixed, expanded = (
            Path(sys.argv[2], f"{folder.name}{suffix}.gguf") for suffix in ["", "-fused", "-mixed", "-expanded"]
        )
        convert(folder, plain, fused=False)
        convert(folder, fused, fused=True)
        mix(plain, mixed, expanded)


if __name__ == "__main__":
    main()
