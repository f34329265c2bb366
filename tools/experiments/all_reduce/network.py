"""Times an all-reduce between ranks that each have a network namespace, and a shaped link to one switch."""

import re
import sys
import tempfile
from pathlib import Path

from harness.launchers import Mpirun, mpirun_is_hydra
from harness.process import Failure, execute
from harness.programs import ROOT, python_environment

METHODS = ("dtrain", "MPI_Iallreduce", "gloo")
REPEATS = 3
SUBNET = "10.78.0"


def switch_script(ranks: int, rate: str) -> str:
    """Returns the commands that make the network. Each link carries `rate` in each direction."""
    shaping = f"root tbf rate {rate} burst 256kb latency 20ms"
    lines = [
        "mount -t tmpfs none /run",
        "ip link set lo up",
        "ip link add switch up type bridge",
        f"ip address add {SUBNET}.254/24 dev switch",
    ]
    for rank in range(ranks):
        lines += [
            f"ip netns add rank{rank}",
            f"ip link add port{rank} up master switch type veth peer name cable netns rank{rank}",
            f"ip -n rank{rank} address add {SUBNET}.{rank + 1}/24 dev cable",
            f"ip -n rank{rank} link set lo up",
            f"ip -n rank{rank} link set cable up",
            f"tc qdisc add dev port{rank} {shaping}",
            f"tc -n rank{rank} qdisc add dev cable {shaping}",
        ]
    lines += [
        f"until ip link show port{rank} | grep -q 'state UP'; do sleep 0.1; done" for rank in range(ranks)
    ]
    return "\n".join([*lines, 'exec "$@"'])


def on_shaped_links(ranks: int, rate: str) -> list[str]:
    """Returns the prefix that starts a program on the network, which is private and ends with the program."""
    if mpirun_is_hydra():
        raise Failure("the shaped network needs Open MPI")
    settings = ["GLOO_SOCKET_IFNAME=cable"]
    # The ranks reach mpirun through the switch. PMIx has renamed these two settings.
    for name in ("base", "tcp"):
        settings += [f"PMIX_MCA_ptl_{name}_if_include=switch", f"PMIX_MCA_ptl_{name}_remote_connections=1"]
    mpirun = f"mpirun -n {ranks} --oversubscribe --bind-to none --mca pml ob1 --mca btl tcp,self"
    return [
        *("unshare", "--net", "--mount", "sh", "-ec", switch_script(ranks, rate), "sh"),
        *("env", *settings, *mpirun.split(), "--mca", "btl_tcp_if_include", f"{SUBNET}.0/24"),
        *("sh", "-c", 'exec ip netns exec "rank$OMPI_COMM_WORLD_RANK" "$@"', "sh"),
    ]


def seconds_to_sum(method: str, ranks: int, link: str, megabytes: float) -> float:
    """Returns the shortest of REPEATS all-reduces in one launch, each timed by its slowest rank."""
    launcher = Mpirun().prefix(ranks) if link == "memory" else on_shaped_links(ranks, link)
    with tempfile.TemporaryDirectory() as scratch:
        if method == "gloo":
            program = [
                sys.executable,
                "-m",
                "experiments.all_reduce.gloo",
                Mpirun().rendezvous(Path(scratch)),
            ]
        else:
            program = [str(ROOT / "build/current/all-reduce-time"), method]
        output = execute(
            method, [*launcher, *program, round(megabytes * 1e6 / 4), REPEATS], python_environment()
        )
    return min(map(float, re.findall(r"^seconds (\S+)$", output, re.MULTILINE)))
