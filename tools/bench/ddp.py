"""The benchmark's peer: PyTorch DDP with the weights, batches and learning rates of a dtrain run.

Start it with mpirun or srun. DDP gets every advantage that does not change the result: its batches are
collated before timing starts, and it knows each step's global count in advance, whereas dtrain reads its data
and all-reduces the count as it trains.
"""

import argparse
import copy
import itertools
import json
import os
import resource
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch._dynamo import config as dynamo_config
from torch._inductor import config as inductor_config
from torch.amp.grad_scaler import GradScaler
from torch.fx.experimental import _config as shape_config
from torch.nn.parallel import DistributedDataParallel

from bench import graphs
from bench.flops import count_flops
from bench.peers import COMPILED, EAGER, PEERS, REDUCE_OVERHEAD
from bench.shapes import pad_to_bucket_shapes
from harness.events import events
from twins.run import Batch, ReferenceRun, read_lane_samples

HALF_DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}
SIDE_STREAM_MIN_BYTES = 1 << 20
"""A smaller batch takes less time to copy to the GPU than Python takes to switch streams."""


@dataclass(frozen=True)
class Step:
    tensors: list[Tensor]
    """The model's inputs, followed by the target."""
    weight: float
    """The factor on this rank's summed loss that makes DDP's average over ranks the global mean."""
    count: float
    """The number of items that the loss is summed over. Like `samples`, it is the total over all ranks."""
    samples: int
    lr: float

    @property
    def shapes(self) -> tuple[torch.Size, ...]:
        return tuple(tensor.shape for tensor in self.tensors)


class SummedLoss(nn.Module):
    """The model and its loss as one module, so that the compiler sees both."""

    def __init__(self, reference: ReferenceRun, precision: str = "fp32") -> None:
        super().__init__()
        self.model, self.summed_loss, self.half_type = (
            reference.model,
            reference.summed_loss,
            HALF_DTYPES.get(precision),
        )

    def forward(self, *tensors: Tensor) -> Tensor:
        if tensors[0].dtype == torch.uint8:
            tensors = (tensors[0] / 255, *tensors[1:])
        with torch.autocast(tensors[0].device.type, self.half_type, enabled=self.half_type is not None):
            return self.summed_loss(self.model(*tensors[:-1]), Batch(tensors[:-1], tensors[-1], 0))


def compile_for(task: str, module: SummedLoss, steps: list[Step]) -> None:
    if task == "detect":
        # Compile the model and the loss separately. The number of objects varies, and would otherwise make
        # the whole network's shapes dynamic.
        dynamo_config.recompile_limit = 64
        module.model.compile(dynamic=False)
        module.summed_loss = torch.compile(module.summed_loss, dynamic=False)
        return
    if len({step.shapes for step in steps}) == 1:
        module.compile(dynamic=False)
        return
    # With duck shaping, two lengths that are equal in the first batch share a symbol, which forces a
    # recompile.
    shape_config.use_duck_shape = False
    # Inductor's layout optimization fails on the Conformer's dynamic feature maps, which are channels-last
    # already.
    inductor_config.layout_optimization = task != "ctc"
    module.compile(dynamic=True if task in ("seq2seq", "ctc") else None)


def compile_with_graphs(
    task: str, module: SummedLoss, steps: list[Step], static_shapes: int
) -> list[list[int]]:
    """Compiles the module for CUDA graphs.

    Up to `static_shapes` batch shapes each get their own kernels, and the result is empty. More shapes share
    dynamic kernels, and the result lists the axes that vary in each tensor.
    """
    count = len({step.shapes for step in steps})
    graphs.allow_shapes(count)
    if count <= static_shapes:
        module.compile(mode=REDUCE_OVERHEAD, dynamic=False)
        return []
    shape_config.use_duck_shape = False
    inductor_config.layout_optimization = task != "ctc"
    module.compile(mode=REDUCE_OVERHEAD)
    return graphs.varying_axes([step.tensors for step in steps])


def init_process_group(kind: str, rendezvous: str) -> torch.device:
    # Prefer mpirun's variables: under mpirun in a Slurm job, Slurm's are set too but do not describe the
    # ranks.
    names = ("SLURM_PROCID", "SLURM_NTASKS", "SLURM_LOCALID")
    if "OMPI_COMM_WORLD_RANK" in os.environ:
        names = ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK")
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    elif "MPI_LOCALRANKID" in os.environ:
        names = ("PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID")
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    rank, ranks, rank_on_node = (int(os.environ[name]) for name in names)
    if kind == "cpu":
        dist.init_process_group("gloo", rendezvous, rank=rank, world_size=ranks)
        return torch.device("cpu")
    if not torch.cuda.is_available():
        raise SystemExit(f"error: PyTorch {torch.__version__} finds no GPU that it can use.")
    device = torch.device("cuda", rank_on_node % torch.cuda.device_count())
    torch.cuda.set_device(device)
    dist.init_process_group("nccl", rendezvous, rank=rank, world_size=ranks, device_id=device)
    return device


def add_launch_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--threads", type=int, required=True)
    parser.add_argument("--rendezvous", required=True, help="a file:// or tcp:// URL that is not in use")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--precision", choices=["fp32", "tf32", *HALF_DTYPES], default="fp32")


def set_up_rank(args: argparse.Namespace) -> torch.device:
    torch.set_num_threads(args.threads)
    device = init_process_group(args.device, args.rendezvous)
    if device.type == "cuda":
        torch.backends.cudnn.benchmark = True
        torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = args.precision != "fp32"
    return device


def report_and_exit(result: Mapping[str, object]) -> NoReturn:
    """Prints the result on rank 0, and exits the process."""
    if dist.get_rank() == 0:
        print(f"result {json.dumps(result)}", flush=True)
    dist.barrier()
    # Skip destructors: DDP's holds the GIL while joining a gloo thread that may need the GIL, and both then
    # hang.
    os._exit(0)


def wrap_in_ddp(module: nn.Module) -> nn.Module:
    if dist.get_world_size() == 1 and next(module.parameters()).is_cuda:
        return module
    # With no device_ids, DDP does not move the inputs, which saves it a pass over them.
    return DistributedDataParallel(
        module, broadcast_buffers=False, gradient_as_bucket_view=True, static_graph=True
    )


def read_steps(run: Path, reference: ReferenceRun, device: torch.device, fixed_shapes: bool) -> list[Step]:
    rank, ranks = dist.get_rank(), dist.get_world_size()
    # An epoch's last step may leave a lane empty. DDP still needs a backward pass, so that rank trains on
    # sample 0 with a weight of 0.
    rank_positions = [lanes[rank] if rank < len(lanes) else [] for lanes in read_lane_samples(run)]
    source = reference.spec["input"]
    is_bytes = (
        reference.task in ("classify", "regress") and source["type"] == "uint8" and not source.get("encoded")
    )
    batches = []
    for positions in rank_positions:
        batch = reference.batch(positions or [0])
        batches.append([*batch.inputs, batch.target])
        if is_bytes and device.type == "cuda":
            # Upload pixels as bytes, as dtrain does.
            batches[-1][0] = (batch.inputs[0] * 255).round().byte()
    if fixed_shapes:
        buckets = [lanes[min(rank, len(lanes) - 1)] for lanes in read_lane_samples(run, "bucket")]
        batches = pad_to_bucket_shapes(reference.task, batches, buckets)
    steps = []
    for positions, tensors, event in zip(rank_positions, batches, events(run, "step"), strict=True):
        if device.type == "cuda":
            tensors[:] = [tensor.contiguous().pin_memory() for tensor in tensors]
        count = event["count"]
        steps.append(Step(tensors, ranks / count if positions else 0, count, event["samples"], event["lr"]))
    return steps


def make_uploader(device: torch.device, example: Step) -> Callable[[Step], list[Tensor]]:
    """Returns a function that copies a batch to the device.

    A large batch is copied on a separate stream, while the GPU is still computing the previous step.
    """

    def upload(step: Step) -> list[Tensor]:
        return [tensor.to(device, non_blocking=True) for tensor in step.tensors]

    if device.type != "cuda" or example.tensors[0].nbytes < SIDE_STREAM_MIN_BYTES:
        return upload
    copy_stream, compute_stream = torch.cuda.Stream(), torch.cuda.current_stream()

    def upload_ahead(step: Step) -> list[Tensor]:
        with torch.cuda.stream(copy_stream):
            tensors = upload(step)
        compute_stream.wait_stream(copy_stream)
        for tensor in tensors:
            tensor.record_stream(compute_stream)
        return tensors

    return upload_ahead


def synchronize(device: torch.device) -> float:
    """Waits for all ranks and for this rank's device, and returns the time."""
    dist.barrier()
    if device.type == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter()


@dataclass(frozen=True)
class TrainingLoop:
    model: nn.Module
    reference: ReferenceRun
    device: torch.device
    precision: str
    has_graphs: bool

    def train(
        self, steps: list[Step], warmup: int, dynamic_axes: Sequence[list[int]] = ()
    ) -> dict[str, float]:
        """Trains on `steps`, and returns the throughput and mean loss of those after `warmup`.

        The loop reads nothing back from the device: the fused optimizer skips an overflowed step there.
        """
        device, upload = self.device, make_uploader(self.device, steps[0])
        optimizer = self.reference.make_optimizer(fused=True)
        scaler = GradScaler(device.type, enabled=self.precision == "fp16")
        parameters, clip = (
            list(self.reference.model.parameters()),
            self.reference.config.getfloat("optim", "clip"),
        )
        start = first_done = 0.0
        losses = torch.zeros((), device=device)
        for number, step in enumerate(steps):
            if number == warmup:
                losses.zero_()
                start = synchronize(device)
            if self.has_graphs:
                torch.compiler.cudagraph_mark_step_begin()
            tensors = upload(step)
            if dynamic_axes:
                graphs.mark_dynamic(tensors, dynamic_axes)
            loss = self.model(*tensors)
            scaler.scale(loss * step.weight).backward()
            if clip > 0:
                scaler.unscale_(optimizer)
                nn.utils.clip_grad_norm_(parameters, clip, foreach=True)
            for group in optimizer.param_groups:
                group["lr"] = step.lr
            scaler.step(optimizer)
            scaler.update()
            optimizer.zero_grad()
            if step.weight:
                losses += loss.detach()
            first_done = first_done or time.time()
        seconds = synchronize(device) - start
        dist.all_reduce(losses)
        return {
            "samples_per_s": sum(step.samples for step in steps[warmup:]) / seconds,
            "loss": float(losses) / sum(step.count for step in steps[warmup:]),
            "first_step_at": first_done - seconds / len(steps[warmup:]),
        }

    def warm_up_all_shapes(self, steps: list[Step], dynamic_axes: Sequence[list[int]]) -> dict[str, float]:
        """Trains on every batch shape to finish compiling and recording, then restores the weights."""
        initial_weights = copy.deepcopy(self.reference.model.state_dict())
        by_shape = {step.shapes: step for step in steps}
        max_steps = torch.tensor(
            len(by_shape) * (graphs.PASSES if self.has_graphs else 1), device=self.device
        )
        dist.all_reduce(max_steps, dist.ReduceOp.MAX)
        # All ranks must take the same number of steps. The last one is timed, to estimate the start-up time.
        repeated = list(itertools.islice(itertools.cycle(by_shape.values()), int(max_steps) + 1))
        result = self.train(repeated, int(max_steps), dynamic_axes)
        self.reference.model.load_state_dict(initial_weights)
        return result


def operations_per_sample(module: nn.Module, steps: list[Step], device: torch.device) -> float:
    """Counts the FLOPs per sample of matrix multiplies and convolutions, eagerly and with padding."""
    by_shape: dict[tuple[torch.Size, ...], int] = {}
    total = torch.zeros((), dtype=torch.float64, device=device)
    for step in steps:
        if step.shapes not in by_shape:
            by_shape[step.shapes] = count_flops(module, [tensor.to(device) for tensor in step.tensors])
        total += by_shape[step.shapes]
    dist.all_reduce(total)
    return float(total) / sum(step.samples for step in steps)


def resident_mb() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize() / 2**20


def reader_of_runs(huggingface: str | None) -> Callable[[Path], ReferenceRun]:
    if not huggingface:
        return ReferenceRun
    # Import this late: it needs transformers, and the other workloads must run with PyTorch alone.
    from bench.huggingface import HuggingFaceRun

    return lambda checkpoint: HuggingFaceRun(checkpoint, huggingface)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "run", type=Path, help="a run with log.samples, log.every 1step and a checkpoint at step 0"
    )
    parser.add_argument("--warmup", type=int, required=True, help="steps before the clock starts")
    add_launch_flags(parser)
    parser.add_argument("--peer", choices=PEERS["cuda"], default=EAGER)
    parser.add_argument(
        "--static-shapes", type=int, default=1, help="the most batch shapes to compile separately"
    )
    parser.add_argument("--count", action="store_true", help="afterwards, count the FLOPs per sample")
    parser.add_argument("--huggingface", help="the model in huggingface.py that the run's was exported from")
    args = parser.parse_args()

    device, read_run = set_up_rank(args), reader_of_runs(args.huggingface)
    # A real program would not preload all its data, so the time and memory of that are subtracted from DDP's.
    began, before = time.time(), resident_mb()
    reference = read_run(args.run / "checkpoints/step-00000000.h5")
    has_graphs = args.peer == REDUCE_OVERHEAD
    steps = read_steps(args.run, reference, device, fixed_shapes=has_graphs)
    weights_mb = sum(values.nbytes for values in reference.model.state_dict().values()) / 2**20
    reading_s, data_mb = time.time() - began, resident_mb() - before - weights_mb
    reference.model.to(device)

    module, dynamic_axes = SummedLoss(reference, args.precision), []
    if args.peer == COMPILED:
        compile_for(reference.task, module, steps)
    if has_graphs:
        dynamic_axes = compile_with_graphs(reference.task, module, steps, args.static_shapes)
    loop = TrainingLoop(wrap_in_ddp(module), reference, device, args.precision, has_graphs)
    warmup_result = {}
    if args.peer != EAGER:
        warmup_result = loop.warm_up_all_shapes(steps, dynamic_axes)
        torch.compiler.set_stance("fail_on_recompile")
    recordings_before = graphs.recording_count()
    result = loop.train(steps, args.warmup)
    if (
        has_graphs
        and device.type == "cuda"
        and (problem := graphs.replay_problem(reference.task, recordings_before))
    ):
        raise SystemExit(f"error: {problem}.")
    result["first_step_at"] = (warmup_result or result)["first_step_at"] - reading_s
    memory = torch.tensor(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024 - data_mb, device=device)
    dist.all_reduce(memory, dist.ReduceOp.MAX)
    result["memory_mb"] = float(memory)
    if args.count:
        reference.model = copy.deepcopy(reference.model)
        result["operations"] = operations_per_sample(SummedLoss(reference), steps[args.warmup :], device)
    report_and_exit(result)


if __name__ == "__main__":
    main()
