"""TrivialAugment, RandAugment, random erasing and CutMix's patches, compared with torchvision's."""

from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision.transforms import InterpolationMode, v2

from image_files import assert_same_distribution, encoded, photo, regions, show_images, write_file

THEIRS = {"trivial": v2.TrivialAugmentWide(), "rand": v2.RandAugment()}
NAMES = list(THEIRS["trivial"]._AUGMENTATION_SPACE)
RESAMPLED = {"ShearX", "ShearY", "Rotate"}
# Without a fused multiply-add, PyTorch rounds a blend twice.
BLEND_TOLERANCE = int(torch.backends.cpu.get_cpu_capability() == "DEFAULT")


def their_choices(policy, width, height, magnitudes=range(31)):
    """Returns the probability of each (operation, amount) in one step of torchvision's policy."""
    chances = Counter()
    for name, (table, is_signed) in THEIRS[policy]._AUGMENTATION_SPACE.items():
        amounts = table(31, height, width)
        amounts = [0.0] if amounts is None else [float(amounts[i]) for i in magnitudes]
        amounts += [-amount for amount in amounts if is_signed]
        for amount in amounts:
            chances[name, amount] += 1 / len(NAMES) / len(amounts)
    return chances


def our_steps(width, height, keys):
    """Returns the (operation, amount) pairs that each random key from 0 draws."""
    lines = [line.split() for line in show_images("steps", width, height, keys=keys).splitlines()]
    return [
        [(NAMES[int(code)], float(amount)) for code, amount in zip(line[::2], line[1::2], strict=True)]
        for line in lines
    ]


def their_result(image, name, amount):
    apply = THEIRS["trivial"]._apply_image_or_video_transform
    return apply(image, name, amount, InterpolationMode.BILINEAR, {"others": None})


def assert_drawn_by_chance(draws, chances):
    counts = Counter(draws)
    assert set(counts) == set(chances)
    expected = np.array(list(chances.values())) * len(draws)
    chi_square = ((np.array([counts[each] for each in chances]) - expected) ** 2 / expected).sum()
    assert chi_square < len(chances) + 5 * (2 * len(chances)) ** 0.5


IMAGES = {
    "photo": photo(45, 37),
    "dim": Image.fromarray(np.asarray(photo(28, 28, 1)) // np.array([3, 255, 7], np.uint8) + 40),
    "tiny": photo(2, 5),
}


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("kind", IMAGES)
def test_every_operation_at_every_magnitude_and_sign_gives_torchvisions_pixels(kind, channels):
    image = IMAGES[kind]
    choices = [*their_choices("trivial", *image.size), *their_choices("rand", *image.size, [9, 30])]
    Path("list").write_text("".join(f"{NAMES.index(name)} {amount!r}\n" for name, amount in choices))
    printed = show_images("operate", write_file("image", encoded(image, "PNG")), "list", channels)
    results = np.frombuffer(printed, np.uint8).reshape(-1, image.height, image.width, channels)
    original = v2.functional.pil_to_tensor(image)[:channels].contiguous()
    resampling_errors = []
    for (name, amount), ours in zip(choices, results, strict=True):
        errors = np.abs(their_result(original, name, amount).permute(1, 2, 0).numpy().astype(int) - ours)
        assert errors.max() <= (1 if name in RESAMPLED else BLEND_TOLERANCE), (name, amount)
        if name in RESAMPLED:
            resampling_errors.append(errors.mean())
    assert np.mean(resampling_errors) < 0.01


def test_trivial_augment_draws_one_of_torchvisions_operations_and_amounts_as_often():
    draws = [step for (step,) in our_steps(176, 176, {"augment.policy": "trivial"})]
    chances = their_choices("trivial", 176, 176)
    assert_drawn_by_chance([name for name, _ in draws], dict.fromkeys(NAMES, 1 / len(NAMES)))
    assert_drawn_by_chance(draws, chances)


@pytest.mark.parametrize(("ops", "magnitude"), [(None, None), (3, 22)])
def test_rand_augment_draws_independent_operations_of_one_magnitude(ops, magnitude):
    keys = {"augment.rand_ops": ops, "augment.rand_magnitude": magnitude} if ops else {}
    images = our_steps(200, 120, keys | {"augment.policy": "rand"})
    assert {len(steps) for steps in images} == {ops or THEIRS["rand"].num_ops}
    chances = their_choices("rand", 200, 120, [magnitude or THEIRS["rand"].magnitude])
    pairs = {(a, b): chances[a] * chances[b] for a in chances for b in chances}
    assert_drawn_by_chance([tuple(steps[-2:]) for steps in images], pairs)


@pytest.mark.parametrize(("width", "height"), [(176, 176), (60, 7)])
def test_erased_patches_have_torchvisions_distribution(width, height):
    ours = regions("erased", width, height, keys={"augment.erase": 1})
    torch.manual_seed(0)
    erasing, blank = v2.RandomErasing(), [torch.empty(3, height, width)]
    draws = [erasing.make_params(blank) for _ in ours]
    theirs = [[draw[side] * (draw["v"] is not None) for side in "jiwh"] for draw in draws]
    assert_same_distribution(ours, np.array(theirs))


def test_the_share_of_erased_images_is_the_one_given():
    patches = regions("erased", 176, 176, keys={"augment.erase": 0.1})
    assert patches.any(1).mean() == pytest.approx(0.1, abs=0.02)


@pytest.mark.parametrize(("width", "height", "alpha"), [(176, 176, 1.0), (9, 20, 0.3)])
def test_cutmix_patches_have_torchvisions_distribution(width, height, alpha):
    ours = regions("cutmix", width, height, alpha)
    torch.manual_seed(0)
    cutmix, blank = v2.CutMix(alpha=alpha), [torch.empty(1, 3, height, width)]
    corners = np.array([cutmix.make_params(blank)["box"] for _ in ours])
    assert_same_distribution(ours, np.hstack([corners[:, :2], corners[:, 2:] - corners[:, :2]]))


def test_an_image_is_cropped_at_the_training_size_then_changed_then_normalised_then_erased():
    file = write_file("image", encoded(photo(70, 50)))
    crop = {"image.size": 40, "image.train_size": 24, "augment.area": 0.3, "augment.flip": "true"}
    keys = crop | {"augment.policy": "trivial", "augment.erase": 0.5}
    mean, std = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]

    def loaded(settings, side=24):
        values = np.frombuffer(show_images("load", file, keys=settings), np.float32)
        return torch.tensor(values).view(side, side, 3).permute(2, 0, 1)

    draws = zip(our_steps(24, 24, keys), regions("erased", 24, 24, keys=keys)[:20], strict=False)
    for key, ((step,), (left, top, width, height)) in enumerate(draws):
        cropped = loaded(crop | {"key": key, "image.mean": 0, "image.std": 1}).mul(255).round().byte()
        normalized = v2.functional.normalize(their_result(cropped, *step) / 255, mean, std)
        expected = v2.functional.erase(normalized, top, left, height, width, torch.zeros(()))
        ours = loaded(keys | {"key": key})
        assert ((ours - expected).abs() * torch.tensor(std).view(3, 1, 1) * 255).max() < 1.001
        assert (ours == 0).sum() == 3 * width * height
    assert torch.equal(loaded(keys, 40), loaded({"image.size": 40}, 40))
