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
# After a time limit, a preemption or a crash, the job queues itself again until the run is finished.
# scancel ends it for good. DTRAIN_RETRIES (3) caps the retries that bring no new checkpoint.
# docs/slurm.md has the rest.

#SBATCH --job-name=dtrain
#SBATCH --nodes=1-2
#SBATCH --requeue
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

run_job() {
    root=$(find_checkout) || die "cannot find dtrain's checkout. Submit from it, or name it in DTRAIN_ROOT."
    request=("$@")
    # shellcheck source=slurm/job/environment.sh
    . "$root/slurm/job/environment.sh"
    # shellcheck source=slurm/job/record.sh
    . "$root/slurm/job/record.sh"
    # shellcheck source=slurm/job/notes.sh
    . "$root/slurm/job/notes.sh"
    # shellcheck source=slurm/job/run_folder.sh
    . "$root/slurm/job/run_folder.sh"
    # shellcheck source=slurm/job/member.sh
    . "$root/slurm/job/member.sh"
    # shellcheck source=slurm/job/layout.sh
    . "$root/slurm/job/layout.sh"
    # shellcheck source=slurm/job/launch.sh
    . "$root/slurm/job/launch.sh"
    # shellcheck source=slurm/job/requeue.sh
    . "$root/slurm/job/requeue.sh"
    # shellcheck source=slurm/job/resubmit.sh
    . "$root/slurm/job/resubmit.sh"

    read_caps
    remember_job
    # A resubmitted job keeps the run folder and the job notes of the first job.
    first_job=${DTRAIN_FIRST_JOB:-$job}
    is_first_start=false
    [[ $restarts != 0 || -n ${DTRAIN_FIRST_JOB:-} ]] || is_first_start=true
    $is_first_start || check_working_folder
    open_notes "$first_job" $is_first_start "$SLURM_JOB_NAME" "$@"
    end_if_over

    export DTRAIN_RUN_DIR=runs/${SLURM_JOB_NAME//[^[:alnum:]._-]/_}-$first_job
    unset DTRAIN_RUN_MEMBER
    arguments=("$@")
    if [[ -n $(note dir) ]]; then
        choose_resume_arguments "$@"
    elif [[ ${1:-} == --sweep ]]; then
        choose_member "${@:2}"
    fi

    # Slurm 22.05 does not set SLURM_JOB_END_TIME, so an existing value may come from the submitting job.
    unset SLURM_JOB_END_TIME
    [[ ! $(field EndTime) =~ ^[0-9]+$ ]] || export SLURM_JOB_END_TIME=${BASH_REMATCH[0]}

    choose_layout "$(lanes_of_run ${arguments[@]+"${arguments[@]}"})"
    launch "$dtrain" ${arguments[@]+"${arguments[@]}"}
    after_launch "$srun_status"
}

# This shell only catches signals, and writes them to a pipe. The job runs in a subshell that reads the pipe
# and ignores the signals themselves, so one that is sent to all of the job's processes cannot kill a command
# such as `module`, `scontrol` or `sbatch`.
exec {signal_pipe}<> <(:)
mapfile -t stop_signals < <(compgen -A signal SIG | grep -vE 'JUNK|^SIG(TERM|KILL|STOP|CHLD|CONT|TSTP|TT.*|URG|WINCH|SEGV|BUS|ILL|FPE)$')
trap 'echo stop >&$signal_pipe' "${stop_signals[@]}"
trap 'echo term >&$signal_pipe' TERM
(
    trap '' TERM "${stop_signals[@]}"
    run_job "$@"
) &
subshell=$!
while kill -0 "$subshell" 2>/dev/null; do wait "$subshell" || true; done
wait "$subshell"
