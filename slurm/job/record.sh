# shellcheck shell=bash
# Reads this job's record from Slurm's controller, with `scontrol show job`.

# Name an array task as ARRAYID_INDEX. The last task's job id is also the array's id, which scontrol would
# take to mean all tasks.
job=${SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID}${SLURM_ARRAY_TASK_ID:+_$SLURM_ARRAY_TASK_ID}

# read_record [--details]: sets $record to the job's record, with times in Unix seconds. Retries for 10
# minutes, in case the controller is restarting.
# shellcheck disable=SC2120
read_record() {
    local deadline=$((SECONDS + 600))
    until record=$(SLURM_TIME_FORMAT=%s scontrol show job "$job" "$@" 2>&1); do
        [[ $record != *'Invalid job id'* ]] && ((SECONDS < deadline)) || return 1
        sleep 2
    done
}

# field NAME [RECORD]: prints a field of the job's record that has no spaces, or nothing if it is unset.
field() {
    [[ ${2:-$record} =~ [[:space:]]$1=([^[:space:]]*) ]] || return 0
    case ${BASH_REMATCH[1]} in
    '(null)' | N/A | None | Unknown) ;;
    *) echo "${BASH_REMATCH[1]}" ;;
    esac
}

# line_field NAME: prints a field of the job's record that has a line to itself, and may hold spaces.
line_field() { sed -n "s/^ *$1=\(.*[^ ]\) *$/\1/p" <<<"$record"; }

# setting NAME: prints the first word of a setting in slurm.conf.
setting() { scontrol show config 2>/dev/null | awk -v name="$1" '$1 == name { print $3 }' || true; }

# Saves the job's record in $initial_record and its restart count in $restarts, to compare with later.
remember_job() {
    read_record || die "Slurm does not answer about job $job: $record"
    initial_record=$record
    # Take the smaller count: SLURM_RESTART_COUNT may be inherited from another job, and the record may
    # already count a requeue of this allocation.
    restarts=$(field Restarts)
    ((restarts <= ${SLURM_RESTART_COUNT:-0})) || restarts=${SLURM_RESTART_COUNT:-0}
}

# Unsets the variables that the record contradicts. A job that is submitted from within another inherits that
# job's variables, and Slurm overwrites only those whose flags were given.
unset_inherited_variables() {
    local pair variable value
    for pair in NTASKS=NumTasks NTASKS_PER_NODE=NtasksPerN:B:S:C CPUS_PER_TASK=CPUs/Task; do
        variable=SLURM_${pair%=*} value=$(field "${pair#*=}")
        [[ -z $value || ${!variable:-} == "${value%%:*}" ]] || unset "$variable"
    done
    [[ -z $(field MinMemoryNode) ]] || unset SLURM_MEM_PER_CPU
    [[ -z $(field MinMemoryCPU) ]] || unset SLURM_MEM_PER_NODE
}

# Prints the nodes that the running job holds, one on each line. Slurm takes out a node that it sets down.
nodes_in_record() { scontrol show hostnames "$(field NodeList)"; }

# Fails if Slurm has taken the node that runs the job's script out of the job.
has_batch_host() {
    local nodes
    [[ $(field BatchFlag) != 0 ]] && nodes=$(nodes_in_record) || return 0
    grep -qxF "$(field BatchHost)" <<<"$nodes"
}

is_batch_job() { [[ $(field BatchFlag "$initial_record") != 0 ]]; }

# Sets $job_status: running, requeued, timed_out, preempted, node_failed, cancelled or unknown.
# While this script runs, Slurm shows every kind of end as COMPLETING, so the kind is read from other fields.
# shellcheck disable=SC2034
read_job_status() {
    job_status=unknown
    read_record || return 0
    local state preempted ended
    state="$(field JobState) $(field Reason)" preempted=$(field PreemptTime) ended=$(field EndTime)
    if (($(field Restarts) > restarts)); then
        job_status=requeued
    elif [[ $state =~ ^(RUNNING|SUSPENDED|STOPPED|SIGNALING|RESIZING) ]]; then
        job_status=running
    elif [[ $state =~ TIMEOUT|TimeLimit ]]; then
        job_status=timed_out
    elif [[ $state =~ NODE_FAIL|NodeDown ]]; then
        job_status=node_failed
    elif [[ $state == PREEMPTED* || (-n $preempted && $preempted -ge $ended) ]]; then
        # If the job ended later than its preemption, the user ran scancel during the grace time, which is no
        # preemption.
        job_status=preempted
    else
        job_status=cancelled
    fi
}
