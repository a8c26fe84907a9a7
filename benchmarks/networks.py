"""Export networks of many families to ONNX, and a photograph to run them on.

python -m benchmarks.networks FOLDER [--exporter dynamo|torchscript] [--only NAME...]

The ResNets' weights are downloaded. With HF_HUB_OFFLINE=1 they are seeded, as the others' are.
"""

import argparse
import functools
import os
import sys
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import skimage
import torch
from numpy.typing import NDArray
from torch import nn

# timm imports torchvision, which cannot register its detection operators beside a CPU-only
# PyTorch and then fails to import. No network here uses them.
sys.modules.setdefault("torchvision._meta_registrations", types.ModuleType("unused"))

import timm  # noqa: E402
from torchvision import models  # noqa: E402

USUAL = ("resnet18", "resnet50", "mobilenetv2")
PRETRAINED = () if os.environ.get("HF_HUB_OFFLINE") == "1" else ("resnet18", "resnet50")
EXPORTERS = ("dynamo", "torchscript")


def _timm(name: str, **options: Any) -> Callable[[], nn.Module]:
    return functools.partial(timm.create_model, name, **options)


def _vgg() -> nn.Module:
    """Its dense layers, which only measure memory, give way to a mean."""
    return nn.Sequential(models.vgg11_bn().features, nn.AdaptiveAvgPool2d(1), nn.Flatten())


def _espcn() -> nn.Module:
    layers = [nn.Conv2d(3, 64, 5, padding=2), nn.Tanh(), nn.Conv2d(64, 32, 3, padding=1), nn.Tanh()]
    return nn.Sequential(*layers, nn.Conv2d(32, 27, 3, padding=1), nn.PixelShuffle(3))


def _lraspp() -> nn.Module:
    network = models.segmentation.lraspp_mobilenet_v3_large(weights_backbone=None)
    network.register_forward_hook(lambda module, inputs, outputs: outputs["out"])
    return network


FAMILIES: dict[str, Callable[[], nn.Module]] = {
    "vgg11": _vgg,  # Plain.
    "resnet18": _timm("resnet18.a1_in1k", pretrained=bool(PRETRAINED)),
    "resnet50": _timm("resnet50.a1_in1k", pretrained=bool(PRETRAINED)),
    "resnet18-gn": _timm("resnet18", norm_layer="groupnorm", zero_init_last=False),
    "resnext26": _timm("resnext50_32x4d", layers=(2, 2, 2, 2)),  # Grouped.
    "regnety": _timm("regnety_008"),  # Grouped, with squeeze-and-excitation.
    "mobilenetv2": _timm("mobilenetv2_100"),
    "mobilenetv3": _timm("mobilenetv3_large_100"),
    "efficientnet": _timm("efficientnet_b0"),
    "shufflenetv2": models.shufflenet_v2_x1_0,
    "convnext": _timm("convnext_atto", ls_init_value=0.25),  # Large filters.
    "densenet121": _timm("densenet121"),
    "squeezenet": models.squeezenet1_1,
    "cspdarknet": _timm("cs3darknet_s"),  # The backbone of YOLO's detectors.
    "vit-tiny": _timm("vit_tiny_patch16_224"),
    "lraspp": _lraspp,  # Segmentation.
    "espcn": _espcn,  # Super-resolution.
}

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_DEVIATION = (0.229, 0.224, 0.225)


def photograph(name: str = "chelsea") -> NDArray[np.float32]:
    """One of scikit-image's, by default the cat, normalised for ImageNet: (1, 3, 224, 224)."""
    image = getattr(skimage.data, name)()
    height, width, _ = image.shape
    left = (width - height) // 2
    square = skimage.transform.resize(image[:, left : left + height], (224, 224))
    normalised = (square - IMAGENET_MEAN) / IMAGENET_DEVIATION
    return np.ascontiguousarray(normalised.transpose(2, 0, 1)[np.newaxis], dtype=np.float32)


@functools.cache
def build(name: str) -> nn.Module:
    """The network in inference mode. Those that are not `PRETRAINED` get seeded weights."""
    torch.manual_seed(0)
    network = FAMILIES[name]()
    if name not in PRETRAINED:
        for module in network.modules():
            if isinstance(module, nn.BatchNorm2d) and not module.weight.any():
                nn.init.constant_(module.weight, 0.25)  # timm starts residual branches at 0.
        # Without real statistics the activations fade to nothing, and any output would agree.
        sample = torch.cat([torch.from_numpy(photograph()), torch.randn(3, 3, 224, 224)])
        torch.optim.swa_utils.update_bn([sample], network)
    return network.eval()


def export(name: str, folder: Path, exporter: str = "dynamo") -> Path:
    """Write `folder/name.onnx` with a dynamic batch. The dynamo exporter adds a weights file."""
    path = folder / f"{name}.onnx"
    folder.mkdir(parents=True, exist_ok=True)
    dynamo = exporter == "dynamo"
    torch.onnx.export(
        build(name),
        (torch.zeros(2, 3, 224, 224),),
        path,
        input_names=["image"],
        output_names=["logits"],
        dynamo=dynamo,
        dynamic_shapes=({0: "batch"},) if dynamo else None,
        dynamic_axes=None if dynamo else {"image": {0: "batch"}, "logits": {0: "batch"}},
        opset_version=None if dynamo else 17,
        verbose=False,
    )
    return path


def exported(name: str, folder: Path) -> Path:
    """`export`'s file, which is written only if it is not there."""
    path = folder / f"{name}.onnx"
    return path if path.exists() else export(name, folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--exporter", choices=EXPORTERS, default="dynamo")
    parser.add_argument("--only", nargs="+", choices=FAMILIES, default=USUAL)
    arguments = parser.parse_args()
    for name in arguments.only:
        print(export(name, arguments.folder, arguments.exporter))
    np.save(arguments.folder / "photo.npy", photograph())
    print(arguments.folder / "photo.npy")


if __name__ == "__main__":
    main()
