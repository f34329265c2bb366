# shellcheck shell=bash
# shellcheck disable=SC2154
# Runs one allocation of slurm/train.sh, and exits. Slurm and users keep copies of that script, so all that may
# change between versions of dtrain is here.

run_job() {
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
    # shellcheck source=slurm/job/ranks.sh
    . "$root/slurm/job/ranks.sh"
    # shellcheck source=slurm/job/requeue.sh
    . "$root/slurm/job/requeue.sh"
    # shellcheck source=slurm/job/resubmit.sh
    . "$root/slurm/job/resubmit.sh"
    # shellcheck source=slurm/job/nodes.sh
    . "$root/slurm/job/nodes.sh"
    # shellcheck source=slurm/job/restart.sh
    . "$root/slurm/job/restart.sh"

    read_caps
    read_node_settings
    remember_job
    list_nodes
    unset_inherited_variables
    # A resubmitted job keeps the run folder and the job notes of the first job.
    first_job=${DTRAIN_FIRST_JOB:-$job}
    is_first_start=false
    [[ $restarts != 0 || -n ${DTRAIN_FIRST_JOB:-} ]] || is_first_start=true
    $is_first_start || check_working_folder
    open_notes "$first_job" $is_first_start "$SLURM_JOB_NAME" "$@"
    end_if_over
    retry_if_run_is_unreadable

    export DTRAIN_RUN_DIR=runs/${SLURM_JOB_NAME//[^[:alnum:]._-]/_}-$first_job
    unset DTRAIN_RUN_MEMBER
    arguments=("$@")
    if [[ -n $(note dir) ]]; then
        choose_resume_arguments "$@"
    elif [[ ${1:-} == --sweep ]]; then
        choose_member "${@:2}"
    fi
    note_resumed_run ${arguments[@]+"${arguments[@]}"}

    lay_out_first_launch
    while true; do
        # Slurm 22.05 does not set SLURM_JOB_END_TIME, so an existing value may come from the submitting job.
        unset SLURM_JOB_END_TIME
        [[ ! $(field EndTime) =~ ^[0-9]+$ ]] || export SLURM_JOB_END_TIME=${BASH_REMATCH[0]}

        launch "$dtrain" ${arguments[@]+"${arguments[@]}"}
        excuse_restart
        after_launch "$srun_status" may_restart
    done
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
exit
