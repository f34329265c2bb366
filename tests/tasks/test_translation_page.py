"""Runs docs/translation.md as it stands, and checks the reader of Sockeye's vocabularies."""

import json
import re
from pathlib import Path

import pytest

from pages import code_blocks, follow
from programs import ROOT, Run, dtrain, error_of, read_field, shard
from shard_files import manifest

SPECIAL = {"<pad>": 0, "<unk>": 1, "<s>": 2, "</s>": 3}


def test_the_page_leads_from_sockeyes_files_to_a_model_in_pytorch():
    follow(code_blocks("translation.md"), cluster=None)
    assert max(Run("runs/translate").column("valid", "chrf")) > 90
    assert "@@" not in Path("dev.csv").read_text()
    named = re.findall(r"`((?:[a-z]+)\.[a-z_0-9]+)(?: = [^`]*)?`", (ROOT / "docs/translation.md").read_text())
    keys = re.findall(r"(?m)^\| `(\S+)`", dtrain("keys").stdout)
    assert set(named) - set(keys) == {"dev.csv", "dtrain.load_model"}


def convert(vocabulary, status=0):
    Path("a.txt").write_text("sch@@ ön Haus neu\n")
    Path("vocab.json").write_text(vocabulary)
    return shard("text", "a.txt", "a.txt", "--vocab", "vocab.json", "--out", "data", status=status)


def test_a_sockeye_vocabulary_gives_its_words_in_the_order_of_their_ids():
    convert(json.dumps({"Haus": 6, "<pad7>": 7, "o\u0308n": 5, "sch@@": 4} | SPECIAL))
    assert manifest("data")["fields"]["target"]["vocabulary"]["tokens"] == ["<unk>", "sch@@", "ön", "Haus"]
    assert read_field(Path("data"), "input")[0].tolist() == [1, 2, 3, 0]


@pytest.mark.parametrize(
    ("vocabulary", "reason"),
    [
        (json.dumps({"!": 0, "Ġthe": 1}), "its first ids are not those of <pad>"),
        (json.dumps(SPECIAL | {"a": 4, "b": 4}), "'b' has no id of its own"),
        (json.dumps(SPECIAL | {"a": "4"}), "'a' has no id of its own"),
        (json.dumps({"model": SPECIAL}), "it is nested"),
        (json.dumps(SPECIAL)[:-1], "it is not JSON"),
    ],
)
def test_any_other_json_is_refused_as_a_vocabulary(vocabulary, reason):
    assert f"vocab.json is not a vocabulary of Sockeye's: {reason}" in error_of(convert(vocabulary, status=2))
