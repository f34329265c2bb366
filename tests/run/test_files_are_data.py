"""A checkpoint or another user's run loads no library, takes no undue memory, and prints only text."""

import json
import os
import re
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest

from programs import DTRAIN, ROOT, dtrain, error_of, execute, shard, train
from sharing import shared_fixture

# This library is no plug-in, so dtrain refuses it once it has loaded it.
LIBRARY = ROOT / "build/current/libfaulty-file-system.so"
LOADED = "has no DTRAIN_PLUGIN"


@shared_fixture
def stopped(folder, recipes, vectors):
    return train(recipes["mlp"] | {"data.valid": vectors, "run.stop_after": "2steps"}, folder).folder


def edit(checkpoint, name, change):
    with h5py.File(checkpoint, "r+") as file:
        text = change(bytes(file[name][()]).rstrip(b"\0").decode())
        del file[name], file["checksums"]
        file[name] = np.bytes_(text.encode())


def name_library(text):
    return re.sub(r"(?m)^plugin =.*$", f"plugin = {LIBRARY}", text)


@pytest.mark.quick
def test_the_config_in_a_checkpoint_loads_no_library(stopped, vectors):
    Path("copy/checkpoints").mkdir(parents=True)
    given = shutil.copy(stopped / "checkpoints/latest.h5", "copy/checkpoints")
    edit(given, "config", name_library)
    once = ["--run.stop_after", "1step"]
    dtrain("eval", given)
    dtrain("--run.from", given, "--run.dir", "branch", *once)
    dtrain("--model.init", given, "--data.train", vectors, "--schedule.length", "1step", "--run.dir", "tuned")
    dtrain("--run.dir", "copy", *once)
    assert not any(LIBRARY.name in Path(run, "config.ini").read_text() for run in ("branch", "tuned", "copy"))


def test_a_runs_config_loads_a_library_only_for_its_owner(stopped):
    if os.geteuid() != 0:
        pytest.skip("only root can give a file to another user")
    config = Path(shutil.copytree(stopped, "run"), "config.ini")
    config.write_text(name_library(config.read_text()))
    commands = [["eval", "run"], ["--config", config, "--run.dir", "again"], ["--run.dir", "run"]]
    for command in commands:
        assert LOADED in error_of(dtrain(*command, status=2))
    os.chown(config, 12345, 12345)
    for command in commands:
        dtrain(*command)


DEEP = "[" * 500_000 + "]" * 500_000


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("progress", '"step":', f'"deep":{DEEP},"step":', "nested more than 16 deep"),
        ("data", '"shape":[5]', '"shape":[1000000,1000000]', "impossible sizes"),
        ("config", "width = 16", "width = 65536", "a larger model than it holds"),
    ],
    ids=["nesting", "a field's size", "the model's size"],
)
def test_a_checkpoint_past_the_limits_is_refused_under_a_cap_on_memory_and_time(
    stopped, name, old, new, message
):
    edit(
        shutil.copy(stopped / "checkpoints/latest.h5", "given.h5"),
        name,
        lambda text: text.replace(old, new, 1),
    )
    capped = ["prlimit", "--as=16000000000", "--cpu=20", DTRAIN]
    assert message in error_of(execute(*capped, "eval", "given.h5", status=2))


def test_a_deep_line_in_the_log_is_passed_over(stopped):
    shutil.copytree(stopped, "run")
    with open("run/metrics.jsonl", "a") as log:
        log.write(f'{{"event":"step","x":{DEEP},"step":1}}\n')
    assert "finished" in dtrain("--run.dir", "run").stdout


def test_a_class_name_reaches_the_terminal_and_a_spreadsheet_as_text():
    name = '=1+1\x1b[2J\x9b"\n.'
    Path("data.jsonl").write_text(
        "".join(json.dumps({"x": i % 2, "y": [name, "z"][i % 2]}) + "\n" for i in range(64))
    )
    shard("table", "data.jsonl", "--target", "y", "--out", "data")
    train({"task": "classify", "data.train": "data", "optim.lr": 0.05, "schedule.length": "10epochs"})
    assert dtrain("predict", "run", "0", "1").stdout == '=1+1\\x1b[2J\\xc2\\x9b" .\nz\n'
    dtrain("predict", "run", "--data", "data", "--out", "answers.csv")
    assert ',"\'=1+1\x1b[2J\x9b"" .",' in Path("answers.csv").read_text()
