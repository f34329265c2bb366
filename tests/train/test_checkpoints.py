"""Which checkpoints are saved and kept, and what happens when the disk fails or a checkpoint is damaged."""

import json
import shutil
import signal
import zlib
from pathlib import Path

import h5py
import pytest

from jobs import ENDLESS, Job, as_prefix, file_system, in_namespace
from programs import (
    DTRAIN,
    Run,
    assert_same_weights,
    dtrain,
    error_of,
    execute,
    random_images,
    refusal,
    train,
    train_flags,
    write_shards,
)
from sharing import shared_fixture


def steps_by_name(run):
    steps = {}
    for path in (run.folder / "checkpoints").iterdir():
        with h5py.File(path) as file:
            steps[path.name] = file.attrs["step"]
    return steps


def flip(path, offset):
    with open(path, "r+b") as file:
        file.seek(offset)
        byte = file.read(1)[0]
        file.seek(offset)
        file.write(bytes([byte ^ 4]))


def flip_within(name):
    def damage(path):
        with h5py.File(path) as file:
            offset = file[name].id.get_offset()
        flip(path, offset + 17)

    return damage


DAMAGE = {
    "cut short": lambda path: path.write_bytes(path.read_bytes()[:-200]),
    "empty": lambda path: path.write_bytes(b""),
    "in its header": lambda path: flip(path, 70),
    "in the middle": lambda path: flip(path, path.stat().st_size // 2),
    "in the config": flip_within("config"),
    "in the checksums": flip_within("checksums"),
}


@shared_fixture
def whole_and_half(folder, recipes, images):
    """Trains a run of 16 steps, and the same run stopped at step 8."""
    keys = recipes["cnn"] | {"checkpoint.every": "4steps", "data.valid": images, "valid.every": "4steps"}
    keys |= {"schedule.length": "16steps", "valid.metric": "loss"}
    whole = train(keys, folder / "whole", ranks=2)
    return whole, train(keys | {"run.stop_after": "8steps"}, folder / "half", ranks=2)


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_checkpoint_is_skipped_for_the_one_before(whole_and_half, damage):
    whole, half = whole_and_half
    # Copy with cp, which keeps the links between the names of one checkpoint.
    execute("cp", "--archive", half.folder, "run")
    run = Run("run")
    DAMAGE[damage](Path("run/checkpoints/step-00000008.h5"))

    warning = dtrain("--run.dir", "run", "--run.stop_after", "0steps", ranks=2).stderr
    assert "step-00000008.h5 is damaged" in warning
    assert "from step 4." in dtrain("eval", "run").stderr
    assert Path("run/checkpoints/step-00000008.h5.damaged").exists()
    dtrain("--run.dir", "run", ranks=2)
    assert run.column("warning", "kind") == ["damaged_checkpoint"]
    assert run.column("start", "step") == [0, 4, 4]
    assert run.column("step", "loss") == whole.column("step", "loss")
    assert_same_weights(run.weights(), whole.weights())


@pytest.mark.quick
def test_a_run_whose_checkpoints_are_all_damaged_is_left_as_it_is(recipes):
    run = train(recipes["mlp"] | {"run.stop_after": "2steps"})
    with h5py.File(run.latest) as file:
        name = f"model/{next(iter(file['model']))}"
    flip_within(name)(run.latest)
    before = {path: path.read_bytes() for path in run.folder.rglob("*") if path.is_file()}
    assert "No intact checkpoint is left" in refusal(recipes["mlp"])
    assert f"'{name}' does not match its checksum" in error_of(
        dtrain("predict", "run", "1 2 3 4 5", status=2)
    )
    assert {path: path.read_bytes() for path in run.folder.rglob("*") if path.is_file()} == before


def test_checksums_are_zlibs_and_an_edited_checkpoint_loads_without_them(recipes):
    run = train(recipes["cnn"] | {"run.stop_after": "2steps"})
    with h5py.File(run.latest, "a") as file:
        checksums = json.loads(file["checksums"][()])
        for name, values in file["model"].items():
            assert checksums[f"model/{name}"] == zlib.crc32(values[()].tobytes())
            values[...] = 1
        del file["checksums"]
    dtrain("--run.dir", "run", "--run.stop_after", "0steps")
    assert all((values == 1).all() for values in run.weights().values())


@pytest.mark.quick
def test_the_last_few_the_best_few_and_each_epochs_are_kept(recipes, vectors):
    # A learning rate this high makes the model worse over time, so the best checkpoints are not among the
    # last.
    keys = recipes["mlp"] | {
        "data.valid": vectors,
        "valid.every": "2steps",
        "checkpoint.every": "2steps",
        "checkpoint.keep": 2,
        "checkpoint.keep_best": 3,
        "checkpoint.each_epoch": "true",
        "batch.size": 15,
        "schedule.length": "20steps",
        "schedule.name": "constant",
        "schedule.warmup": "19steps",
        "optim.lr": 3,
    }
    run = train(keys | {"run.stop_after": "7steps"})
    train(keys)
    best = sorted(run.events("valid"), key=lambda event: event["loss"])[:3]
    assert best[0]["step"] < 18
    kept = {7, 14, 18, 20, *(event["step"] for event in best)}
    aliases = {"latest.h5": 20, "best.h5": best[0]["step"], "epoch-0000.h5": 7, "epoch-0001.h5": 14}
    assert steps_by_name(run) == aliases | {f"step-{step:08}.h5": step for step in kept}
    evaluated = dtrain("eval", "run", "--json")
    assert "best.h5" in evaluated.stderr
    assert json.loads(evaluated.stdout)["loss"] == pytest.approx(best[0]["loss"])


def test_training_goes_on_through_hdf5_while_a_write_hangs_and_the_checkpoint_is_of_its_own_step(recipes):
    data = write_shards("chunked", *random_images(300), chunks=True, compression="gzip")
    keys = recipes["cnn"] | {
        "data.train": data,
        "checkpoint.every": "100steps",
        "schedule.length": "200steps",
    }
    Path("gate").touch()
    hanging = as_prefix(file_system(path=".h5.tmp", bytes=10000, gate=Path("gate").absolute()))
    with Job(keys, prefixes={0: hanging}) as job:
        job.wait_for(Path("gate.reached").exists)
        job.wait_for_step(200)
        assert not job.run.latest.exists()
        Path("gate").unlink()
        job.end()
    shutil.copy("run/checkpoints/step-00000100.h5", job.run.latest.with_name("copy"))
    job.run.latest.with_name("copy").replace(job.run.latest)
    assert_same_weights(job.run.weights(), train(keys | {"run.stop_after": "100steps"}, "stopped").weights())


def test_a_disk_that_fills_during_a_save_is_an_error_and_spares_the_older_checkpoints(recipes):
    keys = (
        recipes["cnn"] | ENDLESS | {"checkpoint.every": "5steps", "checkpoint.keep": 1000, "log.every": "1h"}
    )
    Path("small").mkdir()
    # The tmpfs disappears with its mount namespace, so the script copies the run out of it.
    script = 'mount -t tmpfs -o size=1m none small; "$@" || echo "status $?"; cp -a small/run run; exit'
    with Job(keys, "small/run", ranks=2, around=in_namespace(["--mount"], script)) as job:
        done = job.end()
    assert "status 1" in done.stdout
    assert "No space left on device" in error_of(done)
    run = Run("run")
    assert (run.status(), run.column("end", "cause")) == ("failed", ["error"])
    saved = run.column("checkpoint", "step")
    assert sorted(set(steps_by_name(run).values())) == saved
    dtrain("--run.dir", "run", "--run.stop_after", "1step")
    assert run.column("start", "step") == [0, saved[-1]]


@pytest.mark.parametrize("locks", [True, False], ids=["with flock", "without"])
def test_a_second_job_in_one_folder_is_refused_and_a_dead_ones_lock_is_not_in_the_way(recipes, locks):
    keys = recipes["mlp"] | ENDLESS | {"checkpoint.every": "50steps"}
    prefix = [] if locks else as_prefix(file_system(no_locks=1))
    with Job(keys, prefixes={0: prefix}) as first:
        first.wait_for_step(120)
        message = error_of(execute(*prefix, DTRAIN, *train_flags(keys), status=2))
        assert f"process {first.process_id(0)}" in message
        assert (first.run.status(), first.process.poll()) == ("running", None)
        first.signal(0, signal.SIGKILL)
        first.end(status=None)
    execute(*prefix, DTRAIN, "--run.dir", "run", "--run.stop_after", "1step")
    assert len(first.run.events("start")) == 2
    assert not Path("run/.lock").exists()


def test_a_job_whose_folder_was_taken_over_ends_and_leaves_it_alone(recipes):
    with Job(recipes["mlp"] | ENDLESS, ranks=2) as job:
        job.wait_for_step(5)
        Path("taken").write_text("another-node, process 1\n1\n")
        Path("taken").replace("run/.lock")
        assert "another job has taken over run" in error_of(job.end(status=1))
    assert (job.run.status(), job.run.events("end")) == ("running", [])
    assert Path("run/.lock").read_text().startswith("another-node")


@pytest.mark.parametrize("within_a_save", [False, True], ids=["anywhere", "within a save"])
def test_a_frozen_job_that_wakes_after_its_successor_has_ended_changes_nothing(recipes, within_a_save):
    keys = recipes["mlp"] | ENDLESS | {"checkpoint.every": "20steps"}
    prefix = as_prefix(file_system(no_locks=1, path=".h5.tmp", gate=Path("gate").absolute()))
    with Job(keys, prefixes={0: prefix}) as job:
        job.wait_for(job.run.latest.exists)
        if within_a_save:
            Path("gate").touch()
            job.wait_for(Path("gate.reached").exists)
        job.signal(0, signal.SIGSTOP)
        Path("gate").unlink(missing_ok=True)
        execute(*prefix, DTRAIN, "--run.dir", "run", "--run.stop_after", "500steps")
        before = steps_by_name(job.run)
        job.signal(0, signal.SIGCONT)
        assert "another job has taken over run" in error_of(job.end(status=1))
    assert (job.run.status(), steps_by_name(job.run)) == ("stopped", before)


@pytest.mark.parametrize("path", ["/checkpoints/", "part-"])
def test_a_fault_of_the_file_system_is_not_taken_for_damage_and_is_worth_a_retry(recipes, path):
    run = train(recipes["mlp"] | {"run.stop_after": "4steps", "checkpoint.every": "2steps"})
    before = steps_by_name(run)
    environment = file_system(path=path, eio=".") | {"DTRAIN_JOB_NOTES": "notes"}
    assert "Input/output error" in error_of(dtrain("--run.dir", "run", env=environment, status=1))
    assert (Path("notes").read_text(), steps_by_name(run)) == ("cause cluster\n", before)


def test_a_run_killed_just_after_its_last_save_gets_its_end(recipes):
    run = train(recipes["mlp"])
    log = run.folder / "metrics.jsonl"
    log.write_text("".join(log.read_text().splitlines(keepends=True)[:-1]))
    (run.folder / "status").write_text("running\n")
    dtrain("--run.dir", "run")
    assert (run.status(), run.column("end", "reason")) == ("finished", ["finished"])
