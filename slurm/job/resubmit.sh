# shellcheck shell=bash
# shellcheck disable=SC2154
# Submits a copy of this job, for sites that forbid requeue.

may_resubmit() { [[ $fate =~ running|timed_out|preempted|node_failed ]]; }

# Sets $successor, the new job's id.
resubmit() {
    may_resubmit || return 1
    local flags=()
    describe_job
    successor=$(
        forget_this_job
        # $0 is Slurm's copy of the script, with any #SBATCH lines that the user added to theirs.
        DTRAIN_ROOT=$root DTRAIN_FIRST_JOB=$first_job \
            sbatch --parsable --export=ALL --dependency="afterany:$job" "${flags[@]}" "$0" ${request[@]+"${request[@]}"}
    ) || return 1
    successor=${successor%%;*}
    # The job may have been cancelled or requeued while sbatch ran.
    read_fate
    may_resubmit || [[ $fate == unknown ]] || { scancel "$successor" && return 1; }
}

# pass FLAG VALUE: adds it to $flags, if there is a value.
pass() { [[ -z $2 ]] || flags+=("--$1=$2"); }

# Adds to $flags what this job asked for. Slurm keeps no copy of the command line, so it is pieced together.
describe_job() {
    # A job that is ending no longer shows all that it had.
    # shellcheck disable=SC2034
    local record=$first_record pair variable
    for pair in partition:Partition account:Account qos:QOS reservation:Reservation wckey:WCKey time:TimeLimit \
        time-min:TimeMin constraint:Features nodelist:ReqNodeList exclude:ExcNodeList licenses:Licenses \
        network:Network mail-user:MailUser mail-type:MailType; do
        # A star marks a default, which the new job gets by itself.
        [[ $(field "${pair#*:}") == \** ]] || pass "${pair%:*}" "$(field "${pair#*:}")"
    done
    for pair in job-name:JOB_NAME nodes:JOB_NUM_NODES ntasks:NTASKS ntasks-per-node:NTASKS_PER_NODE \
        ntasks-per-core:NTASKS_PER_CORE ntasks-per-gpu:NTASKS_PER_GPU threads-per-core:THREADS_PER_CORE \
        cpus-per-task:CPUS_PER_TASK cpus-per-gpu:CPUS_PER_GPU gpus:GPUS gpus-per-task:GPUS_PER_TASK \
        mem:MEM_PER_NODE mem-per-cpu:MEM_PER_CPU mem-per-gpu:MEM_PER_GPU array:ARRAY_TASK_ID; do
        variable=SLURM_${pair#*:}
        pass "${pair%:*}" "${!variable:-}"
    done
    # This holds --gpus-per-node too. Versions differ in the prefix.
    pass gres "$(field TresPerNode | sed -E 's#(^|,)gres[:/]#\1#g; s/=/:/g')"
    [[ $(field Nice) == 0 ]] || pass nice "$(field Nice)"
    [[ $(field MinTmpDiskNode) == 0 ]] || pass tmp "$(field MinTmpDiskNode)"
    [[ $(field Requeue) == 1 ]] || flags+=(--no-requeue)
    case $(field OverSubscribe) in
    NO) flags+=(--exclusive) ;;
    USER) flags+=(--exclusive=user) ;;
    YES) flags+=(--oversubscribe) ;;
    esac
    pass comment "$(line_field Comment)"
    pass chdir "$(line_field WorkDir)"
    pass open-mode append
    pass output "$(log_file 1 StdOut)"
    pass error "$(log_file 2 StdErr)"
}

# log_file DESCRIPTOR FIELD: the open file if there is one, since scontrol leaves patterns such as %N unfilled.
log_file() {
    local file
    file=$(readlink "/proc/$$/fd/$1") || true
    if [[ -f $file ]]; then echo "${file//%/%%}"; else line_field "$2"; fi
}

# sbatch hands its environment on. There this allocation's variables would pass for the next one's.
forget_this_job() {
    local variable
    [[ -z ${SLURM_JOB_GPUS:-} ]] || unset CUDA_VISIBLE_DEVICES ROCR_VISIBLE_DEVICES GPU_DEVICE_ORDINAL
    [[ ${TMPDIR:-} != *"$SLURM_JOB_ID"* ]] || unset TMPDIR
    for variable in "${!SLURM_@}" "${!SLURMD_@}" "${!SBATCH_@}"; do
        [[ $variable =~ ^SLURM_(CONF|CONF_SERVER|JWT|MPI_TYPE|CPU_BIND|HINT)$ ]] || unset "$variable"
    done
}
