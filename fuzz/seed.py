"""Fills `corpus` with small valid files, for the fuzzer to start from."""

import warnings
from itertools import product
from pathlib import Path

import gguf
import numpy as np
import onnx
from onnx.backend.test.case.node import collect_testcases

LARGEST_SEED = 4096


def seed_gguf(folder: Path) -> None:
    for kind, (_, block_bytes) in gguf.GGML_QUANT_SIZES.items():
        writer = gguf.GGUFWriter(folder / f"{kind.name}.gguf", "llama")
        writer.add_custom_alignment(8)
        writer.add_token_list(["a", "bc"])
        writer.add_token_scores([0.0, -1.0])
        for name in ["first", "second"]:
            writer.add_tensor(name, np.ones((2, block_bytes), np.uint8), raw_dtype=kind)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()


def seed_npy(folder: Path) -> None:
    for index, (code, shape) in enumerate(product(["|b1", "|u1", ">i2", "<i8", "<f2", ">f4"], [(), (2, 0), (2, 1, 3)])):
        array = np.ones(shape, code)
        np.save(folder / f"{index}-c.npy", array)
        np.save(folder / f"{index}-fortran.npy", array.T)
        (np.savez_compressed if index % 2 else np.savez)(folder / f"{index}.npz", a=array, b=array.T)


def seed_onnx(folder: Path) -> None:
    """ONNX's own node tests, with their inputs made constants so that reading a model also evaluates it."""
    for case in collect_testcases(None):
        assert case.model and case.data_sets
        graph, (inputs, _) = case.model.graph, case.data_sets[0]
        if all(isinstance(values, np.ndarray | np.generic) for values in inputs):
            (folder / f"{case.name}.onnx").write_bytes(case.model.SerializeToString())
            constants = [onnx.numpy_helper.from_array(np.asarray(v), i.name) for i, v in zip(graph.input, inputs)]
            graph.initializer.extend(constants)
            del graph.input[:]
            (folder / f"{case.name}-constant.onnx").write_bytes(case.model.SerializeToString())


def main() -> None:
    warnings.simplefilter("ignore")
    for name, seed in [("gguf", seed_gguf), ("npy", seed_npy), ("onnx", seed_onnx)]:
        folder = Path(__file__).parent / "corpus" / name
        folder.mkdir(parents=True, exist_ok=True)
        seed(folder)
        for file in folder.iterdir():
            if file.stat().st_size > LARGEST_SEED:
                file.unlink()


if __name__ == "__main__":
    main()
