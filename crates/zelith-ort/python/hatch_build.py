"""Adds the library to the wheel, and tags the wheel for the systems on which that library loads."""

import json
import os
import re
import subprocess
import sysconfig
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


def build_library(crate: str) -> Path:
    command = ["cargo", "build", "--release", "--locked", "--lib", "--message-format=json-render-diagnostics"]
    messages = subprocess.run(command, cwd=crate, check=True, stdout=subprocess.PIPE).stdout.splitlines()
    files = (Path(name) for message in messages for name in json.loads(message).get("filenames", []))
    return next(path for path in files if path.stem.endswith("zelith_ort") and path.suffix in (".so", ".dll", ".dylib"))


def platform_tag(library: Path) -> str:
    """On Linux the library needs only the C library and libgcc, so the newest glibc that it names decides."""
    platform = re.sub(r"[-.]", "_", sysconfig.get_platform())
    versions = [int(minor) for minor in re.findall(rb"\0GLIBC_2\.(\d+)", library.read_bytes())]
    return platform.replace("linux", f"manylinux_2_{max(versions)}") if versions else platform


class LibraryHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        library = Path(os.environ.get("ZELITH_ORT_LIBRARY") or build_library(self.root))
        build_data["force_include"][str(library)] = f"onnxruntime_ep_zelith/{library.name}"
        build_data["pure_python"] = False
        build_data["tag"] = f"py3-none-{platform_tag(library)}"
