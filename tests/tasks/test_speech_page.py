"""Runs the blocks of docs/speech.md, on Lhotse manifests of tunes and with a tiny model."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
import soundfile

from audio_files import tune, write_tunes
from pages import code_blocks
from programs import ROOT, Run, execute

SMALLER = {
    "--vocab-size 500": "--vocab-size 20",
    "width = 256": "width = 32",
    "layers = 12": "layers = 1",
    "joiner = 512": "joiner = 32",
    "seconds = 300": "seconds = 4",
    "30epochs": "2epochs",
    "mpirun": "mpirun --bind-to none",
}


def write_cuts(name, texts):
    lhotse = pytest.importorskip("lhotse")
    cuts = [lhotse.Recording.from_file(path).to_cut() for path in texts]
    for cut, text in zip(cuts, texts.values(), strict=True):
        cut.supervisions = (
            [lhotse.SupervisionSegment(cut.id, cut.id, 0, cut.duration, text=text)] if text else []
        )
    lhotse.CutSet.from_cuts(cuts).to_file(f"manifests/{name}.jsonl.gz")


def test_the_page_goes_from_lhotses_cuts_to_pytorch(capsys):
    Path("manifests").mkdir()
    for name, count in {"books_cuts_train": 30, "calls_cuts_train": 7, "calls_cuts_dev": 5}.items():
        write_cuts(name, write_tunes(Path(), name, count))
    soundfile.write("hum.wav", np.random.default_rng(0).normal(0, 0.1, 48000), 16000)
    write_cuts("musan_cuts", {"hum.wav": None})
    soundfile.write("new.wav", tune(["mi", "do"]), 16000)

    blocks = code_blocks("speech.md")
    for large, small in SMALLER.items():
        assert any(large in code for _, code in blocks)
        blocks = [(language, code.replace(large, small)) for language, code in blocks]
    for language, code in blocks:
        if language == "ini":
            Path("speech.ini").write_text(code + "[log]\nsamples = true\n")
        elif language == "sh":
            done = execute("bash", "-ec", code, env={"PATH": f"{ROOT}:{os.environ['PATH']}"})
        else:
            exec(code, {})

    used = [sample for record in Run("runs/speech").samples() for sample in record["samples"]]
    assert np.bincount(used).tolist() == [2] * 30 + [6] * 7
    assert len(Path("errors.jsonl").read_text().splitlines()) == 5
    answer = json.loads(done.stdout)
    assert len(answer["hypotheses"]) == 3
    assert [word["word"] for word in answer["words"]] == answer["text"].split()
    assert capsys.readouterr().out == f"{[answer['text']]}\n"
