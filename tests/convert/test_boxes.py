"""dtrain-shard coco, voc and yolo, compared with pycocotools, ElementTree and Pillow."""

import gzip
import io
import json
import tarfile
import unicodedata
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image
from pycocotools import mask as masks
from pycocotools.coco import COCO

from image_files import encoded, photo, write_file
from programs import error_of, read_field, shard
from shard_files import manifest, same_files

pytestmark = pytest.mark.quick

FIELDS = [
    "input",
    "target",
    "boxes",
    "area",
    "crowd",
    "difficult",
    "id",
    "size",
    "points",
    "polygons",
    "runs",
]
JPEG = encoded(photo(40, 30))


def read_samples(folder="data"):
    columns = [read_field(Path(folder), field) for field in ["name", *FIELDS]]
    return {
        bytes(name).decode(): dict(zip(FIELDS, rest, strict=True))
        for name, *rest in zip(*columns, strict=True)
    }


def classes(folder="data"):
    return manifest(folder)["fields"]["target"]["classes"]


def mask_of(sample, index):
    height, width = map(int, sample["size"])
    if (runs := sample["runs"][sample["runs"][:, 0] == index, 1]).size:
        return np.repeat(np.arange(len(runs)) % 2, runs).reshape(width, height).T
    outlines = np.split(sample["points"], np.cumsum(sample["polygons"][:, 1]))
    own = [outlines[i].ravel().tolist() for i in np.flatnonzero(sample["polygons"][:, 0] == index)]
    return masks.decode(masks.merge(masks.frPyObjects(own, height, width)))


def assert_matches_coco(coco, image_folder):
    found = read_samples()
    assert classes() == [coco.cats[number]["name"] for number in sorted(coco.cats)]
    assert len(found) == len(coco.imgs)
    for image in coco.imgs.values():
        sample, wanted = found[image["file_name"]], coco.imgToAnns[image["id"]]
        assert bytes(sample["input"]) == (image_folder / image["file_name"]).read_bytes()
        assert (sample["id"], *sample["size"]) == (image["id"], image["height"], image["width"])
        assert [classes()[label] for label in sample["target"]] == [
            coco.cats[one["category_id"]]["name"] for one in wanted
        ]
        for field, key in [("boxes", "bbox"), ("area", "area"), ("crowd", "iscrowd")]:
            assert sample[field].tolist() == [one[key] for one in wanted]
        for index, one in enumerate(wanted):
            np.testing.assert_array_equal(mask_of(sample, index), coco.annToMask(one))


def test_coco_has_the_boxes_polygons_and_crowds_of_pycocotools(shared_data):
    folder = shared_data / "formats/coco-crowd"
    output = shard("coco", folder / "instances.json", folder / "images", "--out", "data").stdout
    assert_matches_coco(COCO(folder / "instances.json"), folder / "images")
    assert "Kept 1 image with no objects" in output
    assert "all 5 samples" in shard("verify", "data").stdout
    fields = json.loads(shard("inspect", "data", "--json").stdout)["fields"]
    assert sum(one["samples"] for one in fields["target"]["classes"]) == 40
    assert fields["input"]["first"].startswith("JPEG of ")


def test_masks_that_pycocotools_compressed_are_decoded(shared_data):
    folder = shared_data / "formats/coco-crowd"
    coco = COCO(folder / "instances.json")
    for one in coco.anns.values():
        packed = masks.encode(np.asfortranarray(coco.annToMask(one)))
        one["segmentation"] = packed | {"counts": packed["counts"].decode()}
    Path("packed.json").write_text(json.dumps(coco.dataset))
    shard("coco", "packed.json", folder / "images", "--out", "data")
    assert_matches_coco(coco, folder / "images")


def test_coco_files_without_images_or_annotations_say_so(shared_data):
    truth, results = (next((shared_data / "formats/coco-eval").glob(name)) for name in ("*gts*", "*results*"))
    assert "image 1: there is no file COCO_val2014" in error_of(shard("coco", truth, "--out", "o", status=2))
    assert "as a detector's results and" in error_of(shard("coco", results, ".", "--out", "o", status=2))


def small_coco(**changes):
    write_file("my photos/café.JPG", JPEG)
    write_file("my photos/b.jpg", JPEG)
    return {
        "annotations": [{"image_id": 7, "category_id": 5, "bbox": [1, 2, 3.5, 4]} | changes],
        "images": [
            {"id": 7, "file_name": "café.JPG", "width": 40, "height": 30},
            {"id": 8, "file_name": "b.jpg"},
        ],
        "categories": [{"id": 10, "name": "dog"}, {"id": 5, "name": "cat"}],
    }


def coco(dataset, *arguments, out="data", status=0):
    Path("a.json").write_bytes(dataset if isinstance(dataset, bytes) else json.dumps(dataset).encode())
    done = shard("coco", "a.json", "my photos", *arguments, "--out", out, status=status)
    return error_of(done) if status else done.stdout


def test_classes_have_the_category_ids_of_like_and_keep_their_own_files_too():
    def ids_of(categories, *arguments, out):
        listed = [{"id": number, "name": name} for name, number in categories.items()]
        coco(small_coco(category_id=categories["cat"]) | {"categories": listed}, *arguments, out=out)
        return [manifest(out)["fields"][field].get("category_ids") for field in ("target", "id")]

    assert ids_of({"cat": 0, "dog": 1, "eel": 7}, out="train") == [[0, 1, 7], None]
    assert ids_of({"cat": 1, "dog": 2, "eel": 3}, "--like", "train", out="from-one") == [[0, 1, 7], [1, 2, 3]]
    assert ids_of({"cat": 1, "dog": 2}, out="plain") == [[1, 2], None]
    # This file has no dog, and has given the dog's id to the cat.
    assert ids_of({"eel": 0, "cat": 1}, "--like", "train", out="other") == [[0, 1, 7], [1, 9, 0]]


@pytest.mark.parametrize(
    "save",
    [
        lambda dataset: json.dumps(dataset, indent=1).replace("\n", "\r\n").encode("utf-8-sig"),
        lambda dataset: json.dumps(dataset, ensure_ascii=False, sort_keys=True).encode("utf-16"),
        lambda dataset: gzip.compress(
            json.dumps(dataset).replace(": 7,", ': "7",').replace(": 5,", ": 5.0,").encode()
        ),
    ],
)
def test_coco_reads_the_same_however_it_was_saved(save):
    coco(small_coco(), out="plain")
    coco(save(small_coco()))
    assert same_files("plain", "data")
    assert (classes(), read_samples()["café.JPG"]["boxes"].tolist()) == (["cat", "dog"], [[1, 2, 3.5, 4]])


@pytest.mark.parametrize("name", [unicodedata.normalize("NFD", "café.JPG"), "café.jpg", ".\\café.JPG"])
def test_a_path_is_found_as_another_system_spells_it(name):
    dataset = small_coco()
    dataset["images"][0]["file_name"] = name
    coco(dataset)
    assert read_samples()[name]["target"].tolist() == [0]


def test_a_split_names_the_annotations_and_the_images():
    write_file("set/annotations/instances_val2017.json", json.dumps(small_coco()).encode())
    Path("my photos").rename("set/val2017")
    shard("coco", "set", "--split", "val2017", "--out", "data")
    assert len(read_samples()) == 2


@pytest.mark.parametrize(
    ("changes", "expected_text"),
    [
        ({"bbox": [1, 2, -3, 4]}, "the box is -3 by 4"),
        ({"bbox": [1, 2, 3]}, '"bbox" is not four numbers'),
        ({"category_id": 6}, '"category_id" is not among the categories'),
        ({"segmentation": [[1, 2, 3]]}, "a polygon of 3 numbers"),
        ({"segmentation": {"counts": [5, 5], "size": [30, 40]}}, "do not add up"),
        ({"segmentation": {"counts": "~"}}, "polygons or run lengths"),
    ],
)
def test_a_bad_annotation_is_refused_or_with_skip_bad_drops_its_image(changes, expected_text):
    refusal = coco(small_coco(**changes), status=2)
    assert "a.json: annotation 1, of 'café.JPG'" in refusal
    assert expected_text in refusal
    assert expected_text in coco(small_coco(**changes), "--skip-bad")
    assert read_samples().keys() == {"b.jpg"}


def test_sizes_are_those_of_the_upright_image():
    dataset = small_coco()
    write_file("my photos/café.JPG", encoded(photo(40, 30), orientation=6))
    assert "without its EXIF rotation" in coco(dataset, status=2)
    dataset["images"][0] |= {"width": 30, "height": 40}
    coco(dataset)
    assert read_samples()["café.JPG"]["size"].tolist() == [40, 30]


def test_damaged_json_is_refused_with_its_line():
    small_coco()
    assert "a.json:3: this is not valid JSON" in coco(b'{\n"images": [\n{"id": 1,}]}', status=2)
    assert "64 levels" in coco(b'{"images": ' + b"[" * 100_000, status=2)


@pytest.mark.parametrize(("split", "count"), [("trainval", 292), ("test", 72)])
def test_bccd_has_the_boxes_of_its_xml(shared_data, split, count):
    with tarfile.open(shared_data / "bccd/bccd.tar") as archive:
        archive.extractall("unpacked", filter="data")
    output = shard("voc", "unpacked", "--split", split, "--out", "data").stdout
    found, flat = read_samples(), 0
    assert (len(found), classes()) == (count, ["Platelets", "RBC", "WBC"])
    for name, sample in found.items():
        objects = ElementTree.parse(f"unpacked/BCCD/Annotations/{name}.xml").findall("object")
        corners = np.array(
            [
                [float(one.findtext(f"bndbox/{c}")) for c in ("xmin", "ymin", "xmax", "ymax")]
                for one in objects
            ]
        )
        np.testing.assert_array_equal(
            sample["boxes"], np.hstack([corners[:, :2], corners[:, 2:] - corners[:, :2]])
        )
        assert [classes()[label] for label in sample["target"]] == [one.findtext("name") for one in objects]
        assert bytes(sample["input"]) == Path(f"unpacked/BCCD/JPEGImages/{name}.jpg").read_bytes()
        flat += (sample["area"] == 0).sum()
    assert (f"Kept {flat} box" in output) == (flat > 0)


XML = """<?xml version="1.0" encoding="UTF-16"?>
<annotation><filename>renamed.jpg</filename><size><width>0</width><height>0</height></size>
<object><name> R&amp;B </name><difficult>1</difficult>
<part><name>head</name><bndbox><xmin>9</xmin></bndbox></part>
<bndbox><xmin>1.5</xmin><ymin>2</ymin><xmax>50</xmax><ymax>6</ymax></bndbox></object></annotation>"""


def test_voc_is_read_as_labelling_tools_write_it():
    write_file("flat/a b.XML", XML.encode("utf-16"))
    write_file("flat/._a b.xml", b"\0")
    write_file("flat/a b.JPEG", JPEG)
    write_file("flat/unlabelled.jpg", JPEG)
    output = shard("voc", "flat", "--out", "data").stdout
    (sample,) = read_samples().values()
    assert (classes(), sample["boxes"].tolist(), sample["difficult"].tolist()) == (
        ["R&B"],
        [[1.5, 2, 48.5, 4]],
        [1],
    )
    assert "1 box reaching outside" in output
    assert "1 image with no XML" in output
    for text, expected_text in [
        (XML.replace("1.5", "1,5"), "a b.XML:3: the box's <xmin> is '1,5'"),
        (XML[:-20], "a b.XML:5: this is not valid"),
    ]:
        write_file("flat/a b.XML", text.encode())
        assert expected_text in error_of(shard("voc", "flat", "--out", "o", status=2))


@pytest.mark.parametrize(
    ("split", "folder", "boxes"), [("train", "train", 297), ("val", "valid", 121), ("test", "test", 49)]
)
def test_the_aquarium_has_the_boxes_of_its_labels(shared_data, split, folder, boxes):
    output = shard("yolo", shared_data / "aquarium/data.yaml", "--split", split, "--out", "data").stdout
    found = read_samples()
    assert sum(len(sample["target"]) for sample in found.values()) == boxes
    assert classes()[::6] == ["fish", "stingray"]
    for name, sample in found.items():
        lines = (shared_data / "aquarium" / folder / "labels" / name).with_suffix(".txt").read_text()
        wanted = np.array(lines.split(), float).reshape(-1, 5)
        size = Image.open(io.BytesIO(sample["input"])).size
        assert sample["target"].tolist() == wanted[:, 0].tolist()
        np.testing.assert_allclose(sample["boxes"][:, 2:] / size, wanted[:, 3:], atol=1e-12)
        np.testing.assert_allclose(
            (sample["boxes"][:, :2] + sample["boxes"][:, 2:] / 2) / size, wanted[:, 1:3], atol=1e-12
        )
    assert ("1 box of zero area" in output) == (split == "test")


def test_voc_does_not_match_an_annotation_to_another_annotations_image():
    write_file("flat/renamed.jpg", JPEG)
    for name in ("renamed", "lost"):
        write_file(f"flat/{name}.xml", XML.encode())
    assert "exactly one image called 'lost'" in error_of(shard("voc", "flat", "--out", "data", status=2))


def yolo(labels, *arguments, yaml="train: images\nnames: [cat, dog]", out="data", status=0):
    for name in "ab":
        write_file(f"set/images/{name}.jpg", JPEG)
    write_file("set/labels/a.txt", labels.encode())
    write_file("set/data.yaml", yaml.encode())
    done = shard("yolo", "set/data.yaml", *arguments, "--out", out, status=status)
    return error_of(done) if status else done.stdout


@pytest.mark.parametrize(
    "yaml",
    [
        "path: /home/someone/set\r\nTrain: [images]\r\nnames:\r\n  1: dog\r\n  0: cat",
        "\ufefftrain: ../images # as Roboflow has it\nnc: 2\nnames: ['cat', 'dog']",
        "train: [images, images]\nnames: [cat, dog]",
        "train: list.txt\nnames: [cat, dog]",
    ],
)
def test_yolo_takes_boxes_polygons_and_backgrounds(yaml):
    write_file("set/list.txt", b"./images/a.jpg\n\nset/images/b.jpg")
    output = yolo("1 0.5 0.5 0.5 1\r\n\r\n0.0\t0 0 1 0 0.5 0.5", yaml=yaml)
    first, second = read_samples().values()
    assert (first["target"].tolist(), first["boxes"].tolist()) == ([1, 0], [[10, 0, 20, 30], [0, 0, 40, 15]])
    assert (first["polygons"].tolist(), first["points"].tolist()) == ([[1, 3]], [[0, 0], [40, 0], [20, 15]])
    assert (len(second["target"]), classes()) == (0, ["cat", "dog"])
    assert "1 image with no label file" in output


@pytest.mark.parametrize(
    ("labels", "expected_text"),
    [
        ("0 0,5 0,5 1 1", "'0,5' is not a number"),
        ("0 20 15 10 10", "not in fractions"),
        ("2 .5 .5 1 1", "the names go from 0 to 1"),
        ("0 .5 .5 1 1 .9", "confidence"),
    ],
)
def test_a_label_of_another_form_is_not_misread(labels, expected_text):
    refusal = yolo(labels, status=2)
    assert "labels/a.txt:1: " in refusal
    assert expected_text in refusal


def test_a_wrong_yaml_is_explained():
    assert "it has train" in yolo("", "--split", "test", status=2)
    assert "a number twice" in yolo("", yaml="train: images\nnames:\n  0: a\n  0: b", status=2)
    assert "nc is 3" in yolo("", yaml="train: images\nnc: 3\nnames: [a]", status=2)
    assert "data.yaml:2" in yolo("", yaml="train: images\nnames: ]", status=2)


def test_like_numbers_the_classes_as_the_training_set_does():
    yolo("0 .5 .5 1 1", yaml="train: images\nnames: [bird, dog, cat]", out="train")
    coco(small_coco(), "--like", "train")
    assert (classes(), read_samples()["café.JPG"]["target"].tolist()) == (["bird", "dog", "cat"], [2])
