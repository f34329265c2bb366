"""The example plug-in, built outside the checkout against an installed dtrain."""

import json
import shutil
from pathlib import Path

import numpy as np

from programs import ROOT, Run, assert_same_weights, error_of, execute, launcher, train_flags, write_shards
from standin_device import train_on_device


def test_the_example_plugin_builds_trains_resumes_and_evaluates(images):
    prefix = Path("installed").absolute()
    execute("cmake", "--install", ROOT / "build/current", "--prefix", prefix)
    shutil.copytree(ROOT / "examples/plugin", "source")
    cache = (ROOT / "build/current/CMakeCache.txt").read_text().splitlines()
    compiler = [f"-D{line}" for line in cache if line.startswith("CMAKE_CXX_COMPILER:")]
    execute("cmake", "-G", "Ninja", "-S", "source", "-B", "built", f"-DCMAKE_PREFIX_PATH={prefix}", *compiler)
    execute("cmake", "--build", "built")
    library = Path("built/libexample.so")

    def installed(*arguments, ranks=1, status=0):
        return execute(*launcher(ranks), prefix / "bin/dtrain", *arguments, status=status)

    def train(keys, folder, ranks=1):
        return Run(folder, installed(*train_flags(keys, folder), ranks=ranks))

    keys = {"task": "classify", "model.name": "gated", "data.train": images, "data.valid": images}
    assert "model.name cannot be 'gated'" in error_of(installed(*train_flags(keys), status=2))
    keys |= {"plugin": library, "optim.lr": 0.01, "batch.size": 8, "schedule.length": "15epochs"}
    assert train(keys, "model", ranks=2).column("valid", "accuracy")[-1] > 0.8
    assert len(installed("predict", "model", images).stdout.split()) == 301

    random = np.random.default_rng(0)
    lines = write_shards("lines", random.normal(size=(200, 1)) * random.normal(size=16), np.zeros(200))
    Path("denoise.ini").write_text(f"task = denoise\nplugin = {library}\n[model]\noptions = 0.3\n")
    keys = {"config": "denoise.ini", "data.train": lines, "data.valid": lines, "optim.lr": 0.01}
    keys |= {"batch.size": 8, "batch.lanes": 3, "run.reproducible": "true", "schedule.length": "10epochs"}
    whole = train(keys, "whole")
    assert whole.column("valid", "gain_db")[-1] > 6
    assert train_on_device(keys, "device").column("valid", "gain_db")[-1] > 6
    train(keys | {"run.stop_after": "7steps"}, "broken", ranks=3)

    moved = library.rename("moved.so")
    assert "Give --plugin with the library's path" in error_of(installed("eval", "whole", status=2))
    installed("--run.dir", "broken", "--plugin", moved, ranks=2)
    assert_same_weights(Run("broken").weights(), whole.weights())
    score = json.loads(
        installed("eval", "whole", "--plugin", moved, "--json", "--run.threads", 1, ranks=2).stdout
    )
    assert score["gain_db"] == max(whole.column("valid", "gain_db"))
    assert "does not predict" in error_of(installed("predict", "broken", lines, status=2))

    Path("stale.so").write_bytes(moved.read_bytes().replace(b"-torch-2.", b"-torch-1."))
    assert "Build it again" in error_of(installed("--plugin", "stale.so", status=2))
    other = ROOT / "build/current/libfaulty-file-system.so"
    assert "has no DTRAIN_PLUGIN" in error_of(installed("--plugin", other, status=2))
