"""zelith's plugin execution provider, which gives onnxruntime an Intel GPU."""

import sys
from pathlib import Path

__all__ = ["get_ep_name", "get_ep_names", "get_library_path"]

_LIBRARY = {"win32": "zelith_ort.dll", "darwin": "libzelith_ort.dylib"}.get(sys.platform, "libzelith_ort.so")


def get_library_path() -> str:
    """The path to give to `onnxruntime.register_execution_provider_library`."""
    return str(Path(__file__).with_name(_LIBRARY))


def get_ep_name() -> str:
    """The `ep_name` of the provider's entry in `onnxruntime.get_ep_devices()`."""
    return "ZelithExecutionProvider"


def get_ep_names() -> list[str]:
    """The names of all the providers in the library, which has one."""
    return [get_ep_name()]
