#!/usr/bin/env bash
# Trains with dtrain as a Slurm job. Flags before the script are sbatch's; those after it are dtrain's.
#
#   sbatch slurm/train.sh
#   sbatch --nodes 4 --gpus-per-node 8 --cpus-per-gpu 4 slurm/train.sh --config configs/fashion.ini
#
# Without --nodes it takes at most two nodes, whatever else is asked for.
# It starts one rank for each GPU. Without GPUs it starts the tasks that sbatch was asked for, or else
# one on each node. It needs no network: run tools/setup.sh beforehand. Put your cluster's modules and
# settings in slurm/site.sh.
#
# After a crash or the death of a node, the run restarts on the nodes that are left. DTRAIN_SPARES (0)
# keeps that many of the job's nodes idle, to take a dead node's place.
# After a time limit or a preemption, the job queues itself again until the run is finished.
# scancel ends it for good. DTRAIN_RETRIES (3) caps the retries that bring no new checkpoint.
# docs/slurm.md has the rest.

#SBATCH --job-name=dtrain
#SBATCH --nodes=1-2
#SBATCH --requeue
#SBATCH --no-kill
#SBATCH --open-mode=append
set -euo pipefail

# A log that is closed or full must not keep the job from queueing itself again.
say() { printf 'slurm/train.sh: %s\n' "$*" || true; }

die() {
    say "error: $*" >&2
    exit 2
}

if [[ ${1:-} == -h || ${1:-} == --help ]]; then
    sed -n '2,/^$/s/^# \{0,1\}//p' "$0"
    exit
fi
[[ -n ${SLURM_JOB_ID:-} ]] || die "this is a job script. Submit it with: sbatch slurm/train.sh"

# Under sbatch, $0 is a copy in Slurm's spool folder, so the checkout is found from the submitted command.
find_checkout() {
    local submitted folder
    submitted=$(scontrol show job "$SLURM_JOB_ID" 2>/dev/null | sed -n 's|^ *Command=\(.*\)/slurm/train\.sh.*|\1|p' | head -n 1) || true
    for folder in "${DTRAIN_ROOT:-}" "$(dirname "$0")/.." "$submitted" "${SLURM_SUBMIT_DIR:-}" "${SLURM_SUBMIT_DIR:-.}/.."; do
        [[ -n $folder && -f $folder/slurm/job/launch.sh ]] && (cd "$folder" && pwd) && return
    done
    return 1
}

stop_wanted=false
trap 'stop_wanted=true' USR1 USR2 HUP INT QUIT TERM
root=$(trap '' USR1 USR2 HUP INT QUIT TERM && find_checkout) ||
    die "cannot find dtrain's checkout. Submit from it, or name it in DTRAIN_ROOT."
# shellcheck source=slurm/job/launch.sh
. "$root/slurm/job/launch.sh"
