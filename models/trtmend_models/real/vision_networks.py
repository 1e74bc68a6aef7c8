"""Published vision networks, set up for export."""

import timm
import torch
from torch import Tensor, nn
from torchvision import models
from torchvision.transforms import v2
from transformers import AutoModel, AutoModelForObjectDetection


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
