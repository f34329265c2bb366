# shellcheck shell=bash
# shellcheck disable=SC2154
# Submits a copy of this job, for sites that forbid requeue.

may_resubmit() { [[ $job_status =~ running|timed_out|preempted|node_failed ]]; }

# Submits the copy, and sets $next_job to its job id.
resubmit() {
    may_resubmit || return 1
    local flags=()
    collect_sbatch_flags
    next_job=$(
        unset_job_variables
        # $0 is Slurm's copy of the script, with any #SBATCH lines that the user added to theirs.
        DTRAIN_ROOT=$root DTRAIN_FIRST_JOB=$first_job \
            sbatch --parsable --export=ALL --dependency="afterany:$job" "${flags[@]}" "$0" ${request[@]+"${request[@]}"}
    ) || return 1
    next_job=${next_job%%;*}
    # The job may have been cancelled or requeued while sbatch ran.
    read_job_status
    may_resubmit || [[ $job_status == unknown ]] || { scancel "$next_job" && return 1; }
}

# add_flag FLAG VALUE: adds --FLAG=VALUE to $flags, unless the value is empty.
add_flag() { [[ -z $2 ]] || flags+=("--$1=$2"); }

# Adds this job's sbatch options to $flags. Slurm keeps no copy of the command line, so they are rebuilt from
# the job's record and environment.
collect_sbatch_flags() {
    # Use the record saved at the start, because a job that is ending no longer shows all its fields.
    # shellcheck disable=SC2034
    local record=$initial_record pair variable
    for pair in partition:Partition account:Account qos:QOS reservation:Reservation wckey:WCKey time:TimeLimit \
        time-min:TimeMin constraint:Features nodelist:ReqNodeList exclude:ExcNodeList licenses:Licenses \
        network:Network mail-user:MailUser mail-type:MailType; do
        # A leading star marks a default value, which the new job gets without a flag.
        [[ $(field "${pair#*:}") == \** ]] || add_flag "${pair%:*}" "$(field "${pair#*:}")"
    done
    for pair in job-name:JOB_NAME nodes:JOB_NUM_NODES ntasks:NTASKS ntasks-per-node:NTASKS_PER_NODE \
        ntasks-per-core:NTASKS_PER_CORE ntasks-per-gpu:NTASKS_PER_GPU threads-per-core:THREADS_PER_CORE \
        cpus-per-task:CPUS_PER_TASK cpus-per-gpu:CPUS_PER_GPU gpus:GPUS gpus-per-task:GPUS_PER_TASK \
        mem:MEM_PER_NODE mem-per-cpu:MEM_PER_CPU mem-per-gpu:MEM_PER_GPU array:ARRAY_TASK_ID; do
        variable=SLURM_${pair#*:}
        add_flag "${pair%:*}" "${!variable:-}"
    done
    # TresPerNode also covers --gpus-per-node. Its prefix is gres: or gres/, depending on Slurm's version.
    add_flag gres "$(field TresPerNode | sed -E 's#(^|,)gres[:/]#\1#g; s/=/:/g')"
    [[ $(field Nice) == 0 ]] || add_flag nice "$(field Nice)"
    [[ $(field MinTmpDiskNode) == 0 ]] || add_flag tmp "$(field MinTmpDiskNode)"
    [[ $(field Requeue) == 1 ]] || flags+=(--no-requeue)
    case $(field OverSubscribe) in
    NO) flags+=(--exclusive) ;;
    USER) flags+=(--exclusive=user) ;;
    YES) flags+=(--oversubscribe) ;;
    esac
    add_flag comment "$(line_field Comment)"
    add_flag chdir "$(line_field WorkDir)"
    add_flag open-mode append
    add_flag output "$(log_file 1 StdOut)"
    add_flag error "$(log_file 2 StdErr)"
}

# log_file DESCRIPTOR FIELD: prints the path of the job's log. The open file is preferred to the record's
# field, because scontrol does not expand patterns such as %N.
log_file() {
    local file
    file=$(readlink "/proc/$$/fd/$1") || true
    if [[ -f $file ]]; then echo "${file//%/%%}"; else line_field "$2"; fi
}

# Unsets this allocation's variables. sbatch exports its environment, so the next job would take them for its
# own.
unset_job_variables() {
    local variable
    [[ -z ${SLURM_JOB_GPUS:-} ]] || unset CUDA_VISIBLE_DEVICES ROCR_VISIBLE_DEVICES GPU_DEVICE_ORDINAL
    [[ ${TMPDIR:-} != *"$SLURM_JOB_ID"* ]] || unset TMPDIR
    for variable in "${!SLURM_@}" "${!SLURMD_@}" "${!SBATCH_@}"; do
        [[ $variable =~ ^SLURM_(CONF|CONF_SERVER|JWT|MPI_TYPE|CPU_BIND|HINT)$ ]] || unset "$variable"
    done
}
