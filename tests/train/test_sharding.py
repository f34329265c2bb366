"""A sharded optimizer trains the same model as an unsharded one, and all ranks write its checkpoints."""

import json
import os
import re
import shutil
import signal
import zlib
from collections import defaultdict
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch

from exported_models import exported
from jobs import ENDLESS, Job, as_prefix, file_system, in_namespace, require_strace
from programs import ROOT, Run, assert_same_weights, dtrain, error_of, execute, read_group, refusal, train
from standin_device import is_replayed, lines_of, ordinary_steps, train_on_device
from user_models import scripted, seeded

SHARDED = {"optim.shard": "true"}
EXACT = {"run.reproducible": "true", "batch.lanes": 4, "schedule.length": "9steps", "optim.clip": 0.05}
EXACT |= {"optim.weight_decay": 0.01, "optim.decay_all": "false", "optim.ema": 0.9}
OPTIMIZERS = ["sgd", "adam", "adamw", "lars", "lamb", "muon"]


def tensors(checkpoint):
    """Returns the bytes of every tensor, once zlib has confirmed its checksum."""
    found = {}
    with h5py.File(checkpoint) as file:
        for name, crc in json.loads(file["checksums"][()]).items():
            if "/" in name:
                found[name] = file[name][()].tobytes()
                assert zlib.crc32(found[name]) == crc, name
    return found


def assert_same_run(first, second):
    ours, theirs = tensors(first.latest), tensors(second.latest)
    assert ours.keys() == theirs.keys()
    assert [name for name in ours if ours[name] != theirs[name]] == []
    for field in ["loss", "grad_norm"]:
        assert first.column("step", field) == second.column("step", field)
    assert first.column("valid", "loss")[-1:] == second.column("valid", "loss")[-1:]


def train_in_stages(keys, stages, folder="run"):
    """Trains a launch on each number of ranks, sharded or not. Each but the last takes two steps."""
    for number, (ranks, shard) in enumerate(stages):
        stop = {"run.stop_after": "2steps"} if number + 1 < len(stages) else {}
        run = train(keys | {"optim.shard": shard} | stop, folder, ranks)
    assert run.column("start", "sharded") == [ranks > 1 and shard == "true" for ranks, shard in stages]
    return run


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_every_optimizer_gives_the_same_bits_through_resumes_that_change_ranks_and_sharding(
    recipes, optimizer
):
    keys = recipes["cnn"] | EXACT | {"optim.name": optimizer, "data.valid": recipes["cnn"]["data.train"]}
    whole = train(keys, "whole")
    assert min(whole.column("step", "grad_norm")) > 0.05
    stages = [(4, "true"), (2, "true"), (2, "false"), (1, "true"), (3, "true")]
    assert_same_run(train_in_stages(keys, stages), whole)


@pytest.mark.parametrize(
    "model", [pytest.param("mlp", marks=pytest.mark.quick), "transformer", "conformer", "yolo"]
)
def test_every_kind_of_model_gives_the_same_bits(recipes, model):
    keys = recipes[model] | EXACT
    assert_same_run(train_in_stages(keys, [(2, "true"), (3, "true")]), train(keys, "whole"))


@pytest.mark.parametrize("optimizer", ["lars", "lamb", "muon"])
def test_threads_that_divide_large_tensors_change_no_bit(recipes, optimizer):
    keys = recipes["mlp"] | EXACT | {"model.width": 601, "optim.name": optimizer, "run.threads": 3}
    keys["schedule.length"] = "3steps"
    assert_same_run(train(keys | SHARDED, ranks=2), train(keys, "whole"))


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-5), ("bf16", 2e-3)])
def test_in_floating_point_many_slices_give_the_unsharded_result(recipes, precision, tolerance):
    keys = recipes["transformer"] | {"batch.lanes": 6, "optim.name": "sgd", "optim.lr": 0.03, "optim.clip": 1}
    keys |= {"schedule.length": "10steps", "reduce.slice_mb": 0.02}
    sharded, whole = train(keys | SHARDED | {"reduce.precision": precision}, ranks=3), train(keys, "whole")
    assert_same_weights(sharded.weights(), whole.weights(), tolerance)
    assert "sharded optimizer, reduce-scatter over MPI" in sharded.done.stdout


@pytest.mark.parametrize(("frozen", "is_sharded"), [("", True), ("hidden.1", False)])
def test_auto_shards_from_ten_million_trained_parameters(recipes, frozen, is_sharded):
    keys = recipes["mlp"] | {"model.width": 3200, "model.freeze": frozen, "schedule.length": "1steps"}
    (start,) = train(keys, ranks=2).events("start")
    assert (start["parameters"] >= 10**7, start["sharded"]) == (True, is_sharded)


@pytest.mark.parametrize(
    ("run", "data"),
    [("v1/run", "v1/shards"), ("v2/run", "v1/shards")]
    + [(f"v2/own-models/{kind}", "v2/own-models/data.h5") for kind in ["scripted", "exported"]],
)
def test_a_released_checkpoint_resumes_into_shares(run, data):
    formats = ROOT / "tests/formats"
    arguments = ["--data.train", formats / data, "--data.valid", "", "--accept-changes", "--batch.lanes", 2]
    arguments += [
        "--run.reproducible",
        "true",
        "--schedule.length",
        "900epochs",
        "--run.stop_after",
        "3steps",
    ]
    for folder, ranks in [("whole", 1), ("run", 2)]:
        shutil.copytree(formats / run, folder)
        dtrain("--run.dir", folder, *arguments, "--optim.shard", "true", ranks=ranks)
    (start,) = Run("run").events("start")
    assert start["sharded"]
    assert start["step"] > 0
    assert_same_run(Run("run"), Run("whole"))


@pytest.mark.parametrize("optimizer", ["adamw", "lamb", "muon"])
def test_on_the_test_device_graphs_replay_a_sharded_step_with_the_bits_of_an_unsharded_one(
    recipes, optimizer
):
    keys = recipes["transformer"] | EXACT | {"optim.name": optimizer, "run.graphs": "on"}
    sharded = train_on_device(keys | SHARDED, ranks=2)
    assert (sharded.column("start", "kernels"), sharded.column("start", "sharded")) == (["cuda"], [True])
    assert_same_run(sharded, train_on_device(keys, "whole", trace="other"))


def test_on_the_test_device_slices_set_off_during_backward_and_a_step_reads_nothing_back(recipes):
    keys = recipes["mlp"] | SHARDED | {"model.width": 100, "model.layers": 4, "reduce.slice_mb": 0.03}
    keys |= {"schedule.length": "12steps", "log.every": "12steps", "optim.name": "sgd", "batch.lanes": 2}
    assert_same_weights(train_on_device(keys, ranks=2).weights(), train(keys, "cpu").weights(), 1e-5)
    step = next(filter(is_replayed, reversed(ordinary_steps())))
    assert lines_of("read", step) == lines_of("wait", step) == []
    scatters = [at for at, line in enumerate(step) if line.startswith("nccl reduce-scatter")]
    multiplies = [at for at, line in enumerate(step) if line.endswith("mm")]
    assert len([line for line in step if line.startswith("nccl all-gather")]) == len(scatters) > 2
    assert scatters[1] < multiplies[-1]
    assert "event wait" in step[multiplies[0] : multiplies[1]]


@pytest.mark.parametrize(
    ("model", "more"),
    [
        ("transformer", {}),
        ("conformer", {"optim.ema": 0.9}),
        ("yolo", {"optim.lr": 1e-4}),
        ("cnn", {"run.precision": "fp16", "model.sync_norm": "true"}),
    ],
)
@pytest.mark.parametrize("trainer", [train, train_on_device])
def test_a_forward_pass_that_begins_during_the_all_gather_sees_the_new_weights(recipes, model, more, trainer):
    """Two ranks add in one order, sharded or not. The test device also refuses a read that races."""
    keys = recipes[model] | more | {"optim.name": "sgd", "schedule.length": "8steps", "log.every": "8steps"}
    keys |= {"reduce.slice_mb": 0.01, "optim.decay_all": "false"}
    sharded, whole = trainer(keys | SHARDED, ranks=2), trainer(keys, "whole", ranks=2)
    assert_same_weights(sharded.weights(), whole.weights(), 1e-6)
    assert not [kind for kind in sharded.column("warning", "kind") if kind.endswith("fallback")]


class Habits(torch.nn.Module):
    """It has a tied weight, a layer that it never uses, and a parameter that it uses before all layers."""

    def __init__(self):
        super().__init__()
        self.first, self.unused = torch.nn.Linear(5, 90), torch.nn.Linear(90, 90)
        self.middle, self.tied = torch.nn.Linear(90, 90), torch.nn.Linear(90, 90)
        self.head, self.late = torch.nn.Linear(90, 2), torch.nn.LayerNorm(5)
        self.tied.weight = self.middle.weight

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.head(self.tied(self.middle(self.first(self.late(x)).tanh()).tanh()))


@pytest.mark.parametrize("kind", ["scripted", "exported", "lora"])
def test_a_users_model_with_tied_and_unused_weights_trains_alike(vectors, kind):
    model = seeded(Habits)
    keys = {"task": "regress", "data.train": vectors, "batch.size": 4, "batch.lanes": 2, "optim.name": "sgd"}
    keys["model.file"] = scripted(model) if kind == "scripted" else exported(model, (torch.zeros(3, 5),))
    keys |= {"optim.lr": 0.05, "optim.weight_decay": 0.1, "log.every": "100steps", "reduce.slice_mb": 0.01}
    keys |= {"model.lora": "first,head", "model.lora_train": "late"} if kind == "lora" else {}
    sharded = train_in_stages(keys, [(2, "true"), (2, "true")])
    assert_same_weights(sharded.weights(), train(keys, "whole", ranks=2).weights(), 1e-6)


def traced(log):
    require_strace()
    return ["strace", "-f", "-y", "-qq", "-s", "0", "-e", "trace=pwrite64,pread64", "-o", log]


def transfers(log, call, name):
    """Returns the offset and size of each read or write of a file."""
    found = re.findall(rf"{call}64\(\d+<[^>]*{name}[^>]*>, [^,]*, (\d+), (\d+)", Path(log).read_text())
    return [(int(offset), int(size)) for size, offset in found]


def test_each_rank_writes_a_share_and_no_two_the_same_page(recipes):
    keys = recipes["cnn"] | SHARDED | {"model.ffn": 700, "schedule.length": "1steps", "reduce.slice_mb": 0.1}
    with Job(keys, ranks=3, prefixes={rank: traced(f"log{rank}") for rank in range(3)}) as job:
        job.end()
    size, writers = job.run.latest.stat().st_size, defaultdict(set)
    for rank in range(3):
        writes = transfers(f"log{rank}", "pwrite", r"h5\.tmp")
        assert size / 5 < sum(count for _, count in writes) < size / 2
        for offset, count in writes:
            for page in range(offset // 4096, (offset + count - 1) // 4096 + 1):
                writers[page].add(rank)
    assert {len(ranks) for ranks in writers.values()} == {1}


def test_in_a_resume_each_rank_reads_little_more_than_its_share(recipes):
    keys = recipes["mlp"] | SHARDED | {"model.width": 1000, "batch.lanes": 4, "run.stop_after": "1steps"}
    size = train(keys, ranks=2).latest.stat().st_size
    with Job(keys, ranks=4, prefixes={3: traced("log")}) as job:
        job.end()
    assert size / 5 < sum(count for _, count in transfers("log", "pread", "step-00000001")) < size / 3


@pytest.mark.parametrize("rank", [0, 2])
@pytest.mark.parametrize("fault", ["kill", "full disk"])
def test_a_fault_in_any_ranks_write_leaves_the_last_checkpoint_whole(recipes, rank, fault):
    keys = recipes["cnn"] | EXACT | SHARDED | {"checkpoint.every": "2steps"}
    before = train(keys | {"run.stop_after": "2steps"}, ranks=3).latest.read_bytes()
    Path("gate").touch()
    faults = {"gate" if fault == "kill" else "full": Path("gate").absolute()}
    with Job(
        keys, ranks=3, prefixes={rank: as_prefix(file_system(path="h5.tmp", bytes=4096, **faults))}
    ) as job:
        if fault == "kill":
            job.wait_for(Path("gate.reached").exists)
            job.signal(rank, signal.SIGKILL)
        done = job.end(status=None)
    if fault == "full disk":
        assert re.match(("on rank 2: " if rank else "") + "cannot write .*space", error_of(done))
    assert {path.read_bytes() for path in Path("run/checkpoints").glob("*.h5")} == {before}
    assert_same_run(train(keys, ranks=2), train(keys, "whole"))
    assert not list(Path("run/checkpoints").glob(".*"))


def test_a_rank_whose_write_is_stuck_is_the_one_that_is_named(recipes):
    Path("gate").touch()
    stuck = as_prefix(file_system(path="h5.tmp", gate=Path("gate").absolute()))
    keys = recipes["cnn"] | SHARDED | {"schedule.length": "2steps", "run.timeout": "8s"}
    with Job(keys, ranks=3, prefixes={1: stuck}) as job:
        assert re.findall(r"rank \d", error_of(job.end(status=None)).splitlines()[0]) == ["rank 1"]


def test_a_rank_that_cannot_see_the_runs_folder_sends_its_share_to_rank_0(recipes):
    Path("disk").mkdir()
    keys = recipes["cnn"] | EXACT
    elsewhere = in_namespace(["--mount"], "mount -t tmpfs none disk")
    with Job(keys | SHARDED, "disk/run", ranks=2, prefixes={1: elsewhere}) as job:
        job.end()
    assert_same_run(job.run, train(keys, "whole"))


def test_a_changed_byte_in_another_ranks_share_is_found(recipes):
    keys = recipes["mlp"] | SHARDED | {"model.width": 100, "batch.lanes": 2}
    shutil.copy(train(keys | {"run.stop_after": "2steps"}, ranks=2).latest, "copy.h5")
    with h5py.File("copy.h5", "r+") as file:
        file["optimizer/exp_avg/hidden.1.weight"][99, 0] += 1
    message = refusal(keys | {"run.from": "copy.h5"}, "other", ranks=2)
    assert "'optimizer/exp_avg/hidden.1.weight' does not match its checksum" in message


def test_a_signal_saves_the_shares_of_all_ranks(recipes):
    keys = recipes["mlp"] | EXACT | ENDLESS | {"model.width": 100}
    with Job(keys | SHARDED, ranks=2) as job:
        job.wait_for_step(3)
        job.signal(1, signal.SIGTERM)
        job.end()
    steps = job.run.column("step", "step")[-1]
    whole = train(keys | {"run.stop_after": f"{steps}steps"}, "whole")
    assert_same_weights(
        read_group(job.run.latest, "optimizer/exp_avg"), read_group(whole.latest, "optimizer/exp_avg")
    )


def measure_memory(*arguments):
    program = ["python", "-m", "experiments.memory", "--json", *arguments]
    return json.loads(execute(*program, env={"PYTHONPATH": str(ROOT / "tools")}).stdout)


@pytest.mark.long
def test_a_further_parameter_takes_under_16_bytes_and_plan_knows_it():
    small, large = (measure_memory("--millions", millions) for millions in [12, 48])
    added = max(large["peaks"]) - max(small["peaks"])
    assert added / (large["parameters"] - small["parameters"]) < 16
    assert np.allclose(large["planned"], max(large["peaks"]), rtol=0.15)


@pytest.mark.long
@pytest.mark.alone
def test_300_million_parameters_train_save_and_resume_on_four_ranks_in_16_bytes_each():
    if os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") < 21e9:
        pytest.skip("the four ranks need a machine with 21 GB of memory")
    found = measure_memory()
    assert found["parameters"] >= 3e8
    assert max(found["peaks"]) <= 16 * found["parameters"]
    assert np.allclose(found["planned"], max(found["peaks"]), rtol=0.15)
