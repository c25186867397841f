# mypy: allow-untyped-defs
"""Real models, with onnxruntime's CPU fallback off."""

import runpy
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from support import INFO, bridge, main, reference, same_type_error, session

OCR = Path(__file__).resolve().parents[2] / "examples/ocr.py"


def minilm(model):
    def inputs(seed):
        rows, width = [(3, 13), (1, 7)][seed % 2]
        mask = (np.arange(width) < width - 4 * np.arange(rows)[:, None]).astype(np.int64)
        ids = np.random.default_rng(seed).integers(1000, 30522, mask.shape)
        return {"input_ids": ids * mask, "attention_mask": mask, "token_type_ids": 0 * mask}

    ours, theirs = session(model, log=INFO), reference(model)
    runs = [inputs(seed) for seed in range(8)]
    with ThreadPoolExecutor(4) as threads:
        results = list(threads.map(lambda run: ours.run(None, run)[0], runs))
    errors = [same_type_error(got, theirs.run(None, run)[0]) for got, run in zip(results, runs)]
    launches = bridge().zelithBridgeCounter(b"launches")
    print(f"largest error {np.max(errors):.1e}, {launches} launches")
    assert np.max(errors) < 1e-4
    # So onnxruntime's rewriting of the graph has not kept zelith from fusing it.
    assert 0 < launches <= 80 * len(runs)


def rapidocr(device):
    import cv2
    from rapidocr_onnxruntime import RapidOCR

    lines = ["Hello world", "Invoice 2048"]
    picture = np.full((160, 352, 3), 255, np.uint8)
    for row, line in enumerate(lines):
        cv2.putText(picture, line, (20, 60 + 60 * row), cv2.FONT_HERSHEY_SIMPLEX, 1.2, (0, 0, 0), 2, cv2.LINE_AA)
    example = runpy.run_path(str(OCR))
    options = example["on_zelith"](device)
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    ocr = example["load"](options)
    sessions = [it.session for it in (ocr.text_det.infer, ocr.text_cls.infer, ocr.text_rec.session)]
    got, times = ocr(picture)
    want, _ = RapidOCR(det_limit_type="max")(picture)
    print(got)
    assert [it.get_providers()[0] for it in sessions] == 3 * ["ZelithExecutionProvider"] and all(times)
    assert [text for _, text, _ in got] == lines
    for (box, _, score), (wanted_box, _, wanted_score) in zip(got, want, strict=True):
        assert box == wanted_box and abs(score - wanted_score) < 1e-3
    with tempfile.NamedTemporaryFile(suffix=".png") as file:
        cv2.imwrite(file.name, picture)
        printed = subprocess.check_output([sys.executable, OCR, file.name, "--device", "cpu"], text=True)
    assert printed.splitlines() == lines


main(globals())
