"""The PyTorch networks behind the exported models of models/real."""

import timm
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


class FinalFlow(nn.Module):
    """RAFT with two updates, of which the last is the output."""

    def __init__(self) -> None:
        super().__init__()
        self.raft = models.optical_flow.raft_small(weights=None)

    def forward(self, a: Tensor, b: Tensor) -> Tensor:
        return self.raft(a, b, num_flow_updates=2)[-1]


@torch.no_grad()
def with_lively_weights(detector: nn.Module) -> nn.Module:
    """Draws each layer's weights again, scaled so that its output varies by 1 on a sample image.

    With the initial weights the signal dies out on its way, and every box gets the same score.
    """

    def scale(layer: nn.Module, _: tuple[Tensor, ...], output: Tensor) -> Tensor:
        hooks.pop(layer).remove()  # a head that serves several levels is scaled on the first
        layer.weight /= output.std()
        return output / output.std()

    hooks = {}
    for layer in detector.modules():
        if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d | nn.Linear):
            layer.weight.normal_()
            if layer.bias is not None:
                layer.bias.zero_()
            hooks[layer] = layer.register_forward_hook(scale)
    detector.eval()(torch.rand(1, 3, 320, 320))
    return detector


def resnet18() -> nn.Module:
    return timm.create_model("resnet18.a1_in1k", pretrained=True)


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
    return with_lively_weights(
        models.detection.fasterrcnn_mobilenet_v3_large_320_fpn(
            weights=None, weights_backbone=None, rpn_score_thresh=0.0, box_score_thresh=0.0
        )
    )


def mask_rcnn() -> nn.Module:
    return with_lively_weights(
        models.detection.maskrcnn_resnet50_fpn(
            weights=None, weights_backbone=None, min_size=320, box_detections_per_img=10
        )
    )


def lraspp() -> nn.Module:
    return models.segmentation.lraspp_mobilenet_v3_large(weights=None, weights_backbone=None)


def ssdlite() -> nn.Module:
    return with_lively_weights(
        models.detection.ssdlite320_mobilenet_v3_large(weights=None, weights_backbone=None, num_classes=4)
    )
