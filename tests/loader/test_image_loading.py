"""How the loader decodes, crops and normalises an image for a model, compared with torchvision."""

import h5py
import numpy as np
import pytest
import torch
from PIL import Image
from torchvision import transforms

from image_files import (
    assert_same_distribution,
    decode_with_pillow,
    encoded,
    max_difference,
    photo,
    regions,
    show_images,
    write_file,
)
from programs import write_field

pytestmark = pytest.mark.quick

UNNORMALIZED = {"image.mean": 0, "image.std": 1}


def loaded(file, keys):
    size = keys.get("image.size", 224)
    return np.frombuffer(show_images("load", file, keys=keys), np.float32).reshape(size, size, 3)


@pytest.mark.parametrize("size", [(500, 375), (375, 500), (301, 256), (259, 256), (90, 60), (3, 40)])
def test_the_default_preprocessing_is_imagenets_usual_evaluation(size):
    contents = encoded(photo(*size))
    std = [0.229, 0.224, 0.225]
    steps = [transforms.Resize(256), transforms.CenterCrop(224), transforms.ToTensor()]
    steps.append(transforms.Normalize([0.485, 0.456, 0.406], std))
    expected = transforms.Compose(steps)(decode_with_pillow(contents)).permute(1, 2, 0).numpy()
    # A random key without augmentation, or augmentation without a random key, must change nothing.
    for keys in ({}, {"key": 1}, {"augment.area": 0.1, "augment.flip": "true"}):
        levels = (loaded(write_file("image", contents), keys) - expected) * std * 255
        assert np.abs(levels).max() < 1.001


def test_size_and_centre_apply_to_the_upright_image():
    contents = encoded(photo(120, 70), orientation=6)
    expected = transforms.CenterCrop(30)(transforms.Resize(43)(decode_with_pillow(contents)))
    ours = loaded(write_file("image", contents), {"image.size": 30, "image.centre": 0.7} | UNNORMALIZED)
    assert max_difference(ours * 255, expected) < 1.001


def test_an_augmented_image_is_a_resized_crop_mirrored_or_not():
    image = photo(9, 7)
    file = write_file("image", encoded(image, "PNG"))
    candidates = {}
    for left, top, right, bottom in np.ndindex(9, 7, 10, 8):
        if left < right and top < bottom:
            crop = np.asarray(image.crop((left, top, right, bottom)).resize((5, 5), Image.BILINEAR))
            candidates[left, top, right, bottom, False] = crop
            candidates[left, top, right, bottom, True] = crop[:, ::-1]
    names, crops = list(candidates), np.array(list(candidates.values()))
    found = []
    for key in range(30):
        keys = {"key": key, "image.size": 5, "augment.area": 0.2, "augment.flip": "true"} | UNNORMALIZED
        errors = np.abs(crops - loaded(file, keys) * 255).max(axis=(1, 2, 3))
        assert errors.min() < 1.001
        found.append(names[errors.argmin()])
    assert len(set(found)) > 20
    assert 5 < sum(mirrored for *_, mirrored in found) < 25


@pytest.mark.parametrize(
    ("width", "height", "area", "aspect"),
    [(500, 375, 0.08, 4 / 3), (100, 400, 0.2, 2), (600, 50, 0.5, 4 / 3), (50, 601, 0.5, 1.5)],
)
def test_random_crops_have_torchvisions_distribution(width, height, area, aspect):
    ours = regions("crops", width, height, keys={"augment.area": area, "augment.aspect": aspect})
    torch.manual_seed(0)
    blank = torch.empty(3, height, width)
    draws = [transforms.RandomResizedCrop.get_params(blank, (area, 1), (1 / aspect, aspect)) for _ in ours]
    assert_same_distribution(ours, np.array(draws)[:, [1, 0, 3, 2]])


def test_a_users_own_file_of_images_is_loaded_and_a_bad_one_in_it_named():
    good = [encoded(photo(50, 40)), encoded(photo(20, 30), "PNG")]
    for name, files in {"good.h5": good, "bad.h5": [*good, good[0][:800]]}.items():
        with h5py.File(name, "w") as file:
            write_field(file, "input", [np.frombuffer(each, np.uint8) for each in files], compression="gzip")
    assert show_images("sample", "good.h5") == b"".join(
        show_images("load", write_file("image", each)) for each in good
    )
    assert "bad.h5: sample 2: it is a JPEG that cannot be decoded" in show_images(
        "sample", "bad.h5", status=2
    )


@pytest.mark.parametrize(
    ("keys", "expected_text"),
    [
        ({"image.mean": "0.5,0.5"}, "image.mean has 2 numbers"),
        ({"image.mean": "124,116,104"}, "image.mean"),
        ({"image.std": 0}, "image.std"),
        ({"augment.crop": 4}, "Crop them with augment.area"),
    ],
)
def test_settings_that_cannot_work_are_refused(keys, expected_text):
    assert expected_text in show_images("load", "image", keys=keys, status=2)
