"""Prints the text in pictures, with RapidOCR's three models on zelith's execution provider.

It needs the provider's wheel, onnxruntime and rapidocr-onnxruntime 1.4.
"""

import argparse
from unittest.mock import patch

import onnxruntime as ort
import onnxruntime_ep_zelith as zelith
from rapidocr_onnxruntime import RapidOCR


def on_zelith(device: str) -> ort.SessionOptions:
    """Registers the provider, which a process does once, and returns options that choose it."""
    ort.register_execution_provider_library("zelith", zelith.get_library_path())
    offered = [it for it in ort.get_ep_devices() if it.ep_name == zelith.get_ep_name()]
    options = ort.SessionOptions()
    options.add_provider_for_devices(offered, {"device": device})
    return options


def load(options: ort.SessionOptions) -> RapidOCR:
    """RapidOCR takes no session options, so this replaces the function that makes its sessions."""

    def session(model: str, **_: object) -> ort.InferenceSession:
        # Python would otherwise answer an error by starting again without the provider.
        return ort.InferenceSession(model, options, enable_fallback=False)

    with patch("rapidocr_onnxruntime.utils.infer_engine.InferenceSession", session):
        # By default it enlarges a small picture until its shorter side has 736 pixels.
        return RapidOCR(det_limit_type="max")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pictures", nargs="+")
    parser.add_argument("--device", default="gpu", help="as zelith's own --device (default: gpu)")
    arguments = parser.parse_args()
    ocr = load(on_zelith(arguments.device))
    for picture in arguments.pictures:
        lines, _times = ocr(picture)
        for _box, text, _score in lines or []:
            print(text)


if __name__ == "__main__":
    main()
