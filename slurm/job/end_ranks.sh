#!/usr/bin/env bash
# Kills what is left of a failed launch on this node, and prints the node's name once all of it is gone. A
# rank that lived on would hold its GPU, or the lock of the run's folder.
#
#   slurm/job/end_ranks.sh MARK
set -euo pipefail
# shellcheck source=slurm/job/processes.sh
. "$(dirname "$0")/processes.sh"

for process in $(rank_processes "$1"); do
    while kill -KILL "$process" 2>/dev/null; do sleep 0.1; done
done
echo "$SLURMD_NODENAME"
