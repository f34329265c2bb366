# shellcheck shell=bash
# shellcheck disable=SC2154
# Keeps track of which of the allocation's nodes are alive. Slurm takes minutes to notice a dead node, so the
# nodes are asked, with small job steps.

answer_seconds=15 kill_seconds=60 most_steps=32

# Sets $live_nodes to the allocation's nodes, the batch host first. $lost_nodes gets those that leave that
# list.
list_nodes() {
    local host
    host=$(field BatchHost) lost_nodes=()
    mapfile -t live_nodes < <(scontrol show hostnames "$SLURM_JOB_NODELIST" |
        awk -v host="$host" '$0 == host { print; next } { rest = rest $0 "\n" } END { printf "%s", rest }')
}

# keep_nodes NAMES: moves each live node that is not a line of NAMES to $lost_nodes.
keep_nodes() {
    local node kept=()
    for node in "${live_nodes[@]}"; do
        if [[ $'\n'$1$'\n' == *$'\n'$node$'\n'* ]]; then kept+=("$node"); else lost_nodes+=("$node"); fi
    done
    live_nodes=("${kept[@]}")
}

# Drops the nodes that Slurm has taken from the job, and those that do not answer.
drop_dead_nodes() {
    read_job_status
    [[ $job_status == running ]] || return 0
    keep_nodes "$(nodes_in_record)"
    keep_nodes_that_run "$answer_seconds" printenv SLURMD_NODENAME
}

# Kills the ranks that a launch has left behind, and drops the nodes on which they do not die.
end_old_ranks() { keep_nodes_that_run "$kill_seconds" "$root/slurm/job/end_ranks.sh" "$allocation_mark"; }

# keep_nodes_that_run SECONDS COMMAND...: drops the live nodes on which the command does not print the node's
# name in time. A dead node can hold up the others in its step, so those are asked again in smaller groups.
keep_nodes_that_run() {
    local answers silent=("${live_nodes[@]}") asked
    answers=$(mktemp) || return 0
    while ((${#silent[@]})); do
        asked=${#silent[@]}
        ask_nodes "$@" 3>>"$answers"
        mapfile -t silent < <(printf '%s\n' "${silent[@]}" | grep -vxFf "$answers")
        ((asked > most_steps && ${#silent[@]} < asked)) || break
    done
    is_interrupted || keep_nodes "$(<"$answers")"
    rm -f "$answers"
}

# ask_nodes SECONDS COMMAND...: runs the command on the $silent nodes, with its output on descriptor 3.
ask_nodes() {
    local size=$(((${#silent[@]} + most_steps - 1) / most_steps)) deadline=$((SECONDS + $1)) first steps=() step
    for ((first = 0; first < ${#silent[@]}; first += size)); do
        side_step dtrain-check "${silent[*]:first:size}" "${@:2}" >&3 &
        steps+=($!)
    done
    for step in "${steps[@]}"; do
        while kill -0 "$step" 2>/dev/null && ((SECONDS < deadline)) && ! is_interrupted; do take_signal 0.1 || true; done
        abandon_step "$step"
    done
}

# side_step NAME NODES COMMAND...: execs srun for one small task on each of the nodes, beside the ranks.
side_step() {
    local nodes
    read -ra nodes <<<"$2"
    unset_step_requests
    unset SLURM_{CPU_BIND,DISTRIBUTION,LABELIO}
    exec setsid srun --job-name="$1" --nodelist="${2// /,}" --nodes=${#nodes[@]} --ntasks=${#nodes[@]} \
        --ntasks-per-node=1 --cpus-per-task=1 --gres=none --mem=0 --overlap --mpi=none --export=ALL \
        --kill-on-bad-exit=0 "${@:3}" </dev/null 2>/dev/null {signal_pipe}>&-
}

# abandon_step SRUN: kills an srun, which would wait for a dead node until Slurm sets that node down.
abandon_step() { { kill -KILL "$1" && wait "$1"; } 2>/dev/null || true; }

# Makes sure that slurm/job/standby.sh runs on the middle and the last live node. Neighbours often fail
# together, and the batch host is the first.
declare -A standby_on=()
start_standbys() {
    local count=${#live_nodes[@]} node log
    is_batch_job && ((count > 1)) || return 0
    log=$(readlink "/proc/$$/fd/1") || true
    [[ -f $log ]] || log=/dev/null
    for node in "${live_nodes[count / 2]}" "${live_nodes[count - 1]}"; do
        [[ -z ${standby_on[$node]:-} ]] || ! kill -0 "${standby_on[$node]}" 2>/dev/null || continue
        SLURM_RESTART_COUNT=$restarts side_step dtrain-standby "$node" "$root/slurm/job/standby.sh" "$log" >/dev/null &
        standby_on[$node]=$!
    done
}
