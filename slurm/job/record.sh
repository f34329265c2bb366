# shellcheck shell=bash
# What Slurm's controller knows of this job.

# An array's last member has the array's own id, and scontrol would take that for all members.
job=${SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID}${SLURM_ARRAY_TASK_ID:+_$SLURM_ARRAY_TASK_ID}

# Sets $record, with times in Unix seconds. It outwaits a controller that is being restarted.
read_record() {
    local deadline=$((SECONDS + 600))
    until record=$(SLURM_TIME_FORMAT=%s scontrol show job "$job" 2>&1); do
        [[ $record != *'Invalid job id'* ]] && ((SECONDS < deadline)) || return 1
        sleep 2
    done
}

# field NAME [RECORD]: a value without spaces, or nothing where Slurm has none.
field() {
    [[ ${2:-$record} =~ [[:space:]]$1=([^[:space:]]*) ]] || return 0
    case ${BASH_REMATCH[1]} in
    '(null)' | N/A | None | Unknown) ;;
    *) echo "${BASH_REMATCH[1]}" ;;
    esac
}

# line_field NAME: a value that has a line to itself, and may hold spaces.
line_field() { sed -n "s/^ *$1=\(.*[^ ]\) *$/\1/p" <<<"$record"; }

# Sets $first_record and $restarts, for comparison with the job as it is later.
remember_job() {
    read_record || die "Slurm does not answer about job $job: $record"
    first_record=$record
    # The variable may be inherited from another job, and the record may count a requeue of this allocation.
    restarts=$(field Restarts)
    ((restarts <= ${SLURM_RESTART_COUNT:-0})) || restarts=${SLURM_RESTART_COUNT:-0}
}

is_batch_job() { [[ $(field BatchFlag "$first_record") != 0 ]]; }

# Sets $fate: running, requeued, timed_out, preempted, node_failed, cancelled or unknown.
# While this script lives, every kind of end shows as COMPLETING, so the kind is read from other fields.
# shellcheck disable=SC2034
read_fate() {
    fate=unknown
    read_record || return 0
    local state preempted ended
    state="$(field JobState) $(field Reason)" preempted=$(field PreemptTime) ended=$(field EndTime)
    if (($(field Restarts) > restarts)); then
        fate=requeued
    elif [[ $state =~ ^(RUNNING|SUSPENDED|STOPPED|SIGNALING|RESIZING) ]]; then
        fate=running
    elif [[ $state =~ TIMEOUT|TimeLimit ]]; then
        fate=timed_out
    elif [[ $state =~ NODE_FAIL|NodeDown ]]; then
        fate=node_failed
    elif [[ $state == PREEMPTED* || (-n $preempted && $preempted -ge $ended) ]]; then
        # An end that is later than the preemption is an scancel during the grace time.
        fate=preempted
    else
        fate=cancelled
    fi
}
