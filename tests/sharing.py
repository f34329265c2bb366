"""Lets many tests share one launch, whichever of xdist's workers they run on."""

import fcntl
import inspect
import pickle
import tempfile
from pathlib import Path

import pytest


def shared_fixture(make):
    """Turns `make(folder, fixture...)` into a fixture that is made once in a session.

    The first worker that needs it calls `make` with an empty folder, and the others wait for what it returns.
    Tests use the files at the same time, so one that changes any must copy them first.
    """
    name = make.__name__
    _, *needed = inspect.signature(make).parameters

    @pytest.fixture(scope="session", name=name)
    def fixture(request, tmp_path_factory, worker_id):
        own = tmp_path_factory.getbasetemp()
        common = own if worker_id == "master" else own.parent
        result = common / f"{make.__module__}.{name}.pickle"
        with result.with_suffix(".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not result.exists():
                folder = Path(tempfile.mkdtemp(prefix=f"{name}-", dir=common))
                result.write_bytes(pickle.dumps(make(folder, *map(request.getfixturevalue, needed))))
        return pickle.loads(result.read_bytes())

    return fixture
