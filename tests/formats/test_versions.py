"""Each version of each file format has a kept file, and no kept file changes."""

import hashlib
import json
import re
import zipfile
from collections import defaultdict
from pathlib import Path

import h5py
import pytest

from programs import ROOT

pytestmark = pytest.mark.quick

KEPT = Path(__file__).parent
#: Each place in the sources that numbers a format, and the kinds of file that get the number.
FORMATS = {
    "include/dtrain/checkpoint/checkpoint.hpp: kCheckpointFormatVersion": ["checkpoint"],
    "include/dtrain/shards/audio_field.hpp: kAudioShardVersion": ["shard"],
    "include/dtrain/shards/manifest.hpp: kShardFormatVersion": ["shard", "dtrain-shards"],
    "src/pt2/package.cpp: kFormatVersion": ["pt2"],
    "src/pt2/package.cpp: kSchemaMajor": ["pt2 graph"],
    'src/run/weights/export_description.cpp: "format_version"': ["dtrain-export"],
    "tools/python/dtrain/exporting/archive.py: FORMAT_VERSION": ["pt2"],
    "tools/python/dtrain/shards/shard_file.py: FORMAT_VERSION": ["shard", "dtrain-shards"],
    "tools/python/dtrain/weights/checkpoint.py: FORMAT_VERSION": ["checkpoint"],
    "tools/python/dtrain/weights/description.py: EXPORT_VERSION": ["dtrain-export"],
    # A conversion's temporary files are never read by another version.
    "src/convert/pipeline/conversion.cpp: kPartFileVersion": [],
    # This is the number of a field in TensorBoard's records, and no version.
    "src/telemetry/tensorboard.cpp: kFileVersion": [],
}
NUMBERED = re.compile(
    r'(\bk\w*(?:Version|SchemaMajor)|\b\w+_VERSION|"format_version")(?: =|[,:]) (?:"[\w-]+", )?(\d+)'
)


def declared_versions(root):
    return {
        f"{path.relative_to(root)}: {name}": int(number)
        for folder in ("include", "src", "tools/python")
        for path in (root / folder).rglob("*")
        if path.suffix in (".cpp", ".hpp", ".py")
        for name, number in NUMBERED.findall(path.read_text())
    }


def kept_files():
    return sorted(path for path in KEPT.glob("*/**/*") if path.is_file() and "__pycache__" not in path.parts)


def versions_in(path):
    """Yields the kind and the version of a kept file, and of any numbered format within it."""
    if path.suffix == ".h5":
        with h5py.File(path) as file:
            if "format_version" in file.attrs:
                yield "checkpoint" if "model" in file else "shard", file.attrs["format_version"]
    elif path.suffix == ".json" and "format" in (record := json.loads(path.read_text())):
        yield record["format"], record["format_version"]
    elif path.suffix == ".pt2":
        with zipfile.ZipFile(path) as file:
            yield "pt2", json.loads(file.read("model/extra/dtrain.json"))["format_version"]
            yield "pt2 graph", json.loads(file.read("model/models/model.json"))["schema_version"]["major"]


def versions_with_no_file(declared):
    kept = defaultdict(set)
    for path in kept_files():
        for kind, version in versions_in(path):
            kept[kind].add(version)
    return [
        f"{kind} {version}"
        for place, version in declared.items()
        for kind in FORMATS[place]
        if version not in kept[kind]
    ]


def test_the_version_of_every_format_has_a_kept_file():
    declared = declared_versions(ROOT)
    assert declared.keys() == FORMATS.keys(), "List each format's version in FORMATS."
    assert versions_with_no_file(declared) == [], "Add a file with write_files.py, and a test that opens it."


@pytest.mark.parametrize("place", [place for place, kinds in FORMATS.items() if kinds])
def test_a_version_that_is_raised_without_a_file_is_found(tmp_path, place):
    name = place.partition(": ")[0]
    raised = NUMBERED.sub(lambda found: found[0].removesuffix(found[2]) + "99", (ROOT / name).read_text())
    (tmp_path / name).parent.mkdir(parents=True)
    (tmp_path / name).write_text(raised)
    assert {f"{kind} 99" for kind in FORMATS[place]} <= set(
        versions_with_no_file(declared_versions(tmp_path))
    )


def test_no_kept_file_has_changed():
    """Add a new file's line to SHA256SUMS with sha256sum, and never change a line."""
    listed = dict(line.split()[::-1] for line in (KEPT / "SHA256SUMS").read_text().splitlines())
    found = {
        str(path.relative_to(KEPT)): hashlib.sha256(path.read_bytes()).hexdigest() for path in kept_files()
    }
    assert found == listed
