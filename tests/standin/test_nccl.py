"""dtrain's NCCL back end, against a fake NCCL that can answer "in progress", fail or hang."""

import re
from itertools import takewhile

import pytest

from jobs import ENDLESS, Job, as_prefix, in_namespace
from programs import DTRAIN, ROOT, Run, assert_same_weights, error_of, execute, finish, start, train_flags
from standin_device import STANDIN, environment, lines_of, trace, traced_steps, train_on_device

SHORT_RUN = {"schedule.length": "4steps"}
SHORT_TIMEOUT = ENDLESS | {"run.timeout": "5s", "checkpoint.every": "10steps", "log.every": "1000steps"}


def job_with_fault(keys, fault, victim=1, **settings):
    prefixes = {victim: as_prefix({"STANDIN_FAULT": fault})}
    env = environment(gpus="0,1", **settings)
    return Job(SHORT_TIMEOUT | keys, ranks=2, prefixes=prefixes, env=env, program=STANDIN)


def assert_failed_and_resumes(job):
    assert (job.run.status(), job.run.column("end", "cause")[-1]) == ("failed", "cluster")
    execute(DTRAIN, "--run.dir", "run", "--run.stop_after", "1step", "--run.device", "cpu")
    assert job.run.column("start", "step")[-1] >= 10
    assert job.run.column("step", "skipped")[-1] == 0


def test_the_banner_names_the_transport_and_nccl_shuts_down_cleanly(recipes):
    run = train_on_device(recipes["mlp"] | SHORT_RUN, ranks=2)
    assert "all-reduce over NCCL 0.0.0 (P2P)" in run.done.stdout
    assert "NCCL INFO" not in run.done.stdout + run.done.stderr
    for rank in range(2):
        calls = [call.split()[0] for call in lines_of("nccl", trace(rank))]
        assert calls == ["init", *["sum"] * 5, "finalize", "destroy"]


def test_a_user_who_asks_for_nccls_log_gets_it(recipes):
    run = train_on_device(recipes["mlp"] | SHORT_RUN, ranks=2, NCCL_DEBUG="INFO")
    assert "NCCL INFO Channel" in run.done.stdout
    assert run.column("start", "transport") == ["NCCL 0.0.0 (its log names the transport)"]


@pytest.mark.parametrize("model", ["transformer", pytest.param("cnn", marks=pytest.mark.quick)])
def test_all_reduces_start_during_backward_on_their_own_stream_and_alike_on_all_ranks(recipes, model):
    train_on_device(recipes[model] | SHORT_RUN | {"reduce.slice_mb": 0.002, "batch.lanes": 4}, ranks=3)
    for step in traced_steps():
        all_reduces = [at for at, line in enumerate(step) if line.startswith("nccl sum")]
        last_backward = max(at for at, line in enumerate(step) if "_backward" in line)
        assert all_reduces[0] < last_backward < all_reduces[-1]
    calls = [lines_of("nccl", trace(rank)) for rank in range(3)]
    assert calls[0] == calls[1] == calls[2]
    # No all-reduce may use the default stream (0) or the compute stream, which is the first from the pool
    # (1).
    assert not any(call.endswith(("stream 0", "stream 1")) for call in calls[0])


def test_bf16_halves_the_bytes_and_barely_moves_the_weights(recipes):
    keys = recipes["cnn"] | SHORT_RUN | {"optim.name": "sgd", "optim.lr": 0.01}
    sent, weights = {}, {}
    for precision in ("fp32", "bf16"):
        weights[precision] = train_on_device(
            keys | {"reduce.precision": precision}, precision, ranks=2
        ).weights()
        all_reduces = [call.split() for call in lines_of("nccl", traced_steps()[0])]
        sent[precision] = sum(
            int(count) * (2 if kind == "BFloat16" else 4) for _, count, kind, *_ in all_reduces
        )
    assert 0.5 < sent["bf16"] / sent["fp32"] < 0.51
    assert_same_weights(weights["bf16"], weights["fp32"], tolerance=1e-3)


@pytest.mark.parametrize("fault", ["sum_refused:40", "sum_fails:40"])
@pytest.mark.parametrize("slice_mb", [8, 0.0005])
def test_a_failed_all_reduce_is_reported_and_aborted_and_ends_every_rank(recipes, fault, slice_mb):
    with job_with_fault(recipes["mlp"] | {"reduce.slice_mb": slice_mb}, fault) as job:
        message = error_of(job.end(status=1))
    assert re.match(r"on rank 1: NCCL failed: \w+ error \(a planted failure\)", message)
    assert lines_of("nccl", trace(1))[-1] == "abort"
    assert_failed_and_resumes(job)


@pytest.mark.parametrize("fault", ["sum_hangs:40", "sum_stays_in_progress:40"])
def test_an_all_reduce_that_never_ends_is_aborted_at_the_deadline(recipes, fault):
    with job_with_fault(recipes["mlp"], fault, victim=0) as job:
        assert "have waited for each other" in error_of(job.end(status=1))
    assert lines_of("nccl", trace(0))[-1] == "abort"
    assert_failed_and_resumes(job)


def speech_job_with_fault_on_both_ranks(recipes, fault, timeout):
    """Starts a CTC job, whose loss blocks inside the device runtime, where dtrain cannot poll NCCL for
    errors.
    """
    keys = SHORT_TIMEOUT | recipes["conformer"] | {"run.timeout": timeout}
    return Job(keys, ranks=2, env=environment(gpus="0,1", STANDIN_FAULT=fault), program=STANDIN)


def last_before_abort():
    return list(takewhile(lambda line: line != "nccl abort", trace(0)))[-1]


def test_ranks_that_spin_behind_a_stalled_all_reduce_are_not_counted_as_making_progress(recipes):
    with speech_job_with_fault_on_both_ranks(recipes, "sum_hangs:15", "5s") as job:
        assert "have waited for each other" in error_of(job.end(status=1))
    assert last_before_abort() == "wait aten::_ctc_loss"


def test_an_all_reduce_that_fails_while_the_ranks_spin_is_reported_before_the_timeout(recipes):
    with speech_job_with_fault_on_both_ranks(recipes, "sum_fails_late:15", "60s") as job:
        assert "NCCL failed: remote error (a planted failure)" in error_of(job.end(status=1))
    assert job.run.column("end", "cause")[-1] == "cluster"
    assert last_before_abort() == "wait aten::_ctc_loss"


def test_an_all_reduce_that_is_only_queued_behind_slow_work_does_not_time_out(recipes):
    # The fault makes the GPU work after the first step's first gradient slice last longer than the timeout.
    keys = recipes["mlp"] | SHORT_RUN | {"reduce.slice_mb": 0.0005, "run.timeout": "5s"}
    assert train_on_device(keys, ranks=2, STANDIN_FAULT="gpu_is_slow:2").status() == "finished"


@pytest.mark.parametrize("keys", [{}, {"run.reproducible": "true"}, {"run.check_every": "1step"}])
def test_the_rank_whose_own_gpu_hangs_is_named(recipes, keys):
    # Kernel 3000 is in the middle of a lane's forward or backward pass, as most of this model's kernels are.
    with job_with_fault(recipes["transformer"] | keys, "gpu_hangs:3000") as job:
        message = error_of(job.end(status=1))
    assert re.search(r"no progress for \S+ from rank 1 on \S+ \(in phase 'waiting for its GPU' of", message)


@pytest.mark.parametrize("victim", [0, 1])
@pytest.mark.parametrize("kernel", [3000, 3010, 3020, 3030])
def test_a_broken_gpu_is_reported_once_though_freeing_its_memory_fails_too(recipes, victim, kernel):
    with job_with_fault(recipes["mlp"], f"gpu_breaks:{kernel}", victim) as job:
        assert "CUDA error: uncorrectable ECC error" in error_of(job.end(status=1))
    assert job.run.column("end", "cause") == ["cluster"]


def test_an_abort_that_hangs_does_not_hide_the_error(recipes):
    with job_with_fault(
        recipes["mlp"] | {"run.timeout": "60s"}, "sum_fails:40", STANDIN_ABORT_HANGS="1"
    ) as job:
        assert "NCCL failed: remote error" in error_of(job.end(status=1))


@pytest.mark.parametrize(
    ("fault", "expected"),
    [
        ("init_fails", "on rank 1: NCCL failed: system error"),
        ("init_hangs", "in phase 'starting NCCL'"),
        ("sum_is_wrong", "a test all-reduce over NCCL counted 3 ranks, not 2"),
    ],
)
def test_a_start_that_goes_wrong_writes_nothing(recipes, fault, expected):
    with job_with_fault(recipes["mlp"], fault, NCCL_DEBUG="WARN") as job:
        done = job.end(status=1)
    assert expected in error_of(done)
    assert ("NCCL WARN a planted failure" in done.stderr) == (fault == "init_fails")
    assert not job.run.folder.exists()


@pytest.mark.parametrize(
    ("network", "port", "warned"),
    [("Socket", "4: ACTIVE", True), ("Socket", "1: DOWN", False), ("IB", "4: ACTIVE", False)],
)
def test_sockets_between_nodes_that_have_a_faster_network_get_a_warning(recipes, network, port, warned):
    cluster = ROOT / "slurm/local-cluster.sh"
    if (check := finish(start(cluster, "--check"))).returncode == 77:
        pytest.skip(check.stderr)
    folder = "/sys/class/infiniband/mlx5_0/ports/1"
    card = in_namespace(
        ["--mount"], f"mount -t tmpfs none /sys/class; mkdir -p {folder}; echo {port} > {folder}/state"
    )
    each_task = [
        *card,
        *as_prefix({"CUDA_VISIBLE_DEVICES": 0}),
        STANDIN,
        *train_flags(recipes["mlp"] | SHORT_RUN),
    ]
    done = execute(cluster, "srun", "-N2", *each_task, env=environment(gpus="", NCCL_NET=network))
    assert f"all-reduce over NCCL 0.0.0 ({network})" in done.stdout
    assert ("socket_fallback" in Run("run").column("warning", "kind")) == warned
    assert ("over TCP sockets, though n1 has the faster network card mlx5_0" in done.stderr) == warned
