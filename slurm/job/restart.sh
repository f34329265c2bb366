# shellcheck shell=bash
# shellcheck disable=SC2154
# Chooses the nodes for each launch of an allocation, and decides whether a failed launch is followed by
# another.

# A restart with less time left than this would hardly train.
least_seconds_left=120
# After this many failures that lost no node, an allocation is given up, because a faulty node may still answer.
most_crashes=2

# Sets $spares and $least_nodes from the environment. An empty $least_nodes stands for half of the first
# launch's.
read_node_settings() {
    spares=${DTRAIN_SPARES:-0} least_nodes=${DTRAIN_MIN_NODES:-}
    [[ $spares =~ ^(0|[1-9][0-9]{0,5})$ ]] || die "DTRAIN_SPARES is '$spares'. Give a whole number of nodes, 0 or more."
    [[ $least_nodes =~ ^([1-9][0-9]{0,5})?$ ]] || die "DTRAIN_MIN_NODES is '$least_nodes'. Give a whole number of nodes, 1 or more."
    ((spares < SLURM_JOB_NUM_NODES)) && return
    say "warning: DTRAIN_SPARES is $spares, but the job has $SLURM_JOB_NUM_NODES node(s). Add the spares to sbatch's --nodes."
    spares=$((SLURM_JOB_NUM_NODES - 1))
}

# Sets $layout for the live nodes that are not spares.
lay_out_ranks() {
    chosen_nodes=("${live_nodes[@]:0:SLURM_JOB_NUM_NODES - spares}")
    ((${#chosen_nodes[@]} < SLURM_JOB_NUM_NODES)) || chosen_nodes=()
    choose_layout "$(lanes_of_run ${arguments[@]+"${arguments[@]}"})"
}

# Sets $layout for the allocation's first launch, whose size is the full size that later launches are held to.
lay_out_first_launch() {
    unset DTRAIN_FULL_NODES DTRAIN_FULL_RANKS
    lay_out_ranks
    full_nodes=$layout_nodes full_ranks=$layout_ranks is_reduced=false is_restart=false
    crashes=0 needs_full_size=false
    least_nodes=${least_nodes:-$(((full_nodes + 1) / 2))}
    ((spares == 0)) || say "training on $full_nodes node(s), with $spares spare(s)"
}

# Succeeds if the job is ending, or was asked to stop.
is_interrupted() { $stop_wanted || $requeue_decided || [[ -n $last_moment || $job_status != running ]]; }

# prepare_restart WHY RETRY: sets $arguments and $layout for another launch in this allocation. If there
# should be none, it fails, and may give the reason in $obstacle.
prepare_restart() {
    ! is_interrupted || return 1
    # The wait in the queue gives a file system time to come back.
    [[ -z $(run_folder) ]] || ! is_unreadable "$(run_folder)/config.ini" || return 1
    local is_checked=true total
    ((${#lost_nodes[@]} > lost_before_launch)) || drop_dead_nodes || is_checked=false
    is_interrupted || ! $is_checked || end_old_ranks || is_checked=false
    read_job_status
    ! is_interrupted || return 1

    local lost=("${lost_nodes[@]:lost_before_launch}")
    ((${#lost[@]} == 0)) || say "lost node(s): ${lost[*]}"
    if ! has_batch_host || ((${#live_nodes[@]} == 0)) || [[ " ${lost[*]} " == *" $(field BatchHost) "* ]]; then
        obstacle="the batch host is lost"
        return 1
    elif ! $is_checked; then
        obstacle="the nodes could not be checked"
        return 1
    elif $needs_full_size; then
        obstacle="the run may need all $full_ranks ranks"
        return 1
    fi
    # These nodes would most likely fail in the same way again. Another allocation comes later, and may have
    # others.
    if ((${#lost[@]} == 0)); then
        crashes=$((crashes + 1))
        [[ -n $(launch_note step) ]] && ((crashes < most_crashes && ($2 == 1 || $2 < retries))) || return 1
    fi
    # The job's last chance goes to a new allocation too.
    read -r _ total < <(count_failures)
    ((total + 1 < max_failures)) || return 1

    has_time_left || return 1

    [[ -z $(note dir) ]] || choose_resume_arguments ${request[@]+"${request[@]}"}
    # dtrain's --nodes states the full size, and would refuse a smaller launch.
    drop_flag nodes
    lay_out_ranks
    is_reduced=false is_restart=true
    ((layout_ranks >= full_ranks)) || is_reduced=true
    if $is_reduced && ((layout_nodes < least_nodes)); then
        obstacle="$layout_nodes of $full_nodes nodes are too few (DTRAIN_MIN_NODES)"
        return 1
    elif $is_reduced && synchronises_norm ${arguments[@]+"${arguments[@]}"}; then
        obstacle="model.sync_norm needs all $full_ranks ranks"
        return 1
    fi
    # A run that has not begun takes its lanes from the full size. With DTRAIN_FIRST_JOB, dtrain blames
    # missing data or GPUs on the cluster, as it does in a later allocation.
    export DTRAIN_FULL_NODES=$full_nodes DTRAIN_FULL_RANKS=$full_ranks DTRAIN_FIRST_JOB=$first_job
    say "$1; restarting with $layout_ranks rank(s) on $layout_nodes node(s)"
}

# shellcheck disable=SC2034
has_time_left() {
    [[ ! $(field EndTime) =~ ^[0-9]+$ ]] || ((BASH_REMATCH[0] - $(date +%s) >= least_seconds_left)) && return
    obstacle="the time limit is near"
    return 1
}

# synchronises_norm DTRAIN_FLAG...: succeeds if the run that these flags begin or resume sets model.sync_norm.
synchronises_norm() {
    local value
    value=$(key_value model.sync_norm "$@")
    # The flag may stand without a value.
    if has_flag model.sync_norm "$@"; then value=${value:-true}; fi
    value=${value:-$(ini_value "$(run_folder)/config.ini" model.sync_norm)}
    [[ ! ${value,,} =~ ^(false|no|off|0|)$ ]]
}

# Blames the cluster for an end that the restart itself may have caused, so that the job is requeued and not
# ended. In start-up, the broken launch may still hold GPU memory or the folder's lock. On fewer ranks, memory
# may run out at any time. A real error comes back in the next allocation's first launch, and ends the job.
excuse_restart() {
    $is_restart || return 0
    local cause
    cause=$(launch_cause)
    if [[ -z $(launch_note step) ]]; then
        [[ $cause =~ ^(input|error)$ || (-z $cause && $srun_status == 2) ]] || return 0
    else
        $is_reduced && [[ $cause == error ]] || return 0
        needs_full_size=true
    fi
    write_note cause cluster
}
