"""PyTorch modules as ONNX files."""

from pathlib import Path

import torch


class OneOutput(torch.nn.Module):
    """Calls a model by keyword, and keeps one field of what it returns."""

    def __init__(self, model: torch.nn.Module, names: list[str], output: str) -> None:
        super().__init__()
        self.model, self.names, self.output = model, names, output

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        result = self.model(**dict(zip(self.names, inputs)))
        return result if isinstance(result, torch.Tensor) else result[self.output]


def export_onnx(
    model: torch.nn.Module, example: dict[str, torch.Tensor], output: str, path: Path, dynamo: bool = False
) -> None:
    """Exports with an open batch size, and an open length for inputs of two axes.

    By default it uses the tracing exporter, which is quick and made most of the ONNX files on Hugging Face.
    """
    axes = {name: {0: "batch", 1: "tokens"} if values.ndim == 2 else {0: "batch"} for name, values in example.items()}
    open_axes = {"dynamic_shapes": (tuple(axes.values()),)} if dynamo else {"dynamic_axes": axes}
    torch.onnx.export(
        OneOutput(model, list(example), output).eval(),
        tuple(example.values()),
        str(path),
        input_names=list(example),
        output_names=[output],
        opset_version=18 if dynamo else 17,
        dynamo=dynamo,
        verbose=False,
        **open_axes,
    )
