# shellcheck shell=bash
# Finds the processes of this job's ranks on this node.

# rank_processes MARK: prints the ids of the processes that srun gave DTRAIN_ALLOCATION=MARK, and of their
# children. Every thread is read, because a process whose main thread has exited shows no environment, though
# another thread may be stuck and hold its files.
rank_processes() { printf '%s\n' /proc/[0-9]*/environ /proc/[0-9]*/task/*/environ | with_mark "$1"; }

# running_ranks MARK: prints those of the same processes whose main thread still runs.
running_ranks() { printf '%s\n' /proc/[0-9]*/environ | with_mark "$1"; }

# with_mark MARK: reads paths of environments, and prints the ids of the processes that have the mark. The
# node's name is compared too, because the nodes of slurm/local-cluster.sh share one machine.
with_mark() {
    xargs grep -lsxzF "DTRAIN_ALLOCATION=$1" |
        xargs -r grep -lsxzF "SLURMD_NODENAME=${SLURMD_NODENAME:-}" | cut -d/ -f3 | sort -un || true
}
