"""docs/vision.md, followed as a reader would."""

import re
from pathlib import Path

import pytest

from pages import apart, code_blocks, follow
from programs import ROOT, Run, dtrain


@pytest.mark.long
def test_the_page_leads_from_an_image_folder_to_onnx_with_a_built_in_model_and_an_exported_one():
    follow(apart(code_blocks("vision.md")), cluster=None)
    for run in ("shapes", "shufflenet"):
        assert max(Run(f"runs/{run}").column("valid", "accuracy")) > 0.9
        assert Path(f"{run}.onnx").exists()
    assert "disc" in Path("shapes.html").read_text()


def test_the_keys_that_the_page_names_exist():
    page = (ROOT / "docs/vision.md").read_text()
    named = set(re.findall(r"`((?:image|augment|loss|optim|schedule|run)\.\w+)", page))
    assert len(named) > 10
    assert named <= set(re.findall(r"(?m)^\| `([\w.]+)`", dtrain("keys").stdout))
