"""The GPU check finds what is wrong, and claims no GPU that it did not use."""

import math
import re
import time
from pathlib import Path

import pytest

from check_results import PATIENTLY, driver_lists, read_results, script
from gpucheck.cases import CASES, TORCHSCRIPT
from gpucheck.checks import Check, all_checks
from gpucheck.contract import verdicts_in
from gpucheck.parity import relative_error
from gpucheck.report import Report
from gpucheck.runner import allowance, run_checks
from gpucheck.trial import Session
from harness.launchers import Mpirun
from programs import DTRAIN, ROOT, dtrain, execute

BUILD = ROOT / "build/current"


def gpu_check(*arguments, status, gpus=(), **environment):
    environment |= driver_lists(*gpus) | {"PYTHONPATH": str(ROOT / "tools")}
    execute(
        "python",
        "-m",
        "gpucheck",
        "--out",
        "out.json",
        *PATIENTLY,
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
        assert choices - {"auto"} == {getattr(case, attribute) for case in CASES} - {TORCHSCRIPT}, (
            "see tools/gpucheck/cases.py"
        )
        for kind in ("parity", "resume"):
            names = " ".join(check.name for check in all_checks() if check.name.startswith(kind))
            assert all(choice in names for choice in choices - {"auto"})


def test_each_check_fails_when_its_fault_is_planted():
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
        *("--quick", "--only", "regress-mlp", "recipe", "eager", "contract"),
        status=1,
        DTRAIN=script("dtrain", f'{faults}\nexec "{DTRAIN}" "$@" $fault'),
        DTRAIN_CONTRACT_TESTS=script("none", f'exec "{BUILD}/contract-tests" "$@" --gtest_filter=None'),
    )
    expected = {
        "contract": "no test ran",
        "parity/regress-mlp/fp32": "weights off by",
        "parity/regress-mlp/bf16": "bf16 was not used",
        "resume/regress-mlp": "step 9, after resuming on other ranks",
        "throughput/eager": "the work differed",
        "recipe": "below the floor",
    }
    failed = {name: check["reason"] for name, check in checks.items() if check["status"] == "failed"}
    assert (results["result"], failed.keys()) == ("failed", expected.keys())
    for name, words in expected.items():
        assert words in failed[name]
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
    assert verdicts_in("".join(f"[ {line}\n" for line in lines)) == {"A.a": "passed", "A.b": "failed"}


def test_a_gpu_that_dtrain_cannot_use_is_a_failure_and_not_cpu_mode():
    results, checks = gpu_check("--only", "device", status=1, gpus=["Imagined H100"])
    assert (results["mode"], results["machine"]["gpus"]) == ("gpu", ["GPU 0: Imagined H100"])
    assert checks["device"]["on_gpu"]["status"] == "failed"
    assert "no GPU can be used" in checks["device"]["reason"]


def test_the_test_device_takes_the_gpus_path_but_is_never_called_a_gpu():
    results, checks = gpu_check(
        *("--only", "bf16-gradients", "eager"),
        status=0,
        gpus=["Imagined H100"],
        CUDA_VISIBLE_DEVICES="0",
        # Under another name, so that only what it says of itself can give it away.
        DTRAIN=script("dtrain", f'exec "{BUILD}/dtrain-standin" "$@"'),
    )
    assert (results["mode"], results["ranks_share_a_gpu"]) == ("test device", True)
    assert checks["parity/seq2seq-transformer/bf16-gradients"]["status"] == "passed"
    assert "test device" in checks["throughput/eager"]["reason"]
    assert {check["on_gpu"]["status"] for check in checks.values()} == {"not run"}


def test_a_hang_is_ended_and_reported_and_the_next_check_finds_it_on_disk(tmp_path):
    hang = ["sh", "-c", f"echo $$ > {tmp_path}/id; echo stuck here; exec sleep 600"]
    checks = [
        Check("hangs", lambda trial: trial.launch("sleep", hang, ranks=1), 1, 8),
        Check("breaks", lambda trial: {}["loss"], 1, 4),
        Check("looks", lambda trial: read_results("out.json")[1]["hangs"]["status"], 1, 4),
    ]
    session = Session(Mpirun(), nodes=1, offered=0, device="cpu", scratch=tmp_path, quick=False, patience=1)
    report = Report(tmp_path / "out.json", session, {}, {check.name: "waiting" for check in checks})
    assert read_results("out.json")[0]["result"] == "incomplete"
    run_checks(checks, session, report, time.monotonic() + 600)

    hangs, breaks, looks = read_results("out.json")[1].values()
    assert "deadline" in hangs["reason"]
    assert "stuck here\n" in hangs["output"]
    state = Path("/proc", Path("id").read_text().strip(), "stat")
    assert not state.exists() or ") Z " in state.read_text()
    assert (breaks["status"], "KeyError" in breaks["output"]) == ("failed", True)
    assert (looks["status"], looks["reason"]) == ("passed", "failed")


def test_if_every_check_hangs_each_still_has_its_time_within_eight_minutes():
    checks, left = all_checks(), 460
    for index, check in enumerate(checks):
        seconds = allowance(checks[index:], left, patience=1)
        assert seconds > 0.9 * check.reserved
        left -= seconds
    assert left > -1e-6


@pytest.mark.parametrize("got", [[1, None], [1, math.nan], [math.nan, 2], [1], []])
def test_a_loss_that_is_missing_or_not_a_number_is_no_match(got):
    assert relative_error([1, 2], got) == math.inf


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--only", "speed"], "throughput/eager"),
        (["--out", "missing/out.json"], "a folder that you can write to"),
    ],
)
def test_bad_arguments_are_refused_with_the_remedy(arguments, words):
    done = execute("python", "-m", "gpucheck", *arguments, status=2, env={"PYTHONPATH": str(ROOT / "tools")})
    assert words in done.stderr
