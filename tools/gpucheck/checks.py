"""Lists every check, in the order in which they run."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from bench.peers import COMPILED, EAGER, REDUCE_OVERHEAD
from gpucheck.cases import CASES, EXPORTED_LM, MLP, RESNET, TRANSFORMER, Case, is_new_task_or_model
from gpucheck.context import CheckContext
from gpucheck.contract import check_contract
from gpucheck.device import check_device
from gpucheck.operations import check_operations
from gpucheck.parity import (
    BF16,
    DROPOUT,
    EXTRAS,
    FP32,
    LORA,
    MUON,
    OWN_KERNELS,
    RECOMPUTE,
    SHARDED,
    Variant,
    check_parity,
)
from gpucheck.recipe import check_recipe
from gpucheck.resume import check_fp16, check_resume, check_sharded
from gpucheck.throughput import check_blocking_nccl, check_settings, check_throughput


@dataclass(frozen=True)
class Check:
    name: str
    run: Callable[[CheckContext], str]
    """Runs the check, and returns a short summary. It raises Failure or NotRun if the check does not pass."""
    is_quick: bool = True
    runs_alone: bool = False
    """True for a check that must have the GPUs to itself, such as a timing.

    Other checks may run in parallel.
    """


def parity(case: Case, name: str, variant: Variant) -> Check:
    is_quick = (
        is_new_task_or_model(case) and not variant.dropout and variant not in (LORA, RECOMPUTE, MUON, SHARDED)
    )
    return Check(f"parity/{case.name}/{name}", partial(check_parity, case, variant), is_quick)


def resume(case: Case) -> Check:
    return Check(f"resume/{case.name}", partial(check_resume, case), is_quick=case is TRANSFORMER)


def throughput(peer: str) -> Check:
    return Check(f"throughput/{peer}", partial(check_throughput, peer), peer == EAGER, runs_alone=True)


def all_checks() -> list[Check]:
    """Returns the checks with the most informative first, because the time budget may end before the last."""
    main = [case for case in CASES if is_new_task_or_model(case)]
    others = [case for case in CASES if case not in main]
    return [
        Check("device", check_device, runs_alone=True),
        Check("contract", check_contract, runs_alone=True),
        Check("parity/operations", check_operations),
        resume(TRANSFORMER),
        Check("resume/sharded", check_sharded),
        Check("resume/fp16", check_fp16, is_quick=False),
        *(parity(case, "fp32", FP32) for case in main),
        *(parity(TRANSFORMER, name, variant) for name, variant in EXTRAS.items()),
        *(parity(case, "own-kernels", OWN_KERNELS) for case in (TRANSFORMER, RESNET, EXPORTED_LM)),
        parity(MLP, "dropout", DROPOUT),
        parity(TRANSFORMER, "muon", MUON),
        parity(RESNET, "sharded", SHARDED),
        parity(EXPORTED_LM, "lora", LORA),
        parity(EXPORTED_LM, "recompute", RECOMPUTE),
        *(parity(case, "bf16", BF16) for case in main),
        Check("recipe", check_recipe, runs_alone=True),
        Check("throughput/settings", check_settings, is_quick=False, runs_alone=True),
        throughput(EAGER),
        Check("throughput/nccl-blocking", check_blocking_nccl, is_quick=False, runs_alone=True),
        *(resume(case) for case in main if case is not TRANSFORMER),
        *(parity(case, "fp32", FP32) for case in others),
        *(parity(case, "bf16", BF16) for case in others),
        throughput(REDUCE_OVERHEAD),
        throughput(COMPILED),
    ]
