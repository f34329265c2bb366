#!/usr/bin/env bash
# Runs a program as a job step on at most RANKS ranks, distributed as slurm/train.sh would distribute them.
#
#   slurm/job/step.sh RANKS PROGRAM [ARGUMENT...]
set -euo pipefail
# shellcheck source=slurm/job/record.sh
. "$(dirname "$0")/record.sh"
# shellcheck source=slurm/job/layout.sh
. "$(dirname "$0")/layout.sh"

# Silence choose_layout, because the job script has already printed its messages.
say() { :; }

die() {
    echo "slurm/job/step.sh: error: $*" >&2
    exit 2
}

own_dtrain=$(dirname "$0")/../../dtrain
dtrain=${DTRAIN:-$own_dtrain}
choose_layout "$1"
srun_in_layout "${@:2}"
