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
    move_dependents
}

# Makes the user's jobs that wait for this job wait for $next_job, or they would start before the run is over.
move_dependents() {
    local waiting before after tries lock=${DTRAIN_JOB_NOTES%/*}/.dtrain-job-${first_job%_*}.lock
    # An array's tasks take turns, since they often end together, and each edits the same dependency.
    for ((tries = 0; tries < 50; tries++)); do
        mkdir "$lock" 2>/dev/null && break
        sleep 0.2
    done
    while read -r waiting before; do
        after=$(sed -E "s/(after(ok|any|notok)):$job\(/\1:$next_job(/g
                        s/(after(ok|any)):${job%_*}_\*\([a-z]*\)/&,\1:$next_job/g" <<<"$before")
        [[ $after != "$before" && $waiting != "$next_job" ]] || continue
        scontrol update JobId="$waiting" Dependency="$(sed -E 's/\([a-z]*\)|_\*//g' <<<"$after")" ||
            say "warning: job $waiting waits for this job, and could not be made to wait for job $next_job"
    done < <(squeue --noheader --user="$(id -u)" --states=pending --format='%F %E' | sort -u)
    rmdir "$lock" 2>/dev/null || true
}

# add_flag FLAG VALUE: adds --FLAG=VALUE to $flags, unless the value is empty.
add_flag() { [[ -z $2 ]] || flags+=("--$1=$2"); }

# Adds this job's sbatch options to $flags. They are rebuilt from the job's record and environment, because
# Slurm keeps no copy of the command line, or one that has lost its quotes.
collect_sbatch_flags() {
    # Use the record saved at the start, because a job that is ending no longer shows all its fields.
    # shellcheck disable=SC2034
    local record=$initial_record pair variable
    for pair in partition:Partition account:Account qos:QOS reservation:Reservation wckey:WCKey time:TimeLimit \
        time-min:TimeMin constraint:Features prefer:Prefer batch:BatchFeatures nodelist:ReqNodeList \
        exclude:ExcNodeList licenses:Licenses network:Network switches:Switches segment:SegmentSize \
        sockets-per-node:Socks/Node core-spec:CoreSpec thread-spec:ThreadSpec container:Container \
        mail-user:MailUser mail-type:MailType; do
        # A leading star marks a default value, which the new job gets without a flag.
        [[ $(field "${pair#*:}") == \** ]] || add_flag "${pair%:*}" "$(field "${pair#*:}")"
    done
    for pair in job-name:JOB_NAME nodes:JOB_NUM_NODES ntasks:NTASKS ntasks-per-node:NTASKS_PER_NODE \
        ntasks-per-socket:NTASKS_PER_SOCKET ntasks-per-core:NTASKS_PER_CORE threads-per-core:THREADS_PER_CORE \
        cpus-per-gpu:CPUS_PER_GPU mem:MEM_PER_NODE mem-per-cpu:MEM_PER_CPU mem-per-gpu:MEM_PER_GPU \
        gpu-freq:GPU_FREQ array:ARRAY_TASK_ID; do
        variable=SLURM_${pair#*:}
        add_flag "${pair%:*}" "${!variable:-}"
    done
    for pair in no-requeue:Requeue=0 contiguous:Contiguous=1 spread-job:SpreadJob=Yes oversubscribe:OverSubscribe=YES \
        gres-flags=enforce-binding:GresEnforceBind=Yes gres-flags=disable-binding:GresEnforceBind=No; do
        variable=${pair#*:}
        [[ $(field "${variable%=*}") != "${variable#*=}" ]] || flags+=("--${pair%:*}")
    done
    [[ -z ${SLURM_OVERCOMMIT:-} ]] || flags+=(--overcommit)
    collect_tres_flags
    collect_exclusive_flag
    [[ $(field Nice) == 0 ]] || add_flag nice "$(field Nice)"
    [[ $(field MinTmpDiskNode) == 0 ]] || add_flag tmp "$(field MinTmpDiskNode)"
    [[ $(field MinCPUsNode) == 1 ]] || add_flag mincpus "$(field MinCPUsNode)"
    ((${pause:-0} == 0)) || add_flag begin "now+$pause"
    add_flag comment "$(line_field Comment)"
    add_flag chdir "$(line_field WorkDir)"
    add_flag open-mode append
    add_flag output "$(log_file 1 StdOut)"
    add_flag error "$(log_file 2 StdErr)"
}

# Adds the flags for GPUs and other trackable resources. Slurm has two spellings for some, and refuses both
# together, so each flag is spelt as an #SBATCH line in the user's copy of the script would have it.
collect_tres_flags() {
    local gpus others
    add_flag gpus "$(gpu_items TresPerJob | without_name)"
    add_flag gpus-per-socket "$(gpu_items TresPerSocket | without_name)"
    add_flag ntasks-per-gpu "$(field NtasksPerTRES)"

    gpus=$(gpu_items TresPerNode) others=$(other_items TresPerNode)
    if [[ -n ${SLURM_GPUS_PER_NODE:-} ]]; then
        add_flag gpus-per-node "$(without_name <<<"$gpus")"
        add_flag gres "$others"
    else
        add_flag gres "$gpus${gpus:+${others:+,}}$others"
    fi

    if [[ -n $(other_items TresPerTask) ]] || grep -qs '^#SBATCH.*--tres-per-task' "$0"; then
        add_flag tres-per-task "$(field TresPerTask)"
        [[ $(field TresPerTask) == *cpu* ]] || add_flag cpus-per-task "${SLURM_CPUS_PER_TASK:-}"
    else
        add_flag gpus-per-task "$(gpu_items TresPerTask | without_name)"
        add_flag cpus-per-task "${SLURM_CPUS_PER_TASK:-}"
    fi
}

without_name() { sed -E 's/(^|,)gpu:/\1/g'; }

collect_exclusive_flag() {
    local scope
    scope=$(field Exclusive)
    # Before 26.05, Slurm had no field Exclusive, and showed a job on whole nodes as OverSubscribe=NO.
    [[ -n $scope ]] || scope=$(field OverSubscribe | sed 's/^NO$/NODE/')
    case $scope in
    NODE) flags+=(--exclusive) ;;
    USER | MCS | TOPO) flags+=("--exclusive=${scope,,}") ;;
    esac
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
    [[ -z ${SLURM_JOB_GPUS:-} ]] || unset CUDA_VISIBLE_DEVICES ROCR_VISIBLE_DEVICES GPU_DEVICE_ORDINAL ZE_AFFINITY_MASK
    [[ ${TMPDIR:-} != *"$SLURM_JOB_ID"* ]] || unset TMPDIR
    for variable in "${!SLURM_@}" "${!SLURMD_@}" "${!SBATCH_@}"; do
        [[ $variable =~ ^SLURM_(CONF|CONF_SERVER|JWT|MPI_TYPE|CPU_BIND|HINT)$ ]] || unset "$variable"
    done
}
