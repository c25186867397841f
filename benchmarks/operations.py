"""Single operations: each is a one-node ONNX model for zelith, and a function for PyTorch.

Both sides get the same random operands on the device. A sample queues ten runs and waits once, and the median of 15
counts. Results are checked against PyTorch in f64. The peer `copy` is the time in which PyTorch's 1 GiB copy moves as
many bytes as the operation reads and writes. A new case needs no new bundle.
"""

import argparse
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path

import numpy as np
import onnx.parser
import torch
from arrays import relative_error
from bundle import Bundle
from results import Results, Row, host_failure
from timing import copy_bytes_per_ms, median_ms
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

Shape = tuple[int, ...]
Function = Callable[..., torch.Tensor]
# PyTorch's type, ONNX's name for it, and the largest error that passes.
TYPES = {
    "f32": (torch.float32, "float", 1e-4),
    "f16": (torch.float16, "float16", 2e-3),
    "bf16": (torch.bfloat16, "bfloat16", 1e-2),
}
INPUT_NAMES = "abc"
# Of a huge output, only every so many elements travel back to be checked. It is prime, to visit every column.
CHECK_STRIDE = 61
LARGEST_CHECKED_WHOLE = 1 << 24
# Stands for the bandwidth of PyTorch's device-to-device copy, where a peer is named.
COPY = "copy"


@dataclass
class Case:
    section: str
    name: str
    dtype: str
    shapes: list[Shape]
    # The nodes that make `y` from `a`, `b` and `c`, in ONNX's text form.
    nodes: str
    function: Function
    # The least ratio to each peer that is wanted, if any. A peer runs `function` unless `peer_functions` has it.
    targets: dict[str, float | None]
    flops: float = 0
    peer_functions: dict[str, Function] = field(default_factory=dict)


def memory_cases(shrink: int) -> Iterator[Case]:
    flat, rows, side = (2**28 // shrink**3,), (65536 // shrink**2, 4096 // shrink), 16384 // shrink
    case = partial(Case, "memory")
    yield case("copy", "f32", [flat], "y = Identity(a)", torch.clone, {COPY: None})
    yield case("sum", "f32", [flat], "y = ReduceSum <keepdims = 0> (a)", torch.sum, {COPY: 0.95, "torch": None})
    yield case("add", "f32", [flat, flat], "y = Add(a, b)", torch.add, {COPY: 0.9, "torch": None})
    nodes = "axis = Constant <value = int64 {0}> () y = CumSum(a, axis)"
    yield case("scan", "f32", [flat], nodes, partial(torch.cumsum, dim=0), {"torch": 1.0})
    yield case("row softmax", "f32", [rows], "y = Softmax(a)", partial(torch.softmax, dim=-1), {"torch": 1.2})
    nodes, shapes = "y = LayerNormalization(a, b, c)", [rows, rows[1:], rows[1:]]
    yield case("layer norm", "f32", shapes, nodes, lambda a, b, c: torch.layer_norm(a, b.shape, b, c), {"torch": 1.2})
    for layout in ["NT", "NN"]:
        gemv = product("memory", "f16", (1, side, side), layout)
        gemv.name, gemv.targets, gemv.flops = f"GEMV {layout}", {COPY: 0.85, "cuBLAS": None}, 0
        yield gemv


def product(section: str, dtype: str, sizes: Shape, layout: str = "NN", target: float | None = None) -> Case:
    """`sizes` is any batch, then m, n and k. A T in `layout` means that that operand is stored transposed."""
    *batch, m, n, k = sizes
    flip_a, flip_b = (letter == "T" for letter in layout)
    shapes = [(*batch, k, m) if flip_a else (*batch, m, k), (*batch, n, k) if flip_b else (*batch, k, n)]
    order = [*range(len(batch)), len(batch) + 1, len(batch)]
    nodes = "".join(f"t{x} = Transpose <perm = {order}> ({x}) " for x, flip in zip("ab", (flip_a, flip_b)) if flip)
    nodes += f"y = MatMul({'ta' if flip_a else 'a'}, {'tb' if flip_b else 'b'})"

    def multiply(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
        return torch.matmul(a.mT if flip_a else a, b.mT if flip_b else b)

    name = f"GEMM {'x'.join(map(str, sizes))} {layout}"
    return Case(section, name, dtype, shapes, nodes, multiply, {"cuBLAS": target}, 2 * math.prod(sizes))


def product_cases(shrink: int) -> Iterator[Case]:
    cube = (4096 // shrink,) * 3
    for dtype, target in [("f32", 0.8), ("f16", 0.35), ("bf16", 0.35)]:
        yield product("gemm", dtype, cube, target=target)
    for dtype in ["f32", "f16"]:
        for sizes, layout in [
            ((4096, 4096, 4096), "NT"),
            ((4096, 4096, 4096), "TN"),
            ((4096, 4096, 4096), "TT"),
            ((1024, 1024, 1024), "NN"),
            ((16, 8192, 8192), "NT"),
            ((8192, 64, 8192), "NN"),
            ((128, 128, 65536), "NN"),
            ((8192, 1536, 384), "NN"),
            ((64, 512, 512, 512), "NN"),
            ((768, 128, 128, 32), "NT"),
            ((4093, 4099, 4091), "NN"),
        ]:
            yield product("sweep", dtype, tuple(max(2, size // shrink) for size in sizes), layout)


def convolution_case(shrink: int) -> Case:
    images, channels, side = (32, 128, 56) if shrink == 1 else (2, 8, 9)
    shapes: list[Shape] = [(images, channels, side, side), (channels, channels, 3, 3)]
    nodes, flops = "y = Conv <pads = [1, 1, 1, 1]> (a, b)", 2 * math.prod(shapes[0]) * channels * 9
    return Case("conv", "conv 3x3", "f32", shapes, nodes, partial(functional.conv2d, padding=1), {"cuDNN": 0.5}, flops)


def attention_case(shrink: int, device: str) -> Case:
    shape = (4, 16, 4096, 64) if shrink == 1 else (1, 2, 64, 64)
    tokens, size = shape[2:]

    @cache
    def future() -> torch.Tensor:
        return torch.ones(tokens, tokens, dtype=torch.bool, device=device).triu(1)

    def unfused(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
        return ((q * size**-0.5) @ k.mT).masked_fill_(future(), -math.inf).softmax(-1) @ v

    def flash(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
        with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
            return functional.scaled_dot_product_attention(q, k, v, is_causal=True)

    nodes = "y = Attention <is_causal = 1> (a, b, c)"
    targets: dict[str, float | None] = {"unfused": 2.0, "flash": 0.65}
    flops = 2 * math.prod(shape) * tokens
    return Case("attention", "causal attention", "f16", [shape] * 3, nodes, unfused, targets, flops, {"flash": flash})


class Bench:
    def __init__(self, bundle: Bundle, options: argparse.Namespace) -> None:
        self.bundle, self.tune, self.profile = bundle, options.tune, options.profile
        self.device, self.shrink = ("cpu", 64) if options.dry_run else ("cuda", 1)
        self.rule = {"burst": 2, "samples": 2} if options.dry_run else {"burst": 10, "samples": 15}
        self.copy_bytes_per_ms = 0.0

    def operand(self, position: int, shape: Shape, dtype: str) -> tuple[torch.Tensor, Path]:
        """Random values on the device, and a file that holds the same."""
        generator = torch.Generator(self.device).manual_seed(position)
        values = torch.randn(shape, generator=generator, device=self.device).to(TYPES[dtype][0])
        path = self.bundle.scratch / f"{position}-{dtype}-{'x'.join(map(str, shape))}.npy"
        if not path.exists():
            np.save(path, (values.float() if dtype == "bf16" else values).cpu().numpy())
        return values, path

    def copy_ms(self, size: int) -> float:
        """The time in which PyTorch's large copy moves `size` bytes, counting those read and those written."""
        if not self.copy_bytes_per_ms:
            self.copy_bytes_per_ms = copy_bytes_per_ms(self.device, 2**30 // self.shrink**3, **self.rule)
        return size / self.copy_bytes_per_ms

    def write_model(self, case: Case, output_shape: Shape) -> Path:
        def declare(name: str, shape: Shape) -> str:
            return f"{TYPES[case.dtype][1]}{list(shape) or ''} {name}"

        inputs = ", ".join(map(declare, INPUT_NAMES, case.shapes))
        graph = f"case ({inputs}) => ({declare('y', output_shape)}) {{ {case.nodes} }}"
        path = self.bundle.new_folder() / "case.onnx"
        onnx.save(onnx.parser.parse_model(f'<ir_version: 11, opset_import: ["": 23]> {graph}'), path)
        return path

    def compare(self, case: Case) -> list[Row]:
        operands, files = zip(*(self.operand(at, shape, case.dtype) for at, shape in enumerate(case.shapes)))
        exact = case.function(*(operand.double() for operand in operands))
        moved = sum(operand.nbytes for operand in operands) + exact.numel() * operands[0].element_size()
        stride = CHECK_STRIDE if exact.numel() * self.shrink**3 > LARGEST_CHECKED_WHOLE else 1
        model = self.write_model(case, tuple(exact.shape))
        want = exact.flatten()[::stride].cpu().numpy()
        del exact

        peers = {}
        for peer in case.targets:
            run = partial(case.peer_functions.get(peer, case.function), *operands)
            peers[peer] = self.copy_ms(moved) if peer == COPY else median_ms(run, self.device, **self.rule)

        rows = []
        tunable = self.tune and (case.flops > 0 or "cuBLAS" in peers)
        title, inputs = f"{case.name} {case.dtype}", dict(zip(INPUT_NAMES, files))
        settings = {"stride": stride, "profile": self.profile, **self.rule}
        for suffix, reply, got in self.bundle.measure(title, model, inputs, tunable, **settings):
            time, error = reply["milliseconds"], relative_error(got, want)
            rate = f"{case.flops / time / 1e9:.1f} TF" if case.flops else f"{moved / time / 1e6:.0f} GB/s"
            for peer, peer_ms in peers.items():
                row = Row(suffix, error, TYPES[case.dtype][2], time, rate, peer, peer_ms, peer_ms / time)
                row.target, row.details = case.targets[peer], reply | {"torch": torch.__version__}
                row.failure = host_failure(reply["report"])
                row.remark = f"copy is {self.copy_bytes_per_ms / 1e6:.0f} GB/s" if case.name == COPY else ""
                if self.profile:
                    row.remark += f" {sum(node['milliseconds'] for node in reply['profile']):.3f} ms in kernels"
                rows.append(row)
        return rows


def measure(sections: list[str], bundle: Bundle, results: Results, options: argparse.Namespace) -> None:
    bench = Bench(bundle, options)
    shrink = bench.shrink
    cases = [*memory_cases(shrink), *product_cases(shrink), convolution_case(shrink)]
    for case in [*cases, attention_case(shrink, bench.device)]:
        if case.section in sections:
            results.attempt(case.section, f"{case.name} {case.dtype}", partial(bench.compare, case))
