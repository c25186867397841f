"""A tensor as cases.rs reads it."""

from collections.abc import Callable
from typing import Any

import numpy as np


def described(name: str, array: np.ndarray, store: Callable[[bytes], Any]) -> dict[str, Any]:
    """`store` keeps the bytes, and says where."""
    dtype = "bool" if array.dtype == np.bool_ else f"{array.dtype.kind}{8 * array.itemsize}"
    return {"name": name, "dtype": dtype, "shape": array.shape, "bytes": store(array.tobytes())}
