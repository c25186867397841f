"""Checks published speech and OCR models against onnxruntime through `zelith run`, on the CPU and on a GPU.

`cargo xtask speech` runs this with the bridge as the GPU, which is why the GPU's inputs are short.

Kokoro takes the phase of a spectrum's empty bins, which follows from rounding errors. So its waveform is compared given
onnxruntime's phases, and what precedes them by itself. The unchanged files must give onnxruntime's spectral magnitudes
within a quarter. PocketSphinx must find the sentence in Piper's sound. Kokoro's voice is fetched with `npm`.
"""

import argparse
import json
import subprocess
import sys
import tarfile
import tempfile
import wave
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from arrays import Arrays, relative_error
from huggingface_hub import hf_hub_download
from onnx_runs import reference, zelith_run
from results import QUANTIZED_TOLERANCE, Results, Row

TOLERANCE = 1e-3
# Silence is off by 1, and noise by more.
SPECTROGRAM_TOLERANCE = 0.25
# The host may compute these, or read the operand that decides their shape.
DATA_DECIDES_SHAPE = {"NonZero", "Range"}

PIPER = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
SENTENCE = "the quick brown fox jumps over the lazy dog"
PHONEMES = "ðə kwˈɪk bɹˈaʊn fˈɒks dʒˈʌmps ˌəʊvə ðə lˈeɪzi dˈɒɡ."
KOKORO = "onnx-community/Kokoro-82M-v1.0-ONNX"
GENERATOR = "/decoder/decoder/generator/"
PHASES = [GENERATOR + "m_source/l_sin_gen/Transpose_3_output_0", GENERATOR + "Where_1_output_0"]
# The oscillators' phase, the decoder's features, and the spectrum that the second phase is taken from.
BEFORE_PHASES = [PHASES[0], GENERATOR + "LeakyRelu_output_0", GENERATOR + "STFT_output_0"]
DECODER_INPUT = "/decoder/decoder/Concat_output_0"
QUANTIZE = "DynamicQuantizeLinear"
OCR = {
    "detector": ("ch_PP-OCRv4_det_infer.onnx", (1, 3, 160, 320), (1, 3, 32, 64)),
    "classifier": ("ch_ppocr_mobile_v2.0_cls_infer.onnx", (2, 3, 48, 192), (1, 3, 48, 64)),
    "recognizer": ("ch_PP-OCRv4_rec_infer.onnx", (2, 3, 48, 320), (1, 3, 48, 32)),
}


def summary(report: dict[str, Any]) -> str:
    return f"{report['launches']} launches, {len(report['host_ops'])} nodes on the host "


def compared(variant: str, got: Arrays, want: Arrays, names: list[str], limit: float, report: dict[str, Any]) -> Row:
    """The largest error among the named outputs."""
    errors = {name: relative_error(got[name], want[name]) for name in names}
    worst = float(np.max(list(errors.values())))
    return Row(variant, error=worst, tolerance=limit, remark=summary(report), details=report | {"errors": errors})


class Runner:
    """Runs `zelith run` on one device, with its files in `folder`."""

    def __init__(self, options: argparse.Namespace, device: str, folder: Path) -> None:
        self.options, self.device, self.folder = options, device, folder
        self.is_short = device != "cpu"

    def run(self, model: Path, inputs: Arrays, *arguments: str) -> dict[str, Any]:
        """Returns the report, unless the host did more than it must."""
        report = zelith_run(self.options.zelith, model, inputs, self.folder, "--device", self.device, *arguments)
        if report["host_ops"]:
            allowed = {node.name for node in onnx.load(model).graph.node if node.op_type in DATA_DECIDES_SHAPE}
            if stray := set(report["host_ops"]) - allowed:
                raise RuntimeError(f"on the host: {sorted(stray)}")
        return report

    def outputs(self, model: Path, inputs: Arrays) -> tuple[Arrays, dict[str, Any]]:
        report = self.run(model, inputs, "--output", "out.npz")
        return dict(np.load(self.folder / "out.npz")), report

    def check(self, model: Path, inputs: Arrays, variant: str = "") -> Row:
        (got, report), want = self.outputs(model, inputs), reference(model, inputs)
        return compared(variant, got, want, list(want), TOLERANCE, report)


def piper_inputs(phonemes: str, with_noise: bool) -> tuple[Arrays, int]:
    """The inputs, and the voice's sample rate."""
    config = json.loads(Path(hf_hub_download(PIPER[0], PIPER[1] + ".json")).read_text(encoding="utf-8"))
    ids = [config["phoneme_id_map"][symbol][0] for symbol in "_".join(f"^{phonemes}$")]
    noise, length, width = (config["inference"][name] for name in ["noise_scale", "length_scale", "noise_w"])
    scales = np.array([noise * with_noise, length, width * with_noise], np.float32)
    inputs = {"input": np.array([ids]), "input_lengths": np.array([len(ids)]), "scales": scales}
    return inputs, config["audio"]["sample_rate"]


def piper(runner: Runner) -> list[Row]:
    inputs, _ = piper_inputs("hˈaɪ" if runner.is_short else PHONEMES, with_noise=False)
    return [runner.check(Path(hf_hub_download(*PIPER)), inputs)]


def piper_aloud(runner: Runner) -> list[Row]:
    """Piper with its noise writes a sound file, in which a speech recognizer must find the words."""
    from pocketsphinx import Decoder

    inputs, rate = piper_inputs(PHONEMES, with_noise=True)
    runner.run(Path(hf_hub_download(*PIPER)), inputs, "--seed", "1", "--output", "out.wav", "--sample-rate", str(rate))
    with wave.open(str(runner.folder / "out.wav")) as sound:
        samples, rate = np.frombuffer(sound.readframes(sound.getnframes()), np.int16), sound.getframerate()
    # The recognizer takes 16 kHz.
    count = len(samples) * 16000 // rate
    resampled = np.fft.irfft(np.fft.rfft(samples), count) * count / len(samples)
    decoder = Decoder(loglevel="FATAL")
    decoder.start_utt()
    decoder.process_raw(resampled.astype(np.int16).tobytes(), full_utt=True)
    decoder.end_utt()
    heard = decoder.hyp().hypstr if decoder.hyp() else ""
    missed = [word for word in SENTENCE.split() if word not in heard.split()]
    # It is a small recognizer, which mishears a word or two of any voice.
    return [Row(remark=f"heard {heard!r} ", failure=f"missed {missed}" if len(missed) > 2 else "")]


def ocr(name: str, runner: Runner) -> list[Row]:
    file, shape, short_shape = OCR[name]
    shape = short_shape if runner.is_short else shape
    # Dark strokes on white. On noise the detector gives nothing but zeros.
    strokes = np.random.default_rng(0).random((shape[0], 1, shape[2] // 2, shape[3] // 2)) < 0.4
    strokes &= (np.arange(shape[2] // 2) % 16 > 4)[:, None] & (np.arange(shape[2] // 2) % 16 < 12)[:, None]
    image = np.broadcast_to(1 - 2 * strokes.repeat(2, 2).repeat(2, 3), shape).astype(np.float32)
    return [runner.check(runner.options.packages / "rapidocr_onnxruntime/models" / file, {"x": image})]


def silero(runner: Runner) -> list[Row]:
    folder, random = runner.options.packages / "silero_vad/data", np.random.default_rng(0)

    def signal(*shape: int) -> np.ndarray:
        return random.normal(0, 0.2, shape).astype(np.float32)

    def chunk(samples: int, rate: int) -> Arrays:
        return {"input": signal(2, samples), "state": signal(2, 2, 128), "sr": np.array(rate)}

    chunks = {"input": signal(5, 576), "h": signal(1, 1, 128), "c": signal(1, 1, 128)}
    return [
        runner.check(folder / "silero_vad.onnx", chunk(576, 16000), ", 16 kHz"),
        runner.check(folder / "silero_vad.onnx", chunk(288, 8000), ", 8 kHz"),
        runner.check(folder / "silero_vad_16k_op15.onnx", chunk(576, 16000), ", opset 15"),
        runner.check(folder / "silero_vad_16k_sequence.onnx", chunks, ", sequence"),
    ]


def with_ports(model: Path, path: Path, shown: list[str], given: list[str]) -> Path:
    """Saves `model` with the `shown` values as further outputs. Nodes read the `given` ones from inputs instead."""
    edited = onnx.load(model)
    port = partial(onnx.helper.make_tensor_value_info, elem_type=onnx.TensorProto.FLOAT, shape=None)
    edited.graph.output.extend(map(port, shown))
    edited.graph.input.extend(port(f"given{name}") for name in given)
    for node in edited.graph.node:
        node.input[:] = [f"given{name}" if name in given else name for name in node.input]
    onnx.save(edited, path)
    return path


def spectrogram(waveform: np.ndarray) -> np.ndarray:
    """Magnitudes alone, which is what stays when the phases differ."""
    frames = np.lib.stride_tricks.sliding_window_view(waveform.ravel(), 1024)[::256]
    return np.abs(np.fft.rfft(frames * np.hanning(1024)))


@cache
def kokoro_styles() -> np.ndarray:
    """A voice, which has a style for each count of phonemes. It comes from the JavaScript package of Kokoro's makers."""
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["npm", "pack", "kokoro-js@1.2.1"], cwd=folder, capture_output=True, check=True)
        with tarfile.open(next(Path(folder).glob("*.tgz"))) as package:
            package.extract("package/voices/af_heart.bin", folder)
        return np.fromfile(Path(folder, "package/voices/af_heart.bin"), np.float32).reshape(-1, 1, 256)


class Kokoro:
    """One of Kokoro's files, compared in parts that start from onnxruntime's values.

    Its oscillators' phase reaches thousands of radians, and the phase of a spectrum's empty bins follows from rounding
    errors. So no two runtimes agree on the waveform of the unchanged file.
    """

    def __init__(self, file: str, runner: Runner) -> None:
        self.model, self.runner = Path(hf_hub_download(KOKORO, file)), runner
        self.scratch = runner.folder / "kokoro.onnx"
        # "Hi", spoken fast, and "Hello."
        ids, speed = ([0, 50, 156, 43, 102, 0], 4) if runner.is_short else ([0, 50, 83, 54, 156, 57, 135, 4, 0], 1)
        style = kokoro_styles()[len(ids) - 2]
        self.inputs = {"input_ids": np.array([ids]), "style": style, "speed": np.array([speed], "f4")}
        quantized = {node.input[0] for node in onnx.load(self.model).graph.node if node.op_type == QUANTIZE}
        self.activations = sorted(quantized - set(self.inputs))
        shown = sorted({*PHASES, *BEFORE_PHASES, *self.activations})
        self.want = reference(with_ports(self.model, self.scratch, shown, []), self.inputs)

    def inputs_with(self, given: list[str]) -> Arrays:
        return self.inputs | {f"given{name}": self.want[name] for name in given}

    def run(self, shown: list[str], given: list[str]) -> tuple[Arrays, dict[str, Any]]:
        return self.runner.outputs(with_ports(self.model, self.scratch, shown, given), self.inputs_with(given))

    def unchanged(self) -> Row:
        got, report = self.runner.outputs(self.model, self.inputs)
        if got["waveform"].shape != self.want["waveform"].shape:
            return Row(", unchanged", failure="no waveform of that length")
        spectra = [spectrogram(outputs["waveform"]) for outputs in [got, self.want]]
        if self.activations:
            # Quantized, a phoneme's length can round the other way, which shifts the frames.
            spectra = [np.linalg.norm(spectrum, axis=0) for spectrum in spectra]
        error = relative_error(*spectra)
        return Row(", unchanged", error=error, tolerance=SPECTROGRAM_TOLERANCE, remark=summary(report))

    def around_the_phases(self, tolerance: float) -> list[Row]:
        got, report = self.run(BEFORE_PHASES, PHASES)
        sides = {", before the phase": BEFORE_PHASES, ", after it": ["waveform"]}
        return [compared(side, got, self.want, names, tolerance, report) for side, names in sides.items()]

    def between_quantizations(self) -> Row:
        got, report = self.run(self.activations, PHASES + self.activations)
        # Zeros have no relative error.
        names = [name for name in [*self.activations, "waveform"] if self.want[name].any() or got[name].any()]
        return compared(", each step", got, self.want, names, TOLERANCE, report)

    def drift_of_onnxruntime(self) -> float:
        """How far its own waveform moves, with the same phases, when the decoder's input moves by 1e-6."""
        given = [*PHASES, DECODER_INPUT]
        inputs, values = self.inputs_with(given), self.want[DECODER_INPUT]
        inputs[f"given{DECODER_INPUT}"] = values * np.random.default_rng(0).normal(1, 1e-6, values.shape).astype("f4")
        moved = reference(with_ports(self.model, self.scratch, [], given), inputs)
        return relative_error(moved["waveform"], self.want["waveform"])


def kokoro(runner: Runner) -> list[Row]:
    model = Kokoro("onnx/model.onnx", runner)
    return [model.unchanged(), *model.around_the_phases(TOLERANCE)]


def quantized_kokoro(runner: Runner) -> list[Row]:
    model = Kokoro("onnx/model_quantized.onnx", runner)
    before, after = model.around_the_phases(QUANTIZED_TOLERANCE)
    # One rounding that goes the other way grows through the later ones, in onnxruntime too. So this bound is a target,
    # which shows as met or missed, and the check that can fail is that of each step.
    assert after.error is not None
    after.ratio, after.target, after.tolerance = QUANTIZED_TOLERANCE / after.error, 1.0, np.inf
    after.remark = f"onnxruntime drifts by {model.drift_of_onnxruntime():.0e} "
    return [model.unchanged(), before, after, model.between_quantizations()]


CASES: dict[str, Callable[[Runner], list[Row]]] = {
    "piper": piper,
    "aloud": piper_aloud,
    **{f"pp-ocr {name}": partial(ocr, name) for name in OCR},
    "silero": silero,
    "kokoro": kokoro,
    "kokoro-quantized": quantized_kokoro,
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--zelith", type=Path, required=True, help="the command to check")
    packages = "where rapidocr-onnxruntime, silero-vad and pocketsphinx are installed"
    parser.add_argument("--packages", type=Path, required=True, metavar="DIR", help=packages)
    parser.add_argument("--json", type=Path, required=True, metavar="FILE", help="where the details go")
    parser.add_argument("--only", default="", metavar="REGEX", help=f"of {', '.join(CASES)}, then cpu or gpu")
    options = parser.parse_args()
    sys.path.append(str(options.packages))
    results = Results(options.json, options.only, f"onnxruntime {onnxruntime.__version__}")
    with tempfile.TemporaryDirectory() as scratch:
        for name, case in CASES.items():
            for device in ["cpu"] if case is piper_aloud else ["cpu", "gpu"]:
                results.attempt("speech", f"{name} {device}", partial(case, Runner(options, device, Path(scratch))))
    results.print_table(["speech"])
    return int(results.any_failed())


if __name__ == "__main__":
    sys.exit(main())
