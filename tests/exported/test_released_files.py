"""Users' models, and the checkpoints that hold them, still train as they did when they were written."""

import shutil

import numpy as np
import pytest

from programs import ROOT, Run, assert_same_weights, dtrain

#: The last layer's bias at the end of the TorchScript run, as release 0.1.0 trained it.
RELEASED_BIAS = [0.39320487, 0.10447425]


@pytest.mark.quick
@pytest.mark.parametrize(("run", "file"), [("scripted", "net.pt"), ("exported", "net.pt2")])
def test_a_kept_run_resumes_to_the_weights_that_its_file_trains_to(run, file):
    shutil.copytree(ROOT / "tests/formats/v2/own-models", ".", dirs_exist_ok=True)
    dtrain("--run.dir", run, "--data.train", "data.h5")
    assert Run(run).column("start", "step") == [20]
    dtrain(
        "--config", f"{run}/config.ini", "--run.dir", "new", "--data.train", "data.h5", "--model.file", file
    )
    assert_same_weights(Run(run).weights(), Run("new").weights(), tolerance=1e-4)
    if run == "scripted":
        np.testing.assert_allclose(Run(run).weights()["3.bias"], RELEASED_BIAS, atol=1e-4)
