"""The paths of dtrain's programs, and the conversion of config keys to their flags."""

import os
from collections.abc import Mapping
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
Keys = Mapping[str, object]


def _program(variable: str, default: str) -> Path:
    return Path(os.environ.get(variable) or ROOT / default).absolute()


DTRAIN = _program("DTRAIN", "dtrain")
SHARD = ROOT / "dtrain-shard"
CONTRACT_TESTS = _program("DTRAIN_CONTRACT_TESTS", "build/current/contract-tests")
OPS_TESTS = CONTRACT_TESTS.with_name("ops-tests-standin" if "standin" in CONTRACT_TESTS.name else "ops-tests")


def python_environment() -> dict[str, str]:
    """Returns the variables with which another Python finds the packages under tools/, and `dtrain`."""
    folders = (str(ROOT / "tools"), str(ROOT / "tools/python"), os.environ.get("PYTHONPATH"))
    return {"PYTHONPATH": os.pathsep.join(filter(None, folders))}


def flags(keys: Keys) -> list[str]:
    return [word for key, value in keys.items() for word in (f"--{key}", str(value))]
