"""Seeded PyTorch exports of the models in models/real that have no download."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, nn

from trtmend_models.real import small_networks as small
from trtmend_models.real import vision_networks as vision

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
    outputs: list[str] | None = None


def images(batch: int, height: int, width: int, dtype: torch.dtype = torch.float32) -> Input:
    """The height and width are dynamic, and so is a batch above 1."""
    axes = {2: "height", 3: "width"}
    return Input(noise(batch, 3, height, width).to(dtype), {0: "batch", **axes} if batch > 1 else axes)


def noise(*shape: int) -> Tensor:
    return torch.rand(shape, generator=torch.Generator().manual_seed(0))


def tokens(length: int, axis_name: str) -> Input:
    return Input(torch.ones(2, length, dtype=torch.int64), {0: "batch", 1: axis_name})


SEQUENCES = {0: "batch", 1: "length"}
CACHE = [f"{layer}.{kind}" for layer in range(2) for kind in ("key", "value")]

RECIPES = {
    "aa_f32_resnet18_dyn": Recipe(vision.antialiased_resnet18, {"x": images(2, 480, 480)}, dynamo=True),
    "aa_u8_resnet18_dyn": Recipe(vision.antialiased_resnet18, {"x": images(2, 480, 480, torch.uint8)}, dynamo=True),
    "cond_dyn": Recipe(small.BrightnessBranch, {"x": images(4, 32, 32)}, dynamo=True),
    "detr_dyn": Recipe(vision.detr, {"x": images(2, 320, 320)}, dynamo=True),
    "detr_ts": Recipe(vision.detr, {"x": images(2, 320, 320)}, dynamo=False),
    "dinov2_dyn": Recipe(vision.dinov2, {"x": images(2, 224, 224)}, dynamo=True),
    "fasterrcnn_ts": Recipe(vision.faster_rcnn, {"x": images(1, 320, 320)}, dynamo=False),
    "half_lstm_packed": Recipe(
        small.PackedTagger,
        {"tokens": tokens(7, "seq"), "lengths": Input(torch.tensor([3, 7]), {0: "batch"})},
        dynamo=False,
        opset=17,
        outputs=["tags"],
    ),
    "half_raft": Recipe(vision.FinalFlow, {"a": images(1, 128, 160), "b": images(1, 128, 160)}, dynamo=False),
    "half_seg_argmax": Recipe(small.Segmenter, {"x": images(2, 96, 96)}, dynamo=True, outputs=["mask"]),
    "half_t5": Recipe(
        small.TinyT5,
        {"input_ids": tokens(8, "seq"), "attention_mask": tokens(8, "seq"), "decoder_input_ids": tokens(4, "dec")},
        dynamo=False,
        opset=17,
        outputs=["logits"],
    ),
    "llama_kv_op23": Recipe(
        small.TinyLlama,
        {
            "input_ids": tokens(3, "seq"),
            "attention_mask": tokens(8, "total"),
            "position_ids": tokens(3, "seq"),
            **{f"past.{name}": Input(noise(2, 2, 5, 16), {0: "batch", 2: "past"}) for name in CACHE},
        },
        dynamo=True,
        opset=23,
        outputs=["logits", *(f"present.{name}" for name in CACHE)],
    ),
    "lraspp_ts": Recipe(vision.lraspp, {"x": images(2, 256, 256)}, dynamo=False),
    "maskrcnn_ts": Recipe(vision.mask_rcnn, {"x": images(1, 320, 320)}, dynamo=False),
    "moe_where": Recipe(small.MixtureOfExperts, {"x": Input(noise(2, 8, 32), SEQUENCES)}, dynamo=True, outputs=["y"]),
    "resnet18": Recipe(vision.resnet18, {"x": Input(noise(2, 3, 64, 64), {0: "batch"})}, dynamo=False, opset=17),
    "rope_dyn": Recipe(small.RotaryAttention, {"x": Input(noise(4, 16, 64), SEQUENCES)}, dynamo=True),
    "squeeze_ts": Recipe(small.SqueezingRecognizer, {"x": images(4, 8, 64)}, dynamo=False),
    "ssdlite_ts": Recipe(vision.ssdlite, {"x": images(1, 320, 320)}, dynamo=False),
    "yolo_nms": Recipe(
        small.PaddedDetector, {"x": Input(noise(1, 3, 64, 64), {})}, dynamo=False, opset=17, outputs=["dets"]
    ),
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
        model,
        examples,
        target,
        input_names=list(axes),
        output_names=recipe.outputs,
        dynamo=recipe.dynamo,
        opset_version=recipe.opset,
        **options,
    )
