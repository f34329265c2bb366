#!/usr/bin/env bash
# Converts data with dtrain-shard as a Slurm job. Flags before the script are sbatch's; those after it are
# dtrain-shard's.
#
#   sbatch --array 1-16 --cpus-per-task 32 slurm/shard.sh audio LibriSpeech/train-* --out data/train
#
# Each array task converts one part of the data, and the last to finish writes the shards. The shards are the
# same for any number of parts. If a task fails or runs out of time, submit the same command again, with any
# array or none: it reuses the finished work. --out must be on a file system that all nodes share.

#SBATCH --job-name=dtrain-shard
#SBATCH --nodes=1
#SBATCH --ntasks=1
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail

die() {
    printf 'slurm/shard.sh: error: %s\n' "$*" >&2
    exit 2
}

if [[ ${1:--h} == -h || $1 == --help ]]; then
    sed -n '2,/^$/s/^# \{0,1\}//p' "$0"
    exit
fi
[[ -n ${SLURM_JOB_ID:-} ]] || die "this is a job script. Submit it with: sbatch --array 1-8 slurm/shard.sh KIND SOURCE --out DIR"

# Under sbatch, $0 is a copy in Slurm's spool folder, so the checkout is found from the submitted command.
submitted=$(scontrol show job "$SLURM_JOB_ID" 2>/dev/null | sed -n 's|^ *Command=\(.*\)/slurm/shard\.sh.*|\1|p' | head -n 1) || true
root=''
for folder in "${DTRAIN_ROOT:-}" "$(dirname "$0")/.." "$submitted" "${SLURM_SUBMIT_DIR:-}" "${SLURM_SUBMIT_DIR:-.}/.."; do
    [[ -n $folder && -f $folder/slurm/job/environment.sh ]] && root=$(cd "$folder" && pwd) && break
done
[[ -n $root ]] || die "cannot find dtrain's checkout. Submit from it, or name it in DTRAIN_ROOT."
# shellcheck source=slurm/job/environment.sh
. "$root/slurm/job/environment.sh"

first=${SLURM_ARRAY_TASK_MIN:-1}
count=${SLURM_ARRAY_TASK_COUNT:-1}
((${SLURM_ARRAY_TASK_MAX:-1} - first + 1 == count)) || die "the array has gaps. Give a plain range, such as --array 1-$count."
exec "$(dirname "$dtrain")/dtrain-shard" "$@" --part "$((${SLURM_ARRAY_TASK_ID:-1} - first + 1))/$count"
