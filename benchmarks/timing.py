"""PyTorch's side of a timing. The `measure` example times zelith by the same rule."""

import statistics
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

WARM_UP_RUNS = 3
PATIENCE_SECONDS = 2

torch.backends.cuda.matmul.allow_tf32 = False
torch.backends.cudnn.allow_tf32 = False
torch.backends.cudnn.benchmark = True
torch.set_grad_enabled(False)


def compile_settings(dry_run: bool) -> dict[str, Any]:
    """The arguments of `torch.compile`."""
    return {"backend": "aot_eager"} if dry_run else {"mode": "reduce-overhead"}


def median_ms(run: Callable[[], object], device: str, burst: int, samples: int) -> float:
    """The median time of a run by the host's clock, where each sample queues `burst` runs and waits once."""

    def sample(runs: int) -> float:
        start = time.perf_counter()
        for _ in range(runs):
            run()
        if device == "cuda":
            torch.cuda.synchronize()
        return (time.perf_counter() - start) * 1000 / runs

    sample(WARM_UP_RUNS)
    deadline = time.perf_counter() + PATIENCE_SECONDS
    times = [sample(burst)]
    while len(times) < samples and time.perf_counter() < deadline:
        times.append(sample(burst))
    return statistics.median(times)


def copy_bytes_per_ms(device: str, size: int, burst: int, samples: int) -> float:
    """The rate of PyTorch's device-to-device copy of `size` bytes, counting those read and those written."""
    source = torch.rand(size // 4, device=device)
    return 2 * size / median_ms(partial(torch.empty_like(source).copy_, source), device, burst, samples)
