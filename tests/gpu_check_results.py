"""Helpers for testing tools/gpu-check.sh, and what its results file must say on a machine with no GPU."""

import json
import os
from pathlib import Path

# This time budget is so long that no check reaches a deadline, even on a busy machine.
LONG_BUDGET = ["--budget", "4000"]
KINDS = {"device", "contract", "parity", "resume", "throughput", "recipe"}
ONE_OF_EACH_KIND = ["contract", "seq2seq-transformer/fp32", "resume/seq2seq", "eager", "recipe"]


def script(name, text):
    """Writes an executable bash script, and returns its path."""
    path = Path("scripts", name).absolute()
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/usr/bin/env bash\n{text}\n")
    path.chmod(0o755)
    return str(path)


def fake_nvidia_smi(*gpus):
    """Returns an environment in which nvidia-smi lists these GPUs, whatever this machine has."""
    lines = [f"echo 'GPU {number}: {name} (UUID: GPU-{number})'" for number, name in enumerate(gpus)]
    folder = Path(script("nvidia-smi", "\n".join(lines))).parent
    return {"PATH": f"{folder}:{os.environ['PATH']}"}


def read_results(path):
    results = json.loads(Path(path).read_text())
    return results, {check["name"]: check for check in results["checks"]}


def assert_passed_on_cpus_alone(path, nodes, left_out_by="--quick"):
    results, checks = read_results(path)
    assert (results["result"], results["mode"]) == ("passed", "cpu")
    assert results["launch"].items() >= {"nodes": nodes, "ranks": 2}.items()
    assert "MPI" in results["launch"]["transport"]
    assert "LibTorch" in results["versions"]["dtrain"]
    assert {name.split("/")[0] for name, check in checks.items() if check["status"] == "passed"} == KINDS
    for check in checks.values():
        reason = "it needs a GPU" if check["name"] == "parity/operations" else None
        assert check["status"] == "passed" or check["reason"] in (f"left out by {left_out_by}", reason), check
        assert check["on_gpu"]["status"] == "not run"
        assert "no GPU" in check["on_gpu"]["reason"]
    assert "target_met" not in checks["throughput/eager"]["figures"]
