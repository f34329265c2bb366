"""The sheet of `dtrain inspect --draw`, whose tiles are compared with the samples."""

import json
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from PIL import Image
from torch import Tensor, nn

from detection_data import rectangles
from image_files import encoded, write_file
from programs import dtrain, error_of, flags, shard, write_shards
from user_models import scripted

PAPER = (29, 33, 37)
GAP, LINE = 12, 22
BLUE, VERMILION, GREEN = (0, 114, 178), (213, 94, 0), (0, 158, 115)


def inspect(keys, *more, **options):
    return dtrain(
        "inspect", *flags({"task": "classify", "schedule.length": "9epochs"} | keys), *more, **options
    )


def tiles(keys, count, height, width):
    """Draws a sheet of equal images in two rows, and returns each image and the captions under it."""
    assert (
        json.loads(inspect(keys, "--draw", "sheet.png", "--samples", count, "--json").stdout)["drawn"]
        == count
    )
    sheet = np.asarray(Image.open("sheet.png")).astype(int)[GAP:, GAP:]
    cells = [cell for row in np.split(sheet, 2) for cell in np.split(row, count // 2, axis=1)]
    return [cell[LINE : LINE + height, :width] for cell in cells], [cell[LINE + height :] for cell in cells]


def lines_in(captions):
    return sum((captions[top : top + LINE] != PAPER).any() for top in range(0, len(captions), LINE))


@pytest.mark.parametrize("kind", ["bytes", "standardised floats, channels first"])
def test_arrays_from_all_over_the_dataset_are_shown_flipped_as_in_training(kind):
    pixels = np.random.default_rng(0).integers(0, 256, (12, 6, 8, 3), np.uint8)
    stored = pixels if kind == "bytes" else (pixels / 255).astype(np.float32).transpose(0, 3, 1, 2)
    keys = {"data.train": write_shards("data", stored, np.arange(12) // 6), "augment.flip": "true"}
    images, captions = tiles(keys, 6, 144, 192)
    both_ways = [*pixels.tolist(), *pixels[:, :, ::-1].tolist()]
    flipped, positions = np.divmod([both_ways.index(image[::24, ::24].tolist()) for image in images], 12)
    assert sorted(positions // 2) == list(range(6)) != list(positions // 2)
    assert 0 < sum(flipped) < 6
    for caption, position in zip(captions, positions, strict=True):
        assert np.array_equal(caption, captions[0]) == (position // 6 == positions[0] // 6)


def test_encoded_images_have_their_colours_back_and_cutmix_shows_two_labels():
    colours = [(250, 10, 40), (20, 200, 90), (0, 60, 255), (128, 128, 0)]
    for label, colour in enumerate(colours):
        write_file(f"photos/{label}/a.png", encoded(Image.new("RGB", (40, 40), colour), "PNG"))
    shard("images", "photos", "--out", "data")
    keys = {"data.train": "data", "image.size": 32, "batch.size": 4}
    plain, captions = tiles(keys, 4, 192, 192)
    own = [tuple(image[0, 0]) for image in plain]
    assert sorted(own) == sorted(colours)
    assert [lines_in(caption) for caption in captions] == [1] * 4

    # A user's model gets its images with the channels first.
    keys["model.file"] = scripted(nn.Sequential(nn.Flatten(), nn.Linear(3 * 32 * 32, 4)))
    mixed, captions = tiles(keys | {"augment.cutmix": 1}, 4, 192, 192)
    for i, image in enumerate(mixed):
        assert set(map(tuple, image.reshape(-1, 3))) == {own[i], own[i ^ 1]}
        # The second label is the first of the other image in its pair, so both lines begin alike.
        assert np.array_equal(captions[i][LINE : 2 * LINE, :12], captions[i ^ 1][:LINE, :12])


def test_dense_labels_tint_their_own_pixels_and_ignored_ones_are_hatched():
    labels = np.random.default_rng(0).choice([0, 1, -100], (4, 6, 8))
    grey = np.select([labels == 0, labels == 1], [0.2, 0.8], 0.4).astype(np.float32)
    torch.manual_seed(0)
    keys = {
        "data.train": write_shards("data", grey[:, None], labels),
        "model.file": scripted(nn.Conv2d(1, 2, 1)),
    }
    images, captions = tiles(keys | {"augment.flip": "true"}, 4, 144, 192)
    colours = {
        0: 0.55 * 51 + 0.45 * np.array(BLUE),
        1: 0.55 * 204 + 0.45 * np.array(VERMILION),
        -100: [102] * 3,
    }
    expected = np.array([colours[label] for label in labels.ravel()]).reshape(4, 6, 8, 3)
    both_ways = np.concatenate([expected, expected[:, :, ::-1]])
    for image in images:
        assert np.abs(image[12::24, 14::24] - both_ways).max((1, 2, 3)).min() <= 1
        assert ((image == image[..., :1]).all(2) & (image[..., 0] > 200)).any()
    assert [lines_in(caption) for caption in captions] == [3] * 4


class OwnLoss(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(()))

    def forward(self, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        return {"loss": self.weight * batch["photo"].sum(), "count": torch.tensor(1)}


def test_task_script_shows_the_image_and_not_its_mask_with_its_small_fields_under_it():
    pixels = np.random.default_rng(0).integers(0, 256, (4, 6, 8, 3), np.uint8)
    with h5py.File("data.h5", "w") as file:
        file.update(angles=np.ones((4, 2), np.float32), digit=[3, 3, 7, 7], long=np.ones((4, 5), np.float32))
        file.update(mask=pixels[..., 0] % 2, photo=pixels)
    keys = {"task": "script", "model.file": scripted(OwnLoss()), "data.train": "data.h5"}
    images, captions = tiles(keys, 4, 144, 192)
    positions = [pixels.tolist().index(image[::24, ::24].tolist()) for image in images]
    for caption, position in zip(captions, positions, strict=True):
        assert lines_in(caption) == 2
        assert np.array_equal(caption, captions[0]) == (position // 2 == positions[0] // 2)


def test_boxes_are_drawn_around_their_objects_in_their_classes_colours(recipes):
    data = rectangles("set", 8, sizes=((64, 64),), max_objects=1, seed=2)
    keys = recipes["yolo"] | {"data.train": data, "augment.mosaic": 0, "augment.hue": 0}
    found = 0
    for image in tiles(keys, 6, 384, 384)[0]:
        for channel, colour in enumerate((BLUE, VERMILION, GREEN)):
            bright = (image[..., channel] > 250) & (np.delete(image, channel, 2) < 45).all(2)
            assert bright.any() == (image == colour).all(2).any()
            if bright.any():
                found += 1
                rows, columns = np.nonzero(bright)
                edges = np.flatnonzero((image[rows.max() - 1] == colour).all(1))
                assert np.abs(edges[[0, -1]] - [columns.min(), columns.max()]).max() <= 10
    assert found > 1


def test_a_sheet_needs_images_and_replaces_no_other_file(recipes):
    vectors = error_of(inspect(recipes["mlp"], "--draw", "sheet.png", status=2))
    assert vectors.startswith("--draw needs images, but the input of task regress is float32 [5].")
    Image.new("RGB", (4, 4)).save("mine.png")
    assert "not a sheet that dtrain drew" in error_of(inspect(recipes["cnn"], "--draw", "mine.png", status=2))
    assert "does not end in .png" in error_of(inspect(recipes["cnn"], "--draw", "drawn", status=2))
    assert [path.name for path in Path().iterdir()] == ["mine.png"]
