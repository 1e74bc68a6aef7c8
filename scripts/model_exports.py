"""Seeded PyTorch exports of the models in models/real that have no download."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, nn

import model_networks as networks

Axes = dict[int, str]


@dataclass(frozen=True)
class Input:
    """An example to trace with. No dynamic axis has size 1, since torch.export may fix such an axis."""

    example: Tensor
    dynamic_axes: Axes


@dataclass(frozen=True)
class Recipe:
    build: Callable[[], nn.Module]
    inputs: dict[str, Input]
    dynamo: bool
    opset: int | None = None


def images(batch: int, height: int, width: int, dtype: torch.dtype = torch.float32) -> Input:
    """The height and width are dynamic, and so is a batch above 1."""
    axes = {2: "height", 3: "width"}
    return Input(noise(batch, 3, height, width).to(dtype), {0: "batch", **axes} if batch > 1 else axes)


def noise(*shape: int) -> Tensor:
    return torch.rand(shape, generator=torch.Generator().manual_seed(0))


SEQUENCES = {0: "batch", 1: "length"}

RECIPES = {
    "aa_f32_resnet18_dyn": Recipe(networks.antialiased_resnet18, {"x": images(2, 480, 480)}, dynamo=True),
    "aa_u8_resnet18_dyn": Recipe(networks.antialiased_resnet18, {"x": images(2, 480, 480, torch.uint8)}, dynamo=True),
    "cond_dyn": Recipe(networks.BrightnessBranch, {"x": images(4, 32, 32)}, dynamo=True),
    "detr_dyn": Recipe(networks.detr, {"x": images(2, 320, 320)}, dynamo=True),
    "dinov2_dyn": Recipe(networks.dinov2, {"x": images(2, 224, 224)}, dynamo=True),
    "fasterrcnn_ts": Recipe(networks.faster_rcnn, {"x": images(1, 320, 320)}, dynamo=False),
    "half_raft": Recipe(networks.FinalFlow, {"a": images(1, 128, 160), "b": images(1, 128, 160)}, dynamo=False),
    "lraspp_ts": Recipe(networks.lraspp, {"x": images(2, 256, 256)}, dynamo=False),
    "maskrcnn_ts": Recipe(networks.mask_rcnn, {"x": images(1, 320, 320)}, dynamo=False),
    "resnet18": Recipe(networks.resnet18, {"x": Input(noise(2, 3, 64, 64), {0: "batch"})}, dynamo=False, opset=17),
    "rope_dyn": Recipe(networks.RotaryAttention, {"x": Input(noise(4, 16, 64), SEQUENCES)}, dynamo=True),
    "squeeze_ts": Recipe(networks.SqueezingRecognizer, {"x": images(4, 8, 64)}, dynamo=False),
    "ssdlite_ts": Recipe(networks.ssdlite, {"x": images(1, 320, 320)}, dynamo=False),
}


def export(name: str, target: Path) -> None:
    """Write the model as one file."""
    recipe = RECIPES[name]
    torch.manual_seed(0)
    model = recipe.build().eval()
    examples = tuple(entry.example for entry in recipe.inputs.values())
    axes = {key: entry.dynamic_axes for key, entry in recipe.inputs.items()}
    if recipe.dynamo:
        options = {"dynamic_shapes": tuple(axes.values()), "external_data": False}
    else:
        options = {"dynamic_axes": axes}
    torch.onnx.export(
        model, examples, target, input_names=list(axes), dynamo=recipe.dynamo, opset_version=recipe.opset, **options
    )
