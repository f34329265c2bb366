"""Steps that are replayed from CUDA graphs with dtrain's CUDA kernels, and the checks that guard both."""

import h5py
import pytest

from jobs import Job, as_prefix
from programs import (
    ROOT,
    Run,
    assert_same_weights,
    dtrain,
    error_of,
    flags,
    random_images,
    refusal,
    train,
    write_shards,
)
from standin_device import (
    STANDIN,
    environment,
    host_calls,
    is_replayed,
    standin,
    traced_steps,
    train_on_device,
)

WARMING_UP = {
    "schedule.length": "14steps",
    "schedule.warmup": "6steps",
    "optim.name": "sgd",
    "optim.clip": 1,
    "model.dropout": 0.1,
    "batch.lanes": 4,
    "reduce.slice_mb": 0.002,
}


@pytest.fixture
def models(recipes):
    resnet = {"model.name": "resnet18", "model.width": 4, "batch.size": 17, "optim.lr": 0.003}
    return {
        "transformer": recipes["transformer"] | {"optim.name": "adamw"},
        "resnet": {"task": "classify", "data.train": write_shards("data", *random_images(200))} | resnet,
        # Use a low learning rate, because an untrained YOLO magnifies rounding errors.
        "yolo": recipes["yolo"] | {"optim.lr": 1e-4},
        "mlp": recipes["mlp"] | {"optim.lr": 0.1},
    }


def how_it_ran(run):
    return [(start["graphs"], start["kernels"]) for start in run.events("start")]


def fallbacks(run):
    return [warning for warning in run.events("warning") if warning["kind"].endswith("_fallback")]


@pytest.mark.parametrize(
    "model", [pytest.param("mlp", marks=pytest.mark.quick), "transformer", "resnet", "yolo"]
)
def test_replays_match_the_cpu_through_a_warmup_on_two_ranks_and_across_a_resume(models, model):
    keys = WARMING_UP | models[model]
    train_on_device(keys | {"run.stop_after": "4steps"}, ranks=2)
    run, cpu = train_on_device(keys, ranks=2), train(keys, "cpu")
    assert how_it_ran(run) == [(True, "cuda")] * 2
    assert fallbacks(run) == []
    assert "replayed from CUDA graphs; dtrain's CUDA kernels, checked on this GPU" in run.done.stdout
    for rank in range(2):
        replayed = [line for step in traced_steps(rank) if is_replayed(step) for line in step]
        assert any(line.startswith("node ") and "aten::" not in line for line in replayed)
    assert len(set(run.column("step", "lr")[:6])) == 6
    for field in ("loss", "grad_norm"):
        assert run.column("step", field) == pytest.approx(cpu.column("step", field), rel=1e-3)


def test_synchronised_batchnorm_all_reduces_between_the_parts_of_a_graph(recipes):
    keys = recipes["cnn"] | WARMING_UP | {"model.sync_norm": "true", "batch.lanes": 2, "optim.lr": 0.01}
    run = train_on_device(keys, ranks=2)
    assert is_replayed(traced_steps()[-1])
    assert_same_weights(run.weights(), train(keys, "cpu", ranks=2).weights(), tolerance=2e-5)


def test_muon_is_replayed_with_each_matrix_orthogonalised_on_one_rank(recipes):
    keys = recipes["transformer"] | WARMING_UP | {"optim.name": "muon", "optim.lr": 0.01}

    def multiplies(rank):
        step = traced_steps(rank)[-1]
        assert is_replayed(step)
        return sum(line.startswith("node ") and line.endswith("mm") for line in step)

    train_on_device(keys, "alone")
    alone = multiplies(0)
    run = train_on_device(keys, ranks=2)
    assert (how_it_ran(run), fallbacks(run)) == ([(True, "cuda")], [])
    assert multiplies(0) + multiplies(1) == alone
    assert run.column("step", "loss") == pytest.approx(train(keys, "cpu").column("step", "loss"), rel=5e-3)


def train_with_a_fault_on_rank_1(keys, fault, status=0):
    prefixes = {1: as_prefix({"STANDIN_FAULT": fault})}
    with Job(keys, ranks=2, prefixes=prefixes, env=environment(gpus="0,1"), program=STANDIN) as job:
        return Run("run", job.end(status=status))


@pytest.mark.parametrize(
    ("fault", "kind", "begins_as", "expected_text"),
    [
        (
            "wrong_kernel",
            "kernel_fallback",
            (True, "aten"),
            "ATen's kernels, since dtrain's failed their check",
        ),
        ("wrong_graph", "graph_fallback", (False, "cuda"), "eager, since graphs were given up"),
        ("frozen_rate", "graph_fallback", (False, "cuda"), "the graph for the update does not equal"),
        # The dry run at start-up captures fewer than 4 graphs, so this fault comes during training.
        pytest.param(
            "wrong_graph:4",
            "graph_fallback",
            (True, "cuda"),
            "all ranks go on without CUDA graphs",
            marks=pytest.mark.quick,
        ),
    ],
)
def test_one_ranks_mismatch_makes_all_fall_back_and_train_correctly(
    models, fault, kind, begins_as, expected_text
):
    keys = WARMING_UP | models["transformer"] | {"reduce.slice_mb": 8, "optim.name": "sgd", "optim.lr": 0.1}
    run = train_with_a_fault_on_rank_1(keys, fault)
    (warning,) = fallbacks(run)
    assert (warning["kind"], how_it_ran(run)) == (kind, [begins_as])
    assert "on rank 1 on" in warning["message"]
    assert warning["message"] in run.done.stderr
    assert expected_text in run.done.stdout + run.done.stderr
    for rank in range(2):
        last = traced_steps(rank)[-1]
        assert ("graph replay" in last) == (kind != "graph_fallback")
        ours = [line for line in last if line.startswith(("node ", "kernel ")) and "aten::" not in line]
        assert (set(ours) > {"kernel an upload"}) == (kind != "kernel_fallback")
    assert_same_weights(run.weights(), train(keys, "cpu").weights(), tolerance=2e-5)


@pytest.mark.parametrize("fault", ["frozen_rate", "wrong_graph:4"])
def test_with_graphs_on_a_mismatch_is_an_error(models, fault):
    keys = WARMING_UP | models["transformer"] | {"reduce.slice_mb": 8, "run.graphs": "on"}
    message = error_of(train_with_a_fault_on_rank_1(keys, fault, status=1).done)
    assert "run.graphs is on, but on rank 1" in message
    assert "does not equal an eager run" in message


def test_the_banner_says_why_a_run_is_eager_and_graphs_on_refuses_it(recipes):
    briefly = {"schedule.length": "3steps"}
    run = train_on_device(recipes["conformer"] | briefly)
    assert "eager, since LibTorch's CTC loss reads the lengths on the host" in run.done.stdout
    assert (how_it_ran(run), fallbacks(run)) == ([(False, "cuda")], [])
    refused = train_on_device(recipes["conformer"] | briefly | {"run.graphs": "on"}, "refused", status=2)
    assert "run.graphs is on, but LibTorch's CTC loss" in error_of(refused.done)
    assert "run.graphs is on, but the run is on CPUs" in refusal(recipes["mlp"] | {"run.graphs": "on"}, "cpu")


@pytest.mark.parametrize("model", ["transformer", "cnn"])
def test_graphs_and_kernels_can_each_be_turned_off(recipes, model):
    keys = WARMING_UP | recipes[model] | {"optim.lr": 0.01, "optim.ema": 0.9}
    both = train_on_device(keys, "both", DTRAIN_KERNELS="avx2")
    eager = train_on_device(keys | {"run.graphs": "off"}, "eager")
    assert not any("graph replay" in step for step in traced_steps())
    aten = train_on_device(keys, "aten", DTRAIN_KERNELS="aten")
    assert how_it_ran(both) + how_it_ran(eager) + how_it_ran(aten) == [
        (True, "cuda"),
        (False, "cuda"),
        (True, "aten"),
    ]
    assert_same_weights(eager.weights(), both.weights())
    assert_same_weights(aten.weights(), both.weights(), tolerance=2e-5)


def test_a_batch_that_fits_only_without_graphs_runs_eagerly(recipes):
    keys = recipes["cnn"] | {"schedule.length": "4steps", "batch.size": 150}
    eager = train_on_device(keys | {"run.graphs": "off"}, "eager", DTRAIN_KERNELS="aten")
    room = str(round(1.1 * eager.column("step", "max_gpu_memory_mb")[-1] * 2**20))
    run = train_on_device(keys, STANDIN_MEMORY=room, DTRAIN_KERNELS="aten")
    assert "too little memory for the graph" in fallbacks(run)[0]["message"]
    assert_same_weights(run.weights(), eager.weights())


@pytest.mark.parametrize("fault", ["out_of_memory_in_a_lane:1", "out_of_memory_in_validation:3"])
def test_eager_work_that_runs_out_of_memory_gets_the_memory_of_the_graphs(recipes, fault):
    keys = recipes["cnn"] | WARMING_UP | {"optim.lr": 0.01, "valid.every": "5steps"}
    keys |= {"data.valid": keys["data.train"]}
    run = train_with_a_fault_on_rank_1(keys, fault)
    (warning,) = fallbacks(run)
    assert "too little memory for eager work beside the graphs" in warning["message"]
    cpu = train(keys, "cpu")
    assert_same_weights(run.weights(), cpu.weights(), tolerance=2e-5)
    assert run.column("valid", "loss") == pytest.approx(cpu.column("valid", "loss"), rel=1e-4)


def test_a_reproducible_run_that_resumes_on_other_kernels_gets_a_warning(recipes):
    keys = recipes["mlp"] | {"run.reproducible": "true", "run.stop_after": "2steps"}
    train_on_device(keys)
    assert train_on_device(keys, DTRAIN_KERNELS="aten").column("warning", "kind") == ["not_reproducible"]


@pytest.mark.parametrize("ranks", [1, pytest.param(2, marks=pytest.mark.long)])
def test_a_steady_step_of_the_default_recipe_takes_at_most_20_calls(ranks):
    keys = {
        "config": ROOT / "configs/g2p.ini",
        "data.train": ROOT / "data/cmudict/train",
        "data.valid": "",
        "run.dir": "run",
        "run.threads": 1,
        "run.stop_after": "50steps",
    }
    standin(*flags(keys), ranks=ranks)
    run = Run("run")
    assert (how_it_ran(run), fallbacks(run)) == ([(True, "cuda")], [])
    steady = [step for step in traced_steps() if is_replayed(step)]
    assert len(steady) >= 10
    assert max(len(host_calls(step)) for step in steady) <= 20
    if ranks == 1:
        dtrain(*flags(keys | {"run.dir": "cpu"}))
        assert run.column("step", "loss") == pytest.approx(Run("cpu").column("step", "loss"), rel=1e-3)


def loss_scale_of(run):
    with h5py.File(run.latest) as file:
        return file["optimizer/loss_scale"][()], file["optimizer/loss_scale_steps"][()]


@pytest.mark.quick
def test_fp16_lowers_its_loss_scale_counts_the_skips_and_resumes_with_it(recipes):
    keys = recipes["mlp"] | {"run.precision": "fp16", "schedule.length": "20steps", "batch.lanes": 3}
    keys |= {"run.reproducible": "true", "optim.lr": 0.01, "data.normalize": "none"}
    unbroken = train_on_device(keys, "unbroken")
    skipped, scales = unbroken.column("step", "skipped"), unbroken.column("step", "loss_scale")
    assert 0 < sum(skipped[:10]) <= sum(skipped) < 10
    assert unbroken.column("step", "overflowed") == skipped
    assert scales == [2**14 / 2 ** sum(skipped[:step]) for step in range(20)]
    assert (how_it_ran(unbroken), unbroken.events("warning")) == ([(True, "cuda")], [])
    train_on_device(keys | {"run.stop_after": "10steps"}, ranks=2)
    resumed = train_on_device(keys)
    assert loss_scale_of(resumed) == loss_scale_of(unbroken)
    assert_same_weights(resumed.weights(), unbroken.weights())


@pytest.mark.parametrize("model", ["transformer", "cnn"])
def test_the_loss_scale_leaves_the_gradient_and_the_noise_scale_as_in_fp32(recipes, model):
    # At a learning rate of 0, a skipped step does not change later steps.
    keys = recipes[model] | WARMING_UP | {"optim.lr": 0, "run.precision": "fp16"}
    half, full = train_on_device(keys, ranks=2), train(keys | {"run.precision": "fp32"}, "full")
    pairs = list(zip(half.events("step"), full.events("step"), strict=True))
    assert fallbacks(half) == []
    assert not pairs[-1][0]["skipped"]
    for ours, expected in pairs:
        assert ours["loss"] == pytest.approx(expected["loss"], rel=3e-3)
        assert ours["skipped"] or ours["grad_norm"] == pytest.approx(expected["grad_norm"], rel=0.03)
    assert pairs[-1][0]["noise_scale"] == pytest.approx(pairs[-1][1]["noise_scale"], rel=0.5)


def test_mixed_precision_adapts_to_each_device_and_a_run_moves_between_them(recipes):
    keys = recipes["mlp"] | {
        "run.precision": "mixed",
        "schedule.length": "40steps",
        "run.stop_after": "8steps",
    }
    train_on_device(keys)
    train_on_device(keys, STANDIN_FAULT="old_gpu")
    assert loss_scale_of(Run("run"))[0] <= 2**14
    assert train(keys | {"run.device": "cpu"}).column("start", "precision") == ["bf16", "fp16", "fp32"]


def test_a_run_that_diverges_in_fp16_ends(recipes):
    keys = recipes["mlp"] | {"run.precision": "fp16", "optim.name": "sgd", "optim.lr": 1e6}
    run = train_on_device(keys | {"schedule.length": "100steps"}, status=1)
    assert "20 steps in a row were not finite" in error_of(run.done)
