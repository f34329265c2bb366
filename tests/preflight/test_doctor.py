"""dtrain doctor. Its measurements are timings, so only their presence is tested."""

import json
from pathlib import Path

import pytest

from programs import DTRAIN, MPIRUN, dtrain, error_of, execute, train
from standin_device import standin


def test_doctor_measures_every_rank_and_writes_only_its_results_file(words):
    done = dtrain("doctor", "--data.train", words, "--run.threads", 1, ranks=2)
    rows = [line.split()[0] for line in done.stdout.splitlines()[1:-1]]
    assert rows == ["versions", "launch", "cores", "GPUs", "device", "network", "speed", "shards", "folder"]
    assert [str(path) for path in Path().rglob("*")] == ["runs", "runs/doctor.json"]
    found = json.loads(Path("runs/doctor.json").read_text())
    assert found.items() >= {"nodes": 1, "ranks": 2, "device": "cpu", "faults": []}.items()
    assert min(found["latency_s"], found["bandwidth"]) > 0
    speeds = [rank["flops"] for rank in found["by_rank"]]
    assert found["slowest_rank"] == speeds.index(min(speeds))
    assert all(rank["read_samples_per_s"] > 0 and rank["ranks_on_node"] == 2 for rank in found["by_rank"])


def test_a_run_can_start_in_the_folder_that_doctor_checked(recipes):
    found = json.loads(dtrain("doctor", "--run.dir", "run", "--json").stdout)
    assert (found["ranks"], found["folder"]["writable"]) == (1, True)
    assert "bandwidth" not in found
    train(recipes["mlp"])
    assert Path("run/status").read_text().strip() == "finished"


def test_more_threads_than_cores_get_a_warning():
    done = execute("taskset", "-c", 0, DTRAIN, "doctor", "--run.threads", 2, "--json")
    assert "shared_cores" in [warning["kind"] for warning in json.loads(done.stdout)["warnings"]]


def test_one_fault_hides_no_other_and_hangs_no_rank():
    Path("file").touch()
    arguments = ["--data.train", "absent", "--run.dir", "file/run", "--run.threads", 1]
    done = dtrain("doctor", *arguments, ranks=2, status=2)
    assert "absent" in error_of(done)
    assert "file/run" in error_of(done)
    assert "bandwidth" in done.stdout


def test_a_rank_that_cannot_read_the_shards_is_a_fault(words):
    Path("elsewhere").mkdir()
    Path("words").symlink_to(words)
    doctor = [DTRAIN, "doctor", "--data.train", "words", "--run.threads", 1]
    done = execute(*MPIRUN, "-n", 1, *doctor, ":", "-n", 1, "--wdir", "elsewhere", *doctor, status=2)
    assert "words" in error_of(done)


@pytest.mark.quick
def test_doctor_checks_gpus_and_nccl():
    found = json.loads(standin("doctor", "--json", ranks=2).stdout)
    assert (found["device"], found["faults"]) == ("cuda", [])
    assert [rank["gpus"] for rank in found["by_rank"]] == [2, 2]
    assert found["bandwidth"] > 0
