"""Export timm's ResNet-18, ResNet-50 and MobileNetV2 to ONNX, and a photograph to run them on.

python -m benchmarks.networks FOLDER [--exporter dynamo|torchscript] [--only NAME...]

The ResNets' weights are downloaded. With HF_HUB_OFFLINE=1 they are seeded, as the MobileNets' are.
"""

import argparse
import functools
import os
import sys
import types
from pathlib import Path

import numpy as np
import skimage
import torch
from numpy.typing import NDArray

# timm imports torchvision, which cannot register its detection operators beside a CPU-only
# PyTorch and then fails to import. No network here uses them.
sys.modules.setdefault("torchvision._meta_registrations", types.ModuleType("unused"))

import timm  # noqa: E402

TIMM_NAMES = {
    "resnet18": "resnet18.a1_in1k",
    "resnet50": "resnet50.a1_in1k",
    "mobilenetv2": "mobilenetv2_100",
    "mobilenetv3": "mobilenetv3_large_100",
}
USUAL = ("resnet18", "resnet50", "mobilenetv2")
PRETRAINED = () if os.environ.get("HF_HUB_OFFLINE") == "1" else ("resnet18", "resnet50")
EXPORTERS = ("dynamo", "torchscript")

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
def build(name: str) -> torch.nn.Module:
    """The network in inference mode. Those that are not `PRETRAINED` get seeded weights."""
    torch.manual_seed(0)
    network: torch.nn.Module = timm.create_model(TIMM_NAMES[name], pretrained=name in PRETRAINED)
    if name not in PRETRAINED:
        for module in network.modules():
            if isinstance(module, torch.nn.BatchNorm2d) and not module.weight.any():
                torch.nn.init.constant_(module.weight, 0.25)  # timm starts residual branches at 0.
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
    parser.add_argument("--only", nargs="+", choices=TIMM_NAMES, default=USUAL)
    arguments = parser.parse_args()
    for name in arguments.only:
        print(export(name, arguments.folder, arguments.exporter))
    np.save(arguments.folder / "photo.npy", photograph())
    print(arguments.folder / "photo.npy")


if __name__ == "__main__":
    main()
