#!/usr/bin/env bash
# Runs on another node than the batch host, and requeues the job if the batch host fails. Slurm does not do
# that for a job with --no-kill: it lets the job hold its other nodes until the time limit, or ends it as
# failed.
#
#   slurm/job/standby.sh LOG
set -uo pipefail
woken=false
trap '' HUP INT QUIT USR1 USR2 ALRM XCPU PIPE
trap 'woken=true' TERM
# shellcheck source=slurm/job/record.sh
. "$(dirname "$0")/record.sh"
log=$1 restarts=${SLURM_RESTART_COUNT:-0}

say() { printf 'slurm/train.sh: %s\n' "$*" >>"$log"; }

# Succeeds if Slurm has ended the job because it killed the script on a batch host that it set down. If the
# KILL reached the script's subshell first, the script has exited with 137.
ended_with_batch_host() {
    [[ "$(field Reason) $(field ExitCode)" =~ ^(JobLaunchFailure|RaisedSignal|NonZeroExitCode\ 137:) ]] &&
        [[ $(sinfo --noheader --nodes="$(field BatchHost)" --format=%T) == down* ]]
}

# take_over SCONTROL_WORD...: requeues the job, or frees its nodes if requeue is forbidden, and exits. Returns
# if the requeue failed for another reason, such as a controller that timed out.
take_over() {
    local why status=0
    why="the batch host $(field BatchHost) failed"
    # Slurm's TERM follows the requeue at once, and must not kill the commands below.
    trap '' TERM
    scontrol "$@" "$job" || status=$?
    read_job_status
    if [[ $job_status == requeued ]]; then
        # The other standby may have been first.
        ((status != 0)) || say "$why; requeued"
        exit 0
    elif [[ $(field Requeue) == 0 ]]; then
        say "$why, and requeue was refused. To go on, submit slurm/train.sh --run.dir RUN_FOLDER"
        scancel "$job" && exit 0
    elif ! $has_tried; then
        say "$why, and so did the requeue; trying again"
    fi
    has_tried=true
}

# Ask the controller every 30 seconds, and at once after a TERM, with which Slurm ends a job. After a failed
# requeue, ask every 2 seconds, because Slurm's KILL may be near.
exec {never}<> <(:)
has_tried=false
while true; do
    if $has_tried; then ticks=10; else ticks=150; fi
    for ((tick = 0; tick < ticks; tick++)); do $woken || read -r -t 0.2 -u "$never"; done
    woken=false
    read_job_status
    case $job_status in
    running) has_batch_host || take_over requeue Incomplete ;;
    requeued) exit 0 ;;
    unknown) ;;
    *)
        ended_with_batch_host || exit 0
        take_over requeue
        ;;
    esac
done
