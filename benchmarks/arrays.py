"""How far an array is from its reference. Some crates' tests use this too."""

import numpy as np

Arrays = dict[str, np.ndarray]


def relative_error(got: np.ndarray, want: np.ndarray) -> float:
    if got.shape != want.shape:
        raise ValueError(f"the result has shape {got.shape}, not {want.shape}")
    want = want.astype(np.float64)
    return float(np.linalg.norm(got - want) / np.linalg.norm(want))


def same_type_error(got: np.ndarray, want: np.ndarray) -> float:
    """The relative error of a result that must also have its reference's type."""
    if got.dtype != want.dtype:
        raise ValueError(f"the result has type {got.dtype}, not {want.dtype}")
    return relative_error(got, want)
