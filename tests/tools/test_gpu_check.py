"""The GPU check finds what is wrong, and claims no GPU that it did not use."""

import contextlib
import json
import math
import os
import re
import signal
import subprocess
import time
from pathlib import Path

import pytest

from gpu_check_results import LONG_BUDGET, fake_nvidia_smi, read_results, script
from gpucheck import budget, contract, machine
from gpucheck.budget import Budget
from gpucheck.cases import CASES, MODEL_FILES
from gpucheck.checks import Check, all_checks
from gpucheck.context import Session
from gpucheck.contract import check_contract, parse_test_results
from gpucheck.fast_path import ATEN, NO_GRAPHS, require_fast_path
from gpucheck.parity import relative_error
from gpucheck.report import Report
from gpucheck.runner import run_checks
from harness import process
from harness.launchers import Mpirun
from harness.process import Failure
from programs import DTRAIN, ROOT, dtrain, execute

BUILD = ROOT / "build/current"
TINY = "--model.layers 1 --model.width 16 --model.ffn 16 --batch.tokens 64 --bucket.count 1"


def gpu_check(*arguments, status, gpus=(), **environment):
    environment |= fake_nvidia_smi(*gpus) | {"PYTHONPATH": str(ROOT / "tools")}
    execute(
        "python",
        "-m",
        "gpucheck",
        "--out",
        "out.json",
        *LONG_BUDGET,
        *arguments,
        status=status,
        env=environment,
    )
    return read_results("out.json")


@pytest.mark.quick
def test_every_task_and_model_is_a_case_for_parity_and_resume():
    keys = dtrain("keys").stdout
    for key, attribute in (("task", "task"), ("model.name", "model")):
        choices = set(re.search(rf"^\| `{key}` \|[^|]*: ([^|:]*) \|", keys, re.MULTILINE)[1].split(", "))
        assert choices - {"auto"} == {getattr(case, attribute) for case in CASES} - MODEL_FILES.keys(), (
            "see tools/gpucheck/cases.py"
        )
        for kind in ("parity", "resume"):
            names = " ".join(check.name for check in all_checks() if check.name.startswith(kind))
            assert all(choice in names for choice in choices - {"auto"})


def test_each_check_fails_when_its_fault_is_injected():
    faults = """
        case "$*" in
        eval*) ;;
        */regress-mlp/fp32/run*) fault='--optim.lr 0.0021' ;;
        */regress-mlp/bf16/run*) fault='--run.precision fp32' ;;
        */resume/regress-mlp/resumed*) [[ $* == *stop_after* ]] || fault='--run.seed 1 --accept-changes' ;;
        */recipe/run*) fault='--schedule.length 20steps --decode.max_extra 0' ;;
        */timed-*) fault='--optim.lr 0.03' ;;
        esac
    """
    results, checks = gpu_check(
        *("--quick", "--jobs", 2, "--only", "regress-mlp", "recipe", "eager", "contract"),
        status=1,
        DTRAIN=script("dtrain", f'{faults}\nexec "{DTRAIN}" "$@" $fault'),
        DTRAIN_CONTRACT_TESTS=script("none", f'exec "{BUILD}/contract-tests" "$@" --gtest_filter=None'),
    )
    expected = {
        "contract": "no test ran",
        "parity/regress-mlp/fp32": "weights off by",
        "parity/regress-mlp/bf16": "bf16 was not used",
        "resume/regress-mlp": "step 13, after resuming on other ranks",
        "throughput/eager": "the work differed",
        "recipe": "below the floor",
    }
    failed = {name: check["reason"] for name, check in checks.items() if check["status"] == "failed"}
    assert (results["result"], failed.keys()) == ("failed", expected.keys())
    for name, expected_text in expected.items():
        assert expected_text in failed[name]
    assert "valid at step" in checks["recipe"]["output"]


def test_the_contract_tests_after_a_crash_still_run():
    crash = """
        [[ $* == *A.crashes* ]] || { echo '[ RUN      ] A.crashes'; echo 'last words'; exit 3; }
        printf '%s\\n' '[ RUN      ] A.works' '[       OK ] A.works' '[  PASSED  ] 1 test.'
    """
    contract = gpu_check("--only", "contract", status=1, DTRAIN_CONTRACT_TESTS=script("crash", crash))[1][
        "contract"
    ]
    assert contract["figures"].items() >= {"passed": 1, "failed": ["A.crashes"]}.items()
    assert "last words" in contract["output"]


def test_a_contract_test_that_fails_on_one_rank_is_not_blamed_on_the_next():
    lines = [
        "RUN ] A.a",
        "RUN ] A.a",
        "OK ] A.a",
        "OK ] A.a",
        "RUN ] A.b",
        "RUN ] A.b",
        "OK ] A.b",
        "RUN ] A.c",
    ]
    assert parse_test_results("".join(f"[ {line}\n" for line in lines)) == {"A.a": "passed", "A.b": "failed"}


def test_a_gpu_that_dtrain_cannot_use_is_a_failure_and_not_cpu_mode():
    results, checks = gpu_check("--only", "device", status=1, gpus=["Imagined H100"])
    assert (results["mode"], results["machine"]["gpus"]) == ("gpu", ["GPU 0: Imagined H100"])
    assert checks["device"]["on_gpu"]["status"] == "failed"
    assert "no GPU can be used" in checks["device"]["reason"]


def test_the_test_device_takes_the_gpus_path_but_is_never_called_a_gpu():
    results, checks = gpu_check(
        *("--only", "bf16-gradients", "eager", "nccl"),
        status=0,
        gpus=["Imagined H100"],
        CUDA_VISIBLE_DEVICES="0",
        # Run the stand-in under the name dtrain, so that only its device name can identify it.
        DTRAIN=script("dtrain", f'exec "{BUILD}/dtrain-standin" "$@"'),
    )
    assert (results["mode"], results["ranks_share_a_gpu"]) == ("test device", True)
    assert results["launch_seconds"] > 0
    assert checks["device"]["reason"].endswith("cuda kernels, graphs on")
    assert checks["parity/seq2seq-transformer/bf16-gradients"]["status"] == "passed"
    assert "test device" in checks["throughput/eager"]["reason"]
    assert "two GPUs" in checks["throughput/nccl-blocking"]["reason"]
    assert {check["on_gpu"]["status"] for check in checks.values()} == {"not run"}


def test_the_table_of_operations_passes_on_the_test_device_and_fails_on_a_wrong_kernel():
    programs = {"DTRAIN": str(BUILD / "dtrain-standin"), "CUDA_VISIBLE_DEVICES": "0"}
    contract = script("contract-tests", "exit 1")
    for fault, status, outcome in (("", 0, "passed"), ("wrong_kernel", 1, "failed")):
        few = "--gtest_filter=Gpu/Ops.LayerNormEquals*"
        script("ops-tests", f'STANDIN_FAULT={fault} exec "{BUILD}/ops-tests-standin" "$@" "{few}"')
        checks = gpu_check("--only", "operations", status=status, DTRAIN_CONTRACT_TESTS=contract, **programs)[
            1
        ]
        assert checks["parity/operations"]["status"] == outcome


def test_nccl_is_timed_with_and_without_blocking():
    spy = f"""
        [[ $* == */timed-* ]] || exec "{BUILD}/dtrain-standin" "$@"
        echo "$NCCL_COMM_BLOCKING" >> "{Path("seen").absolute()}"
        exec "{BUILD}/dtrain-standin" "$@" {TINY}
    """
    checks = gpu_check("--only", "nccl", status=0, CUDA_VISIBLE_DEVICES="0,1", DTRAIN=script("dtrain", spy))[
        1
    ]
    speeds = checks["throughput/nccl-blocking"]["figures"]["samples_per_s"]
    assert list(speeds) == ["non-blocking", "blocking"]
    assert all(speed > 0 for (speed,) in speeds.values())
    assert Path("seen").read_text().split() == ["0", "0", "1", "1"]


def test_a_run_without_the_graphs_that_it_should_have_fails():
    eager = script("dtrain", f'exec "{BUILD}/dtrain-standin" "$@" --run.graphs off')
    results, checks = gpu_check("--only", "device", status=1, CUDA_VISIBLE_DEVICES="0", DTRAIN=eager)
    assert (results["mode"], "without CUDA graphs" in checks["device"]["reason"]) == ("test device", True)


@pytest.mark.parametrize(
    ("keys", "environment", "graphs", "kernels", "warning", "fault"),
    [
        ({"task": "seq2seq"}, {}, True, "cuda", "kernel_fallback", "kernel_fallback: why"),
        ({"task": "seq2seq"}, {}, True, "cuda", "graph_fallback", "graph_fallback: why"),
        ({"task": "ctc"}, {}, False, "aten", "kernel_fallback", "kernel_fallback: why"),
        (NO_GRAPHS, {}, True, "cuda", "other", "with CUDA graphs"),
        ({}, ATEN, True, "cuda", "other", "ran the cuda kernels"),
        ({"task": "ctc"}, {}, False, "cuda", "other", None),
        ({"task": "seq2seq"}, {}, True, "aten", "socket_fallback", None),
    ],
)
def test_a_fallback_fails_and_a_build_without_nvcc_does_not(
    keys, environment, graphs, kernels, warning, fault
):
    start = {"event": "start", "device": "cuda:0", "graphs": graphs, "kernels": kernels}
    lines = [start, {"event": "warning", "kind": warning, "message": "why"}]
    Path("metrics.jsonl").write_text("\n".join(map(json.dumps, lines)))
    with pytest.raises(Failure, match=fault) if fault else contextlib.nullcontext():
        require_fast_path(Path(), keys, environment)


@pytest.mark.long
def test_the_checks_of_graphs_kernels_and_fp16_pass_on_the_test_device():
    names = ["resume/seq2seq", "resume/fp16", "own-kernels", "dropout", "settings"]
    tiny = f'[[ $* == */timed-* ]] && small="{TINY}"; exec "{BUILD}/dtrain-standin" "$@" $small'
    checks = gpu_check("--only", *names, status=0, CUDA_VISIBLE_DEVICES="0", DTRAIN=script("dtrain", tiny))[1]
    chosen = [check for check in checks.values() if any(name in check["name"] for name in names)]
    assert [check["status"] for check in chosen] == ["passed"] * 7
    assert "with graphs and without" in checks["resume/seq2seq-transformer"]["reason"]
    assert len(checks["throughput/settings"]["figures"]["samples_per_s"]) == 5


def test_muon_passes_on_the_test_device():
    name, program = "parity/seq2seq-transformer/muon", str(BUILD / "dtrain-standin")
    checks = gpu_check("--only", name, status=0, CUDA_VISIBLE_DEVICES="0", DTRAIN=program)[1]
    assert checks[name]["status"] == "passed"


def test_an_exported_model_passes_on_the_test_device_with_lora_and_recomputation():
    spy = f'echo "$*" >> "{Path("seen").absolute()}"; exec "{BUILD}/dtrain-standin" "$@"'
    names = ["parity/lm-exported/lora", "parity/lm-exported/recompute"]
    checks = gpu_check("--only", *names, status=0, CUDA_VISIBLE_DEVICES="0", DTRAIN=script("dtrain", spy))[1]
    assert [checks[name]["status"] for name in names] == ["passed"] * 2
    assert any("_lora_" in name for name in checks[names[0]]["figures"]["furthest_tensors"])
    recomputing = [line for line in Path("seen").read_text().splitlines() if "--model.recompute" in line]
    assert {"--run.device cuda" in line for line in recomputing} == {True}


class Direct(Mpirun):
    def prefix(self, ranks):
        return []


def run_with(limits, checks, jobs=1):
    session = Session(
        Direct(),
        nodes=1,
        available_ranks=0,
        device="cpu",
        scratch=Path.cwd(),
        quick=False,
        budget=limits,
        jobs=jobs,
    )
    report = Report(Path("out.json"), session, {}, {check.name: "waiting" for check in checks})
    assert read_results("out.json")[0]["result"] == "incomplete"
    run_checks(checks, session, report)
    report.finish()
    return read_results("out.json")


def shell(name, text):
    return Check(name, lambda context: context.launch(name, ["sh", "-c", text], ranks=1))


def is_gone(id_file):
    state = Path("/proc", Path(id_file).read_text().strip(), "stat")
    return not state.exists() or ") Z " in state.read_text()


@pytest.fixture
def hang(tmp_path, monkeypatch):
    """Returns shell code that hangs.

    Deadlines wait until a command has reached it, however slow the machine is.
    """
    mark, wait = tmp_path / "hung", process._wait

    def wait_for_the_hang_first(command, deadline):
        while not mark.exists() and command.poll() is None:
            time.sleep(0.01)
        return wait(command, deadline)

    monkeypatch.setattr(process, "_wait", wait_for_the_hang_first)
    return f"touch {mark}; exec sleep 600"


def test_a_hung_check_is_ended_and_fails_and_the_next_check_sees_that_in_the_results_file(
    tmp_path, monkeypatch, hang
):
    monkeypatch.setattr(budget, "SLACK_S", 1)
    checks = [
        shell("hangs", f"echo $$ > {tmp_path}/id; echo stuck here; {hang}"),
        Check("breaks", lambda context: {}["loss"]),
        Check("looks", lambda context: read_results("out.json")[1]["hangs"]["status"]),
    ]
    results, checks = run_with(Budget(time.monotonic() + 600, launches=[0.1]), checks)
    hangs, breaks, looks = checks.values()
    assert (results["result"], "deadline" in hangs["reason"]) == ("failed", True)
    assert "stuck here\n" in hangs["output"]
    assert is_gone("id")
    assert (breaks["status"], "KeyError" in breaks["output"]) == ("failed", True)
    assert (looks["status"], looks["reason"]) == ("passed", "failed")


@pytest.mark.parametrize("launch", [1, 5, 20, 60])
def test_a_launch_has_room_for_a_slow_start_and_a_hang_leaves_time_for_other_checks(launch):
    limits = Budget(time.monotonic() + 460)
    assert launch < limits.hang_timeout() < 460
    limits.launches.append(launch)
    assert 3 * launch + 30 < limits.hang_timeout() < 460 - launch


def test_what_a_slow_start_leaves_undone_is_out_of_time_and_not_failed():
    # This start-up takes longer than the budget, but far less than the hang timeout.
    results, checks = gpu_check(
        *("--budget", 1, "--only", "parity"),
        status=3,
        DTRAIN=script("dtrain", "[[ $1 == --version ]] || exec sleep 20"),
    )
    assert results["result"] == "out of time"
    assert {check["status"] for check in checks.values()} == {"out of time", "not run"}
    assert checks["parity/regress-mlp/fp32"]["reason"] == "the budget ended before its turn"


@pytest.mark.parametrize(("first", "status"), [("OK", "out of time"), ("FAILED", "failed")])
def test_the_end_of_the_budget_neither_blames_a_contract_test_nor_hides_one(first, status, monkeypatch, hang):
    lines = f"printf '[ %s\\n' 'RUN ] A.a' '{first} ] A.a' 'RUN ] A.b'; {hang}"
    monkeypatch.setattr(contract, "CONTRACT_TESTS", Path(script("tests", lines)))
    limits = Budget(time.monotonic() + 600)

    def with_a_second_left(context):
        limits.end = time.monotonic() + 1
        return check_contract(context)

    found = run_with(limits, [Check("contract", with_a_second_left)])[1]["contract"]
    assert (found["status"], "A.b" in found["reason"]) == (status, False)


def test_checks_run_in_parallel_but_a_timed_one_has_the_machine_to_itself(tmp_path):
    meet = (
        f"cd {tmp_path}; touch {{0}}.began; until [ -e {{1}}.began ]; do sleep 0.02; done; touch {{0}}.ended"
    )
    checks = [
        shell("a", meet.format("a", "b")),
        shell("b", meet.format("b", "a")),
        Check("timed", lambda _: " ".join(sorted(map(str, Path().glob("*.ended")))), runs_alone=True),
        shell("c", meet.format("c", "a")),
    ]
    results, checks = run_with(Budget(time.monotonic() + 60), checks, jobs=2)
    assert (results["result"], checks["timed"]["reason"]) == ("passed", "a.ended b.ended")


def test_a_signal_ends_the_launches_that_run_in_parallel(tmp_path):
    note = f"cd {tmp_path}; echo $$ > id.part; mv id.part id"
    hang = f'case "$*" in */reference-*) {note}; exec sleep 600 ;; esac'
    environment = os.environ | fake_nvidia_smi() | {"PYTHONPATH": str(ROOT / "tools")}
    environment["DTRAIN"] = script("dtrain", f'{hang}\nexec "{DTRAIN}" "$@"')
    command = ["python", "-m", "gpucheck", "--out", "out.json", "--jobs", "2", "--only", "regress-mlp/"]
    with subprocess.Popen([*command, *LONG_BUDGET], env=environment) as check:
        while not Path("id").exists() and check.poll() is None:
            time.sleep(0.05)
        check.send_signal(signal.SIGTERM)
        assert check.wait(60) == 1
    assert is_gone("id")
    assert read_results("out.json")[0]["result"] == "incomplete"


@pytest.mark.parametrize(
    ("gpus", "jobs"),
    [(["Default, 80000"], 6), (["Default, 9000"], 2), (["Default, 80000", "Exclusive_Process, 80000"], 1)],
)
def test_launches_share_a_gpu_only_as_far_as_it_allows(gpus, jobs, monkeypatch):
    monkeypatch.setattr(machine, "_output_lines", lambda *_: gpus)
    monkeypatch.setattr(machine, "_free_host_mib", lambda: 1e6)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64))
    assert machine.max_parallel_checks(len(gpus)) == jobs


@pytest.mark.parametrize("got", [[1, None], [1, math.nan], [math.nan, 2], [1], []])
def test_a_loss_that_is_missing_or_not_a_number_is_no_match(got):
    assert relative_error([1, 2], got) == math.inf


@pytest.mark.parametrize(
    ("arguments", "expected_text"),
    [
        (["--only", "speed"], "throughput/eager"),
        (["--out", "missing/out.json"], "a folder that you can write to"),
    ],
)
def test_bad_arguments_are_refused_with_the_remedy(arguments, expected_text):
    done = execute("python", "-m", "gpucheck", *arguments, status=2, env={"PYTHONPATH": str(ROOT / "tools")})
    assert expected_text in done.stderr
