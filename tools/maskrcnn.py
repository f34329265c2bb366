"""Writes torchvision's Mask R-CNN as a model for task detect, with a link to the operators that it needs."""

import argparse
import json
from pathlib import Path

import torch
import torchvision
from safetensors.torch import load_file
from torch import Tensor, nn
from torchvision.models.detection import MaskRCNN
from torchvision.models.detection.backbone_utils import resnet_fpn_backbone
from torchvision.models.detection.transform import GeneralizedRCNNTransform
from torchvision.ops import FrozenBatchNorm2d


class NoResize(GeneralizedRCNNTransform):  # type: ignore[misc]
    """Skips torchvision's resizing, because dtrain's loader has already resized each image."""

    def resize(
        self, image: Tensor, target: dict[str, Tensor] | None = None
    ) -> tuple[Tensor, dict[str, Tensor] | None]:
        return image, target


def backbone(name: str, weights: Path | None) -> nn.Module:
    """Builds a ResNet FPN backbone.

    Given pretrained weights, it freezes BatchNorm and the first stage, as is usual.
    """
    network: nn.Module = resnet_fpn_backbone(
        backbone_name=name,
        weights=None,
        norm_layer=FrozenBatchNorm2d if weights else nn.BatchNorm2d,
        trainable_layers=3 if weights else 5,
    )
    if weights:
        pretrained = {key: values for key, values in load_file(weights).items() if not key.startswith("fc.")}
        network.get_submodule("body").load_state_dict(pretrained)
    return network


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default="downloads/maskrcnn", help="a folder for the two files")
    parser.add_argument(
        "--classes",
        type=int,
        default=80,
        help="classes in the shards, without the background; 90 to take torchvision's COCO weights",
    )
    parser.add_argument(
        "--backbone", default="resnet50", choices=["resnet18", "resnet34", "resnet50", "resnet101"]
    )
    parser.add_argument("--weights", type=Path, help="the backbone's ImageNet weights, as safetensors")
    parser.add_argument(
        "--options", type=json.loads, default={}, help="arguments of MaskRCNN, as a JSON object"
    )
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    file, operators = args.out / "model.pt", args.out / "torchvision.so"
    if operators.exists() and not operators.is_symlink():
        raise SystemExit(f"{operators} exists. Remove it, or give another --out.")
    if file.exists():
        raise SystemExit(f"{file} exists. Remove it, or give another --out.")
    torch.manual_seed(args.seed)
    model = MaskRCNN(backbone(args.backbone, args.weights), args.classes + 1, **args.options)
    usual = model.transform
    model.transform = NoResize(usual.min_size, usual.max_size, usual.image_mean, usual.image_std)
    args.out.mkdir(parents=True, exist_ok=True)
    torch.jit.script(model).save(file)
    operators.unlink(missing_ok=True)
    operators.symlink_to(Path(torchvision.__file__).with_name("_C.so"))
    print(f"Train it with --task detect --model.file {file} --model.ops {operators}")


if __name__ == "__main__":
    main()
