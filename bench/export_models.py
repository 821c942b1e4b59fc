"""Writes torchvision and timm networks, with seeded weights, as ONNX for tests and benchmarks."""

import argparse
import warnings
from pathlib import Path

import torch
import torchvision
from model_files import SIZE, file_name

DETECTORS = torchvision.models.list_models(torchvision.models.detection)
SEGMENTERS = torchvision.models.list_models(torchvision.models.segmentation)

# The standard deviation to give the outputs of a detector's last layers, by a part of their names.
# Scores then spread out enough that some pass the threshold, and boxes stay near their anchors.
HEAD_SPREADS = {
    "rpn.head.cls_logits": 2.0,
    "rpn.head.bbox_pred": 0.3,
    "cls_score": 2.5,
    "box_predictor.bbox_pred": 1.0,
    "mask_fcn_logits": 2.0,
    "classification_head": 1.5,
    "regression_head": 1.0,
}


class Detector(torch.nn.Module):  # type: ignore[misc]
    """From a batch of one image to its boxes, labels, scores and, if there are any, masks."""

    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: torch.Tensor) -> tuple[torch.Tensor, ...]:
        found = self.model([x[0]])[0]
        return tuple(found[key] for key in ("boxes", "labels", "scores", "masks") if key in found)


def create_from_timm(name: str, size: int) -> torch.nn.Module:
    import timm

    if not timm.is_model(name):
        raise SystemExit(f"error: neither torchvision nor timm has a network named {name}")
    # Only the networks that are built for one size take it.
    is_fixed = timm.get_pretrained_cfg_value(name, "fixed_input_size")
    return timm.create_model(name, **({"img_size": size} if is_fixed else {}))


def create(name: str, size: int) -> torch.nn.Module:
    if name not in torchvision.models.list_models():
        return create_from_timm(name.removeprefix("timm:"), size)
    if name.startswith("vit_"):
        return torchvision.models.get_model(name, weights=None, image_size=size)
    if name in SEGMENTERS:
        return torchvision.models.get_model(name, weights=None, weights_backbone=None)
    if name not in DETECTORS:
        return torchvision.models.get_model(name, weights=None)
    sizes = {} if name.startswith("ssd") else {"min_size": size, "max_size": size}
    return Detector(
        torchvision.models.get_model(name, weights=None, weights_backbone=None, **sizes)
    )


def spread_heads(model: torch.nn.Module, example: torch.Tensor) -> None:
    """Scales the layers that HEAD_SPREADS names, each when the example first reaches it."""

    def attach(layer: torch.nn.Module, spread: float) -> None:
        def rescale(_: torch.nn.Module, inputs: tuple[torch.Tensor], y: torch.Tensor) -> object:
            hook.remove()
            for parameter in layer.parameters():
                parameter.mul_(spread / y.std())
            return layer(*inputs)

        hook = layer.register_forward_hook(rescale)

    for name, layer in model.named_modules():
        for part, spread in HEAD_SPREADS.items():
            if part in name and isinstance(layer, torch.nn.Conv2d | torch.nn.Linear):
                attach(layer, spread)
    model(example)


def build(name: str, size: int) -> tuple[torch.nn.Module, torch.Tensor]:
    """Returns the network and an example input.

    A fresh network has zeroed layers and idle batch norms, which would hide faults, and signals
    that fade to nothing. So zeros are redrawn and the norms are given real statistics.
    """
    torch.manual_seed(0)
    model = create(name, size)
    with torch.no_grad():
        for parameter in model.parameters():
            if parameter.min() == parameter.max():
                parameter.add_(torch.randn_like(parameter) * 0.05)
        # A detector in training mode asks for targets, so there only the norms are switched.
        model.train(name not in DETECTORS)
        for module in model.modules():
            if isinstance(module, torch.nn.BatchNorm2d):
                module.train().momentum = 1.0
            # As in a trained network, a residual branch is weaker than its shortcut. Otherwise
            # each block magnifies rounding, until it changes which boxes survive.
            if name in DETECTORS and isinstance(module, torchvision.models.resnet.Bottleneck):
                module.bn3.weight.mul_(0.2)
        if name in DETECTORS:
            model.model(list(torch.randn(4, 3, size, size)))
        else:
            model(torch.randn(4, 3, size, size))
        example = torch.randn(1, 3, size, size)
        if name in DETECTORS:
            spread_heads(model.eval(), example)
    return model.eval(), example


def write_torchscript(name: str, size: int, path: Path) -> None:
    """The same network as `export` writes. Recent PyTorch has the tracer only under this name."""
    from torch.jit._trace import trace

    model, example = build(name, size)
    with torch.no_grad(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        trace(model, example, check_trace=False).save(path)


def export(name: str, folder: Path, size: int = SIZE, batch: int = 1) -> Path:
    """Writes the network into `folder` unless it is there already, and returns its path."""
    path = folder / file_name(name, size, batch)
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        model, example = build(name, size)
        partial = path.with_suffix(".partial")
        # torchvision's detectors have export paths only for the tracing exporter.
        options = {"dynamo": False, "opset_version": 17} if name in DETECTORS else {}
        torch.onnx.export(
            model,
            (example.repeat(batch, 1, 1, 1),),
            partial,
            input_names=["x"],
            external_data=False,
            verbose=False,
            **options,
        )
        partial.rename(path)
    return path


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument(
        "names", nargs="+", help="torchvision's or else timm's; timm:NAME for timm's"
    )
    parser.add_argument("--size", type=int, default=SIZE, help="the picture's side")
    parser.add_argument("--batch", type=int, default=1)
    arguments = parser.parse_args()
    for model_name in arguments.names:
        print(export(model_name, arguments.folder, arguments.size, arguments.batch))
