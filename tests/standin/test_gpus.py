"""GPU placement, memory and timing, on the test device."""

import re
import signal
from pathlib import Path

import pytest

from jobs import ENDLESS, Job, as_prefix, file_system
from programs import assert_same_weights, dtrain, error_of
from standin_device import STANDIN, environment, lines_of, trace, train_on_device

SHORT_RUN = {"schedule.length": "4steps"}


def gpus_taken(ranks):
    return [gpu for rank in range(ranks) for gpu in lines_of("select", trace(rank))]


@pytest.mark.quick
def test_ranks_that_see_all_gpus_take_one_each_in_order(recipes):
    run = train_on_device(recipes["mlp"] | SHORT_RUN, ranks=3, gpus="4,5,6,7")
    assert gpus_taken(3) == ["4", "5", "6"]
    assert "a node has 1 GPU that no rank uses" in run.done.stderr


def test_ranks_that_each_see_one_gpu_take_that(recipes):
    prefixes = {rank: as_prefix({"CUDA_VISIBLE_DEVICES": gpu}) for rank, gpu in enumerate("73")}
    with Job(
        recipes["mlp"] | SHORT_RUN, ranks=2, prefixes=prefixes, env=environment(), program=STANDIN
    ) as job:
        job.end()
    assert gpus_taken(2) == ["7", "3"]
    assert job.run.events("warning") == []


def test_more_ranks_than_gpus_are_refused_unless_they_may_share(recipes):
    keys = recipes["mlp"] | SHORT_RUN
    refused = train_on_device(keys, ranks=3, gpus="0,1", status=2)
    assert "3 ranks for 2 GPUs. Start one rank for each GPU" in error_of(refused.done)
    assert train_on_device(keys | {"run.share_gpus": "true"}, ranks=3, gpus="0,1").status() == "finished"
    assert gpus_taken(3) == ["0", "1", "0"]


def test_a_run_that_had_gpus_goes_on_without_them_only_if_asked(recipes):
    train_on_device(recipes["mlp"] | {"run.stop_after": "2steps"})
    assert "this launch has no GPU" in error_of(dtrain("--run.dir", "run", status=2))
    assert "finished" in dtrain("--run.dir", "run", "--run.device", "cpu").stdout


def test_one_rank_does_without_nccl(recipes):
    run = train_on_device(recipes["mlp"] | SHORT_RUN)
    assert (run.column("start", "transport"), lines_of("nccl", trace())) == (["none"], [])


def test_a_gpu_from_before_ampere_uses_fp32_and_refuses_bf16(recipes):
    keys = recipes["mlp"] | SHORT_RUN
    assert train_on_device(keys, "new").column("start", "precision") == ["tf32"]
    assert train_on_device(keys, "old", STANDIN_FAULT="old_gpu").column("start", "precision") == ["fp32"]
    refused = train_on_device(keys | {"run.precision": "bf16"}, status=2, STANDIN_FAULT="old_gpu")
    assert "needs an Ampere GPU or later" in error_of(refused.done)


def test_out_of_memory_names_the_batchs_shape_and_keys_that_then_help(recipes):
    keys = recipes["cnn"] | SHORT_RUN | {"batch.size": 150}
    done = train_on_device(keys, ranks=2, status=1, STANDIN_MEMORY="2000000").done
    message = error_of(done)
    assert (
        "out of memory on a batch of 150 samples, whose tensors have the shapes [150, 9, 8, 2], [150]."
        in message
    )
    assert re.search(r"Lower batch.size from 150; .* raise batch.accumulate.*run.precision mixed", message)
    assert not Path("run").exists()
    run = train_on_device(keys | {"batch.size": 30, "batch.accumulate": 5}, ranks=2, STANDIN_MEMORY="2000000")
    assert 0.2 < run.column("step", "max_gpu_memory_mb")[-1] < 2


def test_device_events_charge_a_slow_loader_to_data_and_the_other_ranks_time_to_waiting(recipes):
    slow = as_prefix(file_system(path="part-", delay_ms=20))
    keys = recipes["mlp"] | {"schedule.length": "20steps", "log.every": "10steps", "data.prefetch": 1}
    with Job(keys, ranks=2, prefixes={1: slow}, env=environment(gpus="0,1"), program=STANDIN) as job:
        job.end()
    time = job.run.column("step", "time")[-1]
    assert set(sorted(time, key=time.get)[-2:]) == {"data", "wait"}
    assert min(time.values()) > 0


def test_a_signal_gives_a_checkpoint_from_which_the_run_goes_on_unchanged(recipes):
    keys = recipes["cnn"] | ENDLESS | {"log.every": "10steps", "reduce.slice_mb": 0.002}
    with Job(keys, ranks=2, env=environment(gpus="0,1"), program=STANDIN) as job:
        job.wait_for_step(10)
        job.signal(1, signal.SIGUSR1)
        job.end()
    steps = job.run.column("end", "step")[0]
    resumed = train_on_device(keys | {"run.stop_after": "3steps"}, ranks=2)
    unbroken = train_on_device(keys | {"run.stop_after": f"{steps + 3}steps"}, "unbroken", ranks=2)
    assert_same_weights(resumed.weights(), unbroken.weights())


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_step_that_is_not_finite_is_skipped_on_the_device(recipes, ranks):
    keys = recipes["mlp"] | {
        "optim.name": "sgd",
        "optim.lr": 1e30,
        "log.every": "1000steps",
        "batch.lanes": 2,
    }
    run = train_on_device(keys | {"schedule.length": "60steps"}, ranks=ranks, status=1)
    assert "20 steps in a row were not finite" in error_of(run.done)
