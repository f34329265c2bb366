"""Reads a dataset in Pascal VOC's layout without dtrain."""

from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree


@dataclass
class Image:
    file: Path
    width: int
    height: int
    #: Each object's class, and its left, top, width and height.
    objects: list[tuple[str, list[float]]]


def read_split(folder: Path, split: str) -> list[Image]:
    images = []
    for name in (folder / f"ImageSets/Main/{split}.txt").read_text().split():
        root = ElementTree.parse(folder / f"Annotations/{name}.xml")
        objects = []
        for one in root.iter("object"):
            left, top, right, bottom = (
                float(one.findtext(f"bndbox/{edge}", "")) for edge in ("xmin", "ymin", "xmax", "ymax")
            )
            objects.append((one.findtext("name", ""), [left, top, right - left, bottom - top]))
        width, height = (int(root.findtext(f"size/{side}", "")) for side in ("width", "height"))
        images.append(Image((folder / f"JPEGImages/{name}.jpg").absolute(), width, height, objects))
    return images
