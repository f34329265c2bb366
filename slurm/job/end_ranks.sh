#!/usr/bin/env bash
# Kills what is left of a failed launch on this node, and prints the node's name once all of it is gone. A
# rank that lived on would hold its GPU, or the lock of the run's folder.
#
#   slurm/job/end_ranks.sh MARK
set -euo pipefail
# shellcheck source=slurm/job/processes.sh
. "$(dirname "$0")/processes.sh"

# A dying process loses its environment before it closes its files, so wait for its id to go. Then look again,
# for children that were started meanwhile.
while mapfile -t processes < <(rank_processes "$1") && ((${#processes[@]})); do
    kill -KILL "${processes[@]}" 2>/dev/null || true
    for process in "${processes[@]}"; do
        while kill -0 "$process" 2>/dev/null; do sleep 0.1; done
    done
done
echo "$SLURMD_NODENAME"
