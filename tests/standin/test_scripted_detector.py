"""A scripted detector with masks on the test device, which has none of torchvision's operators."""

import torch
from torch import Tensor, nn

from standin_device import train_on_device
from user_models import scripted


class WholeImage(nn.Module):
    def forward(self, features: Tensor) -> Tensor:
        return torch.tensor([0, 0, features.shape[2], features.shape[1]]).to(features)


class Thresholds(nn.Module):
    """Finds what is bright in each colour channel. It has the parts by which dtrain knows torchvision's."""

    def __init__(self):
        super().__init__()
        self.backbone, self.head, self.anchor_generator = nn.Conv2d(3, 3, 1), nn.Conv2d(3, 3, 1), WholeImage()
        for layer in (self.backbone, self.head):
            nn.init.dirac_(layer.weight)
            nn.init.zeros_(layer.bias)
        self.mask_weight = nn.Parameter(torch.ones(()))

    def forward(
        self, images: list[Tensor], targets: list[dict[str, Tensor]] | None = None
    ) -> tuple[dict[str, Tensor], list[dict[str, Tensor]]]:
        answers: list[dict[str, Tensor]] = []
        for image in images:
            features = self.backbone(image[None])[0]
            masks, box = self.head(features[None])[0], self.anchor_generator(features)
            assert features.element_size() == 2
            assert masks.element_size() + box.element_size() == 8
            found = {"boxes": box.expand(3, 4), "scores": masks.amax([1, 2]), "masks": masks[:, None]}
            found["labels"] = torch.arange(1, 4, device=image.device)
            answers.append(found)
        return {"loss": self.mask_weight * answers[0]["scores"].sum()}, answers


def test_in_mixed_precision_boxes_are_fp32_and_masks_reach_the_host(boxes):
    keys = {"task": "detect", "model.file": scripted(Thresholds()), "data.train": boxes, "data.valid": boxes}
    keys |= {"image.size": 64, "schedule.length": "1step", "optim.lr": 0, "run.precision": "mixed"}
    assert train_on_device(keys).column("valid", "mask_map") == [1]
