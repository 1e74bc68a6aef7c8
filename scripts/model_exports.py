"""Seeded PyTorch exports of the models in models/real that have no download."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, nn
from torchvision import models
from torchvision.transforms import v2
from transformers import AutoModel, AutoModelForObjectDetection


class BrightnessBranch(nn.Module):
    """Chooses between two networks by the data, so that the If cannot be folded."""

    def __init__(self) -> None:
        super().__init__()
        self.bright = nn.Conv2d(3, 8, 3, padding=1)
        self.dark = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.ReLU(), nn.Conv2d(8, 8, 3, padding=1))

    def forward(self, x: Tensor) -> Tensor:
        return torch.cond(x.mean() > 0.5, lambda image: self.bright(image), lambda image: self.dark(image), (x,))


class SqueezingRecognizer(nn.Module):
    """Squeezes an axis of unknown size, which TorchScript exports as an If whose branches differ in rank."""

    def __init__(self) -> None:
        super().__init__()
        self.collapse_height = nn.Conv2d(3, 16, (8, 3), padding=(0, 1))
        self.mix_columns = nn.Conv1d(16, 32, 3, padding=1)
        self.classify = nn.Linear(32, 10)

    def forward(self, x: Tensor) -> Tensor:
        columns = self.collapse_height(x).squeeze(2)
        return self.classify(self.mix_columns(columns).transpose(1, 2))


class RotaryAttention(nn.Module):
    """Causal attention with rotary position embedding by complex multiplication, as in Llama."""

    def __init__(self, width: int = 64, heads: int = 4, max_length: int = 256) -> None:
        super().__init__()
        self.heads = heads
        self.project_in = nn.Linear(width, 3 * width, bias=False)
        self.project_out = nn.Linear(width, width, bias=False)
        head_width = width // heads
        frequencies = 10000.0 ** (-torch.arange(0, head_width, 2) / head_width)
        angles = torch.outer(torch.arange(max_length), frequencies)
        self.register_buffer("rotations", torch.polar(torch.ones_like(angles), angles))

    def rotate(self, x: Tensor) -> Tensor:
        pairs = torch.view_as_complex(x.unflatten(-1, (-1, 2)))
        return torch.view_as_real(pairs * self.rotations[: x.shape[2]]).flatten(3)

    def forward(self, x: Tensor) -> Tensor:
        query, key, value = self.project_in(x).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        attended = nn.functional.scaled_dot_product_attention(
            self.rotate(query), self.rotate(key), value, is_causal=True
        )
        return self.project_out(attended.transpose(1, 2).flatten(2))


class SelectedOutputs(nn.Module):
    """Gives a Transformers vision model one input and plain tensors as outputs."""

    def __init__(self, model: nn.Module, *output_names: str) -> None:
        super().__init__()
        self.model = model
        self.output_names = output_names

    def forward(self, x: Tensor) -> tuple[Tensor, ...]:
        outputs = self.model(pixel_values=x)
        return tuple(outputs[name] for name in self.output_names)


def antialiased_resnet18() -> nn.Module:
    return nn.Sequential(
        v2.Resize((224, 224), v2.InterpolationMode.BILINEAR, antialias=True),
        v2.ToDtype(torch.float32, scale=True),
        v2.Normalize(mean=[0.485, 0.456, 0.406], std=[0.229, 0.224, 0.225]),
        models.resnet18(weights=None),
    )


def detr() -> nn.Module:
    model = AutoModelForObjectDetection.from_pretrained("facebook/detr-resnet-50")
    return SelectedOutputs(model, "logits", "pred_boxes")


def dinov2() -> nn.Module:
    return SelectedOutputs(AutoModel.from_pretrained("facebook/dinov2-small"), "last_hidden_state")


def faster_rcnn() -> nn.Module:
    return models.detection.fasterrcnn_mobilenet_v3_large_320_fpn(
        weights=None, weights_backbone=None, rpn_score_thresh=0.0, box_score_thresh=0.0
    )


def lraspp() -> nn.Module:
    return models.segmentation.lraspp_mobilenet_v3_large(weights=None, weights_backbone=None)


def ssdlite() -> nn.Module:
    return models.detection.ssdlite320_mobilenet_v3_large(weights=None, weights_backbone=None, num_classes=4)


@dataclass(frozen=True)
class Recipe:
    build: Callable[[], nn.Module]
    dynamic_axes: dict[int, str]
    dynamo: bool
    input_type: torch.dtype = torch.float32


IMAGE_SIZE = {2: "height", 3: "width"}
BATCH_AND_IMAGE_SIZE = {0: "batch", **IMAGE_SIZE}

RECIPES = {
    "aa_f32_resnet18_dyn": Recipe(antialiased_resnet18, BATCH_AND_IMAGE_SIZE, dynamo=True),
    "aa_u8_resnet18_dyn": Recipe(antialiased_resnet18, BATCH_AND_IMAGE_SIZE, dynamo=True, input_type=torch.uint8),
    "cond_dyn": Recipe(BrightnessBranch, BATCH_AND_IMAGE_SIZE, dynamo=True),
    "detr_dyn": Recipe(detr, BATCH_AND_IMAGE_SIZE, dynamo=True),
    "dinov2_dyn": Recipe(dinov2, BATCH_AND_IMAGE_SIZE, dynamo=True),
    "fasterrcnn_ts": Recipe(faster_rcnn, IMAGE_SIZE, dynamo=False),
    "lraspp_ts": Recipe(lraspp, BATCH_AND_IMAGE_SIZE, dynamo=False),
    "rope_dyn": Recipe(RotaryAttention, {0: "batch", 1: "length"}, dynamo=True),
    "squeeze_ts": Recipe(SqueezingRecognizer, BATCH_AND_IMAGE_SIZE, dynamo=False),
    "ssdlite_ts": Recipe(ssdlite, IMAGE_SIZE, dynamo=False),
}


def export(name: str, shape_range: dict[str, list[int]], target: Path) -> None:
    """Write the model as one file, with its input named x."""
    recipe = RECIPES[name]
    torch.manual_seed(0)
    model = recipe.build().eval()
    # The batch is the largest one because torch.export may fix an axis whose example size is 1.
    example_shape = [shape_range["max"][0], *shape_range["opt"][1:]]
    example = torch.rand(example_shape).to(recipe.input_type)
    if recipe.dynamo:
        options = {"dynamic_shapes": (recipe.dynamic_axes,), "external_data": False}
    else:
        options = {"dynamic_axes": {"x": recipe.dynamic_axes}}
    torch.onnx.export(model, (example,), target, input_names=["x"], dynamo=recipe.dynamo, **options)
