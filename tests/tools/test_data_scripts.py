"""The scripts that make the example dataset and the demo's run, on mocks of the programs."""

import os
import shutil
from pathlib import Path

from image_files import write_file
from programs import ROOT, execute


def test_fashion_mnist_makes_only_the_set_that_is_missing():
    for name in ("tools/fashion-mnist.sh", "tools/setup/common.sh"):
        Path(name).parent.mkdir(exist_ok=True)
        shutil.copy(ROOT / name, name)
    mocks = {"dtrain-shard": 'echo "$@"', "bin/apt-get": "exit 1", "bin/curl": 'touch "$6"'}
    for name, command in mocks.items():
        write_file(name, f"#!/bin/sh\n{command}\n".encode())
        Path(name).chmod(0o755)
    write_file("data/fashion/train/manifest.json", b"{}")
    env = {"PATH": f"{Path('bin').absolute()}:{os.environ['PATH']}", "DTRAIN_CACHE": "cache"}
    (call,) = execute("tools/fashion-mnist.sh", env=env).stdout.splitlines()
    assert "data/fashion/test --like" in call
    assert "--force" not in call
    assert execute("tools/fashion-mnist.sh", "mine", env=env).stdout.count("--force") == 2


def test_the_demo_refuses_a_run_folder_that_it_would_not_use():
    assert "makes its own run.dir" in execute(ROOT / "tools/demo.sh", "--run.dir", "mine", status=2).stderr
