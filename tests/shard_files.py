"""Reads what dtrain-shard wrote."""

import json
from pathlib import Path

from programs import read_field


def manifest(folder):
    return json.loads((Path(folder) / "manifest.json").read_text())


def texts(folder):
    sides = []
    for field in ("input", "target"):
        vocabulary = manifest(folder)["fields"][field]["vocabulary"]
        glue = " " if vocabulary["kind"] == "word" else ""
        joined = (glue.join(vocabulary["tokens"][i] for i in ids) for ids in read_field(Path(folder), field))
        sides.append([text.replace("▁", " ").strip() for text in joined])
    return list(zip(*sides, strict=True))


def same_files(first, second):
    one, other = (
        {path.name: path.read_bytes() for path in Path(folder).iterdir()} for folder in (first, second)
    )
    return "manifest.json" in one and one == other
