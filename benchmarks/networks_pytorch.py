"""PyTorch's side of `networks.py`: a worker that answers each line of JSON with one."""

import copy
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torchvision
from export import export_onnx
from timing import WARM_UP_RUNS, median_ms
from worker import serve

LAYOUTS = {"nchw": torch.contiguous_format, "nhwc": torch.channels_last}


def random_model(name: str, images: torch.Tensor) -> torch.nn.Module:
    model = torchvision.models.get_model(name)
    # As initialised, biases and whole branches are zero or nearly so, which would hide faults.
    for key, parameter in model.named_parameters():
        if key.endswith("layer_scale"):
            parameter.fill_(0.5)
        elif not parameter.any():
            parameter.normal_(std=0.02)
    # Batch norms take their statistics from these images, so that activations stay within f16.
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = None
            # A trained network's branches are small. At full weight, each block would multiply errors.
            module.weight.fill_(0.25)
            module.bias.fill_(0.25)
    model.train()(images)
    return model.eval()


def fold_batch_norms(model: torch.nn.Module) -> None:
    """As the exporter does for zelith. In torchvision's models each follows its convolution."""
    for parent in list(model.modules()):
        children = list(parent.named_children())
        for (name, conv), (next_name, norm) in pairwise(children):
            if isinstance(conv, torch.nn.Conv2d) and isinstance(norm, torch.nn.BatchNorm2d):
                setattr(parent, name, torch.nn.utils.fuse_conv_bn_eval(conv, norm))
                setattr(parent, next_name, torch.nn.Identity())


def captured(run: Callable[[], object]) -> Callable[[], object]:
    """The replay of `run` as a CUDA graph. cuDNN chooses its kernels in the runs before."""
    stream = torch.cuda.Stream()
    with torch.cuda.stream(stream):
        for _ in range(WARM_UP_RUNS):
            run()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        run()
    return graph.replay


class Peer:
    def prepare(self, name: str, folder: str, batch: int, device: str) -> dict[str, Any]:
        torch.manual_seed(0)
        images = torch.randn(batch, 3, 224, 224)
        model = random_model(name, images[:4])
        # The exporter cannot trace the fused form of attention that `eval` would choose.
        torch.backends.mha.set_fastpath_enabled(False)
        export_onnx(model, {"x": images[:2]}, "logits", Path(folder, "model.onnx"))
        torch.backends.mha.set_fastpath_enabled(True)
        fold_batch_norms(model)
        self.device, self.model, self.images = device, model.to(device), images.to(device)
        np.save(Path(folder, "images.npy"), images.numpy())
        np.save(Path(folder, "expected.npy"), self.model(self.images).cpu().numpy())
        return {}

    def time(self, half: bool, burst: int, samples: int) -> dict[str, float]:
        dtype, times = torch.float16 if half else torch.float32, {}
        for name, layout in LAYOUTS.items():
            model = copy.deepcopy(self.model).to(dtype=dtype, memory_format=layout)
            run = partial(model, self.images.to(dtype=dtype, memory_format=layout))
            times[name] = median_ms(captured(run) if self.device == "cuda" else run, self.device, burst, samples)
        return times


if __name__ == "__main__":
    serve(Peer())
