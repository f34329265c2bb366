#!/usr/bin/env bash
# Runs a program as a job step on at most RANKS ranks, distributed as slurm/train.sh would distribute them.
#
#   slurm/job/step.sh RANKS PROGRAM [ARGUMENT...]
set -euo pipefail
# shellcheck source=slurm/job/layout.sh
. "$(dirname "$0")/layout.sh"

# Silence choose_layout, because the job script has already printed its messages.
say() { :; }

choose_layout "$1"
srun_in_layout "${@:2}"
