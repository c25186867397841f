# mypy: allow-untyped-defs
"""Registering the library, its options, and its errors."""

import importlib.metadata
import sys
import time
from pathlib import Path

import numpy as np
import onnxruntime as ort
import onnxruntime_ep_zelith as zelith
from support import bridge, main, offered, parse, raises, random, register, session, session_options

RELU = parse("(float[n] x) => (float[n] y) { y = Relu(x) }")


def assert_relu(ready, length=8):
    x = random(length)
    np.testing.assert_array_equal(ready.run(None, {"x": x})[0], np.maximum(x, 0))


def conventions():
    package = importlib.metadata.distribution("onnxruntime-ep-zelith")
    library = Path(zelith.get_library_path())
    assert library.name == "libzelith_ort.so" and library.is_relative_to(sys.prefix)
    assert zelith.get_ep_names() == [zelith.get_ep_name()] == ["ZelithExecutionProvider"]
    assert not package.requires and "Tag: py3-none-manylinux_2_" in package.read_text("WHEEL")
    assert {"LICENSE-APACHE", "LICENSE-MIT"} <= {file.name for file in package.files}
    register()
    [device] = offered()
    assert device.ep_metadata["version"] == package.version


def too_old():
    with raises(f"onnxruntime {ort.__version__} is too old", "install 1.24 or later"):
        register()


def mistakes():
    for options, words in [
        ({"device": "npu"}, '"npu" is not a device'),
        ({"device": "gpu:7"}, "there is no gpu:7"),
        ({"precision": "f8"}, "'f8' is not a precision"),
        ({"timeout": "-1"}, '"-1" is not a timeout'),
        ({"seed": "-1"}, '"-1" is not a seed'),
        ({"devise": "gpu"}, 'there is no option "devise"'),
    ]:
        with raises("zelith: ", words):
            session(RELU, **options)
    ready = session(parse("(float[n] x, int64[m] at) => (float[m] y) { y = Gather(x, at) }"))
    x = random(100)
    with raises("INVALID_ARGUMENT", "zelith: ", "out of range"):
        ready.run(None, {"x": x, "at": np.array([100])})
    assert ready.run(None, {"x": x, "at": np.array([99])})[0] == x[99]
    assert ready.run(None, {"x": x, "at": np.array([], np.int64)})[0].shape == (0,)


def no_gpu():
    assert_relu(session(RELU, device="cpu"))
    assert_relu(session(RELU, device="auto"))
    assert_relu(session(RELU, fallback=True))
    with raises("fallback to CPU EP has been explicitly disabled"):
        session(RELU)
    with raises("zelith: ", "GPU"):
        session(RELU, fallback=True, device="gpu")


def precision():
    def product(weight, **options):
        weights = f"<float[2, 2] w = {{{weight}, 0, 0, 1}}>"
        model = parse(f"(float[1, 2] x) => (float[1, 2] y) {weights} {{ y = MatMul(x, w) }}")
        return session(model, device="cpu", **options).run(None, {"x": np.ones((1, 2), np.float32)})[0][0, 0]

    assert product(2049) == 2049 and product(2049, precision="f16") == 2048
    assert product(100000, precision="f16") != 100000


def seed():
    model = parse("(float[n] x) => (float[n] y) { y = RandomNormalLike(x) }")

    def draws(seed):
        ready = session(model, device="cpu", seed=seed)
        return [ready.run(None, {"x": random(1 << 14)})[0].tolist() for _ in range(2)]

    first, second = draws("1")
    assert first != second and draws("1") == [first, second] and draws("2")[0] != first
    # A standard normal distribution, within five standard errors.
    for values in np.array([first, second]):
        assert abs(values.mean()) < 0.04 and abs(values.std() - 1) < 0.03
        assert abs(np.mean(abs(values) < 1) - 0.6827) < 0.02


def fault(action):
    # Python's own fallback stays on, as users have it, and must not hide the failure.
    ready = ort.InferenceSession(RELU, session_options(fallback=True, timeout="1" if action == "hang" else "0"))
    assert_relu(ready)
    assert bridge().zelithBridgeSetFaults(f"*={action}".encode()) == 0
    for _ in range(2):
        with raises("zelith: ", {"lose": "lost", "hang": "1s"}[action]):
            assert_relu(ready)


def registration():
    for _ in range(3):
        # This many elements start the CPU executor's threads, which outlive the session.
        assert_relu(session(RELU, device="cpu"), 1 << 20)
        ort.unregister_execution_provider_library("zelith")
        assert not offered()
        time.sleep(0.05)
        assert "libzelith_ort.so" in Path("/proc/self/maps").read_text()


main(globals())
