"""The checks that a run makes on its replicas, its launch and the storage of its data."""

import os
import resource
import shlex
import shutil
import signal
import socket
from pathlib import Path

import h5py
import numpy as np
import pytest

from jobs import ENDLESS, Job, as_prefix, file_system, in_namespace
from programs import (
    DTRAIN,
    MPIRUN,
    Run,
    assert_same_weights,
    dtrain,
    error_of,
    execute,
    ragged_pairs,
    random_images,
    shard,
    train,
    train_flags,
    write_shards,
)


def flip_a_bit_in_memory(process_id, pattern):
    """Flips one bit wherever a process's private memory holds `pattern`. Returns the number of places."""
    flipped = 0
    with open(f"/proc/{process_id}/mem", "r+b", buffering=0) as memory:
        for region in map(str.split, Path(f"/proc/{process_id}/maps").read_text().splitlines()):
            if region[1] != "rw-p" or region[5:] not in ([], ["[heap]"]):
                continue
            begin, end = (int(address, 16) for address in region[0].split("-"))
            contents, at = os.pread(memory.fileno(), end - begin, begin), -1
            while (at := contents.find(pattern, at + 1)) >= 0:
                flipped += os.pwrite(memory.fileno(), bytes([pattern[0] ^ 1]), begin + at)
    return flipped


@pytest.mark.parametrize(
    ("victim", "keys"),
    [(1, {"run.check_every": "10steps"}), (0, {"run.check_every": "1h", "checkpoint.every": "1h"})],
    ids=["periodic", "before a save"],
)
def test_a_replica_that_is_changed_in_memory_stops_the_run_and_is_named(recipes, victim, keys):
    # At a learning rate of 0 the weights keep their initial values, so they can be found in memory.
    keys = recipes["mlp"] | ENDLESS | keys | {"optim.lr": 0, "batch.lanes": 3}
    weights = train(keys | {"run.stop_after": "0steps"}).weights()
    with Job(keys, ranks=3) as job:
        job.wait_for_step(25)
        job.signal(victim, signal.SIGSTOP)
        try:
            assert (
                flip_a_bit_in_memory(job.process_id(victim), max(weights.values(), key=np.size).tobytes()) > 0
            )
        except PermissionError:
            pytest.skip("this user may not write in the memory of its processes")
        job.signal(victim, signal.SIGCONT)
        if "checkpoint.every" in keys:
            # Trigger the run's only save now. Had a save been in progress, the bit would have flipped in its
            # copy too.
            job.signal(victim, signal.SIGUSR1)
        assert f"the weights of rank {victim} on " in error_of(job.end(status=1))
    assert (job.run.status(), job.run.column("end", "cause")[-1]) == ("failed", "cluster")
    assert_same_weights(job.run.weights(), weights)


def test_a_largest_batch_that_does_not_fit_is_found_before_the_first_step(recipes):
    inputs, targets = ragged_pairs(5000)
    long = np.zeros(4000, int)
    data = write_shards("data", [*inputs, long], [*targets, long], sizes=[2500, 2501])
    keys = recipes["transformer"] | {
        "data.train": data,
        "model.width": 8,
        "model.ffn": 2**18,
        "batch.size": 2,
    }
    done = dtrain(
        *train_flags(keys),
        status=1,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (2 << 30,) * 2),
    )
    assert "largest batch, 1 sample of 4,001 tokens, failed in a dry run: out of memory" in error_of(done)
    assert "shapes [1, 4001], [1], [1, 4001], [1, 4001]. Lower batch.size from 2;" in error_of(done)
    assert not Path("run").exists()


@pytest.mark.parametrize(
    ("binding", "threads", "warned"), [("core", 1, True), ("core", 2, True), ("none", 1, False)]
)
def test_a_rank_that_is_bound_to_one_core_gets_a_warning(recipes, binding, threads, warned):
    if len(os.sched_getaffinity(0)) < 2:
        pytest.skip("it takes two cores")
    keys = recipes["mlp"] | {"run.threads": threads}
    done = execute("mpirun", "-n", 1, "--bind-to", binding, DTRAIN, *train_flags(keys))
    assert Run("run").column("warning", "kind") == ["one_core"] * warned
    assert ("--map-by slot:PE=N" in done.stderr) == warned


def test_a_read_only_dataset_on_a_file_system_without_locks_trains(recipes, images):
    Path("frozen").mkdir()
    mount = f"mount --bind {shlex.quote(str(images))} frozen; mount -o remount,bind,ro frozen"
    prefix = [*in_namespace(["--mount"], mount), *as_prefix(file_system(no_locks=1))]
    execute(*prefix, "touch", "frozen/probe", status=1)
    execute(*prefix, "flock", "frozen/part-000.h5", "true", status=71)
    execute(*prefix, DTRAIN, *train_flags(recipes["cnn"] | {"data.train": "frozen"}))
    assert_same_weights(Run("run").weights(), train(recipes["cnn"], "plain").weights())


def test_large_compressed_chunks_train_with_a_warning_whose_command_fixes_them(recipes):
    pixels, labels = random_images(2000)
    keys = recipes["cnn"] | {"schedule.length": "3steps"}
    data = write_shards("my data", pixels, labels, compression="gzip", chunks=True)
    assert train(keys | {"data.train": data}, "small chunks").events("warning") == []

    with h5py.File(data / "part-000.h5", "a") as file:
        del file["input"]
        file.create_dataset("input", data=pixels, chunks=pixels.shape, compression="gzip")
    [warning] = train(keys | {"data.train": data}).events("warning")
    assert warning["kind"] == "large_chunks"
    assert "a sample of 152 bytes" in warning["message"]
    assert "decompresses 296.0 kB, 1,947 times as much" in warning["message"]
    shard(*shlex.split(warning["message"].split("dtrain-shard ")[1]))
    assert train(keys | {"data.train": "NEW_DIR"}, "mended").events("warning") == []


def test_staged_shards_are_copied_once_are_what_is_read_and_are_removed(recipes, images):
    shutil.copytree(images, "data")
    keys = (
        recipes["cnn"] | ENDLESS | {"data.train": "data", "data.valid": shutil.copy("data/part-002.h5", ".")}
    )
    Path("disk").mkdir()
    with Job(keys | {"data.stage": "disk"}, "killed") as job:
        job.wait_for_step(1)
        job.signal(0, signal.SIGKILL)
        job.end(status=None)
    [left_over] = Path("disk").iterdir()

    prefixes = dict.fromkeys(range(3), as_prefix({"SLURM_TMPDIR": Path("disk").absolute()}))
    with Job(keys | {"data.stage": "auto"}, ranks=3, prefixes=prefixes) as job:
        job.wait_for_step(1)
        assert not left_over.exists()
        copies = sorted(path.name for path in Path("disk").rglob("*.h5"))
        assert copies == ["part-000.h5", "part-001.h5", "part-002.h5", "part-002.h5"]
        for original in Path("data").iterdir():
            original.write_bytes(b"")
        job.wait_for_step(job.run.column("step", "step")[-1] + 30)
        job.signal(0, signal.SIGUSR1)
        job.end()
    assert list(Path("disk").iterdir()) == []
    stop = {"run.stop_after": f"{job.run.column('end', 'step')[0]}steps"}
    assert_same_weights(job.run.weights(), train(recipes["cnn"] | ENDLESS | stop, "plain", ranks=3).weights())


@pytest.mark.quick
def test_staging_checks_the_space_first(recipes):
    Path("disk").mkdir()
    small = in_namespace(["--mount"], "mount -t tmpfs -o size=16k none disk")
    done = execute(*small, DTRAIN, *train_flags(recipes["cnn"] | {"data.stage": "disk"}), status=2)
    assert "kB in " in error_of(done)
    assert "which has 16.4 kB free" in error_of(done)
    assert not Path("run").exists()


@pytest.mark.quick
def test_ranks_of_different_builds_are_refused():
    other = Path(shutil.copy(DTRAIN, "other")).absolute()
    with other.open("ab") as file:
        file.write(b"\0")
    done = execute(*MPIRUN, "-n", 1, DTRAIN, ":", "-n", 1, other, status=2)
    assert f"on rank 1: {other} on {socket.gethostname()} is another build" in error_of(done)
    assert list(Path().iterdir()) == [Path("other")]
