"""The two ways to start ranks: mpirun on this machine, and srun within a job."""

import functools
import os
import re
import socket
import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from harness.process import Failure, execute
from harness.programs import ROOT


class Launcher(Protocol):
    def prefix(self, ranks: int) -> list[str]:
        """Returns the command-line prefix that starts a program on `ranks` ranks."""

    def rendezvous(self, scratch: Path) -> str:
        """Returns a new init_method URL for torch.distributed."""


@functools.cache
def mpirun_is_hydra() -> bool:
    """Returns whether the mpirun on PATH is MPICH's, and not Open MPI's."""
    return "HYDRA" in execute("mpirun", ["mpirun", "--version"])


@dataclass(frozen=True)
class Mpirun:
    cores: int | None = None
    """If set, each rank is bound to this many cores of its own."""
    over_tcp: bool = False
    """Whether the ranks communicate over loopback TCP instead of shared memory."""

    def prefix(self, ranks: int) -> list[str]:
        if mpirun_is_hydra():
            links = "self,tcp UCX_NET_DEVICES=lo MPIR_CVAR_NOLOCAL=1" if self.over_tcp else "self,sm"
            binding = f"core:{self.cores}" if self.cores else "none"
            return f"env UCX_TLS={links} mpirun -n {ranks} --bind-to {binding}".split()
        unbound = "--oversubscribe --bind-to none"
        placement = f"--map-by slot:PE={self.cores} --bind-to core" if self.cores else unbound
        # Leave out Open MPI's network transports, because probing them takes a second at each start.
        links = "tcp,self --mca btl_tcp_if_include lo" if self.over_tcp else "^tcp,openib,ofi"
        return f"mpirun -n {ranks} {placement} --mca pml ob1 --mca btl {links}".split()

    def rendezvous(self, scratch: Path) -> str:
        return (scratch / f"rendezvous-{uuid.uuid4().hex}").as_uri()


class Srun:
    def prefix(self, ranks: int) -> list[str]:
        return [str(ROOT / "slurm/job/step.sh"), str(ranks)]

    def rendezvous(self, scratch: Path) -> str:
        """Returns a TCP address on the job's first node, for rank 0.

        A file would need locks that work across nodes.
        """
        node = execute(
            "scontrol", ["scontrol", "show", "hostnames", os.environ["SLURM_JOB_NODELIST"]]
        ).split()[0]
        record = execute("scontrol", ["scontrol", "show", "node", node])
        if not (address := re.search(r"NodeAddr=(\S+)", record)):
            raise Failure(f"Slurm gives no address for {node}", record)
        # The batch script runs on the first node too, so a port that is free here is free for rank 0.
        with socket.socket() as probe:
            probe.bind(("", 0))
            return f"tcp://{address[1]}:{probe.getsockname()[1]}"
