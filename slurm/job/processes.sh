# shellcheck shell=bash
# Finds the processes of this job's ranks on this node.

# rank_processes MARK: prints the ids of the processes that srun gave DTRAIN_ALLOCATION=MARK, and of their
# children. The node's name is compared too, because the nodes of slurm/local-cluster.sh share one machine.
rank_processes() {
    grep -lsxzF "DTRAIN_ALLOCATION=$1" /proc/[0-9]*/environ |
        xargs -r grep -lsxzF "SLURMD_NODENAME=${SLURMD_NODENAME:-}" | cut -d/ -f3 || true
}
