"""onnxruntime's side of cpu.py, with the arguments and the output of the `time_encoder` example."""

import json
import os
import sys
import time

import numpy as np
import onnxruntime


def main() -> None:
    model, batch, tokens, runs, output = sys.argv[1:]
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = int(os.environ["RAYON_NUM_THREADS"])
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    ids = np.arange(int(batch) * int(tokens), dtype=np.int64).reshape(int(batch), -1) * 7919 % 30000
    known = {"input_ids": ids, "attention_mask": np.ones_like(ids)}
    inputs = {port.name: known.get(port.name, np.zeros_like(ids)) for port in session.get_inputs()}
    times = []
    for _ in range(int(runs)):
        start = time.perf_counter()
        results = session.run(None, inputs)
        times.append((time.perf_counter() - start) * 1000)
    results[0].tofile(output)
    print(json.dumps({"milliseconds": times}))


if __name__ == "__main__":
    main()
