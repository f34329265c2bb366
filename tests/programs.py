"""Runs dtrain and dtrain-shard, writes datasets for them, and reads their output files."""

import os
import re
import signal
import subprocess
from pathlib import Path

import h5py
import numpy as np

from harness.events import events, sample_log
from harness.programs import flags

ROOT = Path(__file__).resolve().parents[1]
DTRAIN = ROOT / "dtrain"
SHARD = ROOT / "dtrain-shard"
# Open MPI's mpirun and MPICH's share no other flags, so their remaining settings are in the environment.
MPIRUN = ["mpirun", "--bind-to", "none"]
ENVIRONMENT = {
    # A short run spends most of its time loading LibTorch, and a quarter of that on malloc's page faults.
    "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1:glibc.malloc.top_pad=0x1000000",
    # Tests share the cores, so a thread that has no work must not spin.
    "OMP_WAIT_POLICY": "passive",
    "OMPI_MCA_mpi_yield_when_idle": "1",
    # Open MPI 4 and 5 each have their own word for more ranks than cores.
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    # All ranks are on this machine, so the network transports are off. That saves a second at each start.
    "UCX_TLS": "self,sm",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "^tcp,openib,ofi,uct,usnic",
    "OMPI_MCA_osc": "^ucx",
    "CUDA_VISIBLE_DEVICES": "",
}


def start(*command, env=None, **options):
    environment = {
        name: value for name, value in (os.environ | ENVIRONMENT | (env or {})).items() if value is not None
    }
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
    return subprocess.Popen(
        [str(word) for word in command], env=environment, text=True, start_new_session=True, **options
    )


def finish(process, stdin="", timeout=900):
    try:
        out, err = process.communicate(stdin, timeout=timeout)
    except subprocess.TimeoutExpired:
        os.killpg(process.pid, signal.SIGTERM)
        raise
    return subprocess.CompletedProcess(process.args, process.returncode, out, err)


def execute(*command, status=0, stdin="", timeout=900, **options):
    done = finish(start(*command, **options), stdin, timeout)
    assert done.returncode == status, f"{done.stdout}{done.stderr}"
    return done


def launcher(ranks):
    return [*MPIRUN, "-n", ranks] if ranks > 1 else []


def dtrain(*arguments, ranks=1, **options):
    return execute(*launcher(ranks), DTRAIN, *arguments, **options)


def shard(*arguments, **options):
    return execute(SHARD, *arguments, **options)


def error_of(done):
    """Asserts that a program printed exactly one error, and returns its message."""
    parts = re.split(r"dtrain(?:-shard)?: error: ", done.stderr)
    assert len(parts) == 2, done.stderr
    return parts[1]


def train_flags(keys, folder="run"):
    return flags(
        {"run.dir": folder, "run.threads": 1, "schedule.length": "2epochs", "log.every": "1step"} | keys
    )


def train(keys, folder="run", ranks=1):
    return Run(folder, dtrain(*train_flags(keys, folder), ranks=ranks))


def refusal(keys, folder="run", ranks=1, status=2):
    """Starts a run that must fail, and returns its error message."""
    return error_of(dtrain(*train_flags(keys, folder), ranks=ranks, status=status))


class Run:
    def __init__(self, folder, done=None):
        self.folder = Path(folder)
        self.done = done
        self.latest = self.folder / "checkpoints/latest.h5"

    def events(self, kind):
        """Returns the events of one kind, less report findings, which depend on the machine's load."""
        return [event for event in events(self.folder, kind) if "evidence" not in event]

    def findings(self):
        return [event for event in events(self.folder, "warning") if "evidence" in event]

    def column(self, kind, field):
        """Returns one field of every event of a kind."""
        return [event[field] for event in self.events(kind)]

    def status(self):
        return (self.folder / "status").read_text().strip()

    def samples(self):
        return sample_log(self.folder)

    def weights(self):
        return read_group(self.latest, "model")


def read_group(checkpoint, group):
    """Returns the tensors in a group of a checkpoint, such as `model` or `ema`, by name."""
    with h5py.File(checkpoint) as file:
        return {name: values[()] for name, values in file[group].items()}


def assert_same_weights(first, second, tolerance=0):
    assert first.keys() == second.keys()
    for name, values in first.items():
        assert np.isfinite(values).all() or name == "causal", name
        np.testing.assert_allclose(values, second[name], rtol=0, atol=tolerance, err_msg=name)


def read_field(dataset, field):
    """Returns every sample of a field, in dataset order."""
    samples = []
    for path in [dataset] if dataset.is_file() else sorted(dataset.glob("*.h5")):
        with h5py.File(path) as file:
            node = file[field]
            if isinstance(node, h5py.Dataset):
                samples.extend(node[:])
            elif len(node["offsets"]) > 1:
                samples.extend(np.split(node["values"][:], node["offsets"][1:-1]))
    return samples


def write_field(file, name, samples, **options):
    """Writes a list of samples as a ragged field, and an array as a plain dataset."""
    if isinstance(samples, list):
        file.create_dataset(f"{name}/values", data=np.concatenate(samples) if samples else [], **options)
        file[f"{name}/offsets"] = np.cumsum([0, *map(len, samples)])
    else:
        file.create_dataset(name, data=samples, **options)


def write_shards(folder, inputs, targets, sizes=None, **options):
    """Writes plain HDF5 files with h5py, as a user would. `sizes` has the number of samples in each file."""
    folder = Path(folder).absolute()
    folder.mkdir(exist_ok=True)
    first = 0
    for number, size in enumerate(sizes or [len(inputs)]):
        with h5py.File(folder / f"part-{number:03}.h5", "w") as file:
            write_field(file, "input", inputs[first : first + size], **options)
            write_field(file, "target", targets[first : first + size], **options)
        first += size
    return folder


def ragged_pairs(count, seed=0, longest=12):
    """Returns token sequences and their targets.

    A target is its input reversed, less the input's first token.
    """
    random = np.random.default_rng(seed)
    inputs = [random.integers(0, 6, random.integers(1, longest + 1)) for _ in range(count)]
    return inputs, [tokens[:0:-1] for tokens in inputs]


def utterances(count, seed=0, longest=60):
    """Returns speech features of 8 bins and their targets.

    Each target token raises its own bin for 8 frames.
    """
    random = np.random.default_rng(seed)
    inputs = [
        random.normal(size=(random.integers(12, longest + 1), 8)).astype(np.float32) for _ in range(count)
    ]
    targets = [random.integers(0, 5, len(features) // 12) for features in inputs]
    for features, tokens in zip(inputs, targets, strict=True):
        for place, token in enumerate(tokens):
            features[12 * place : 12 * place + 8, token] += 3
    return inputs, targets


def random_images(count, seed=0, classes=3):
    """Returns noise images of 9 by 8 pixels and their labels.

    An image is brighter in the row of its label.
    """
    random = np.random.default_rng(seed)
    labels = random.permutation(count) % classes
    pixels = random.integers(0, 200, (count, 9, 8, 2), dtype=np.uint8)
    pixels[np.arange(count), labels] += 50
    return pixels, labels


def write_idx(path, array):
    codes = {"uint8": 8, "int8": 9, "int16": 11, "int32": 12, "float32": 13, "float64": 14}
    header = bytes([0, 0, codes[array.dtype.name], array.ndim]) + np.array(array.shape, ">u4").tobytes()
    Path(path).write_bytes(header + array.astype(array.dtype.newbyteorder(">")).tobytes())
    return path
