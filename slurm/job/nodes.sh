# shellcheck shell=bash
# shellcheck disable=SC2154
# Keeps track of which of the allocation's nodes are alive. Slurm takes minutes to notice a dead node, so the
# nodes are asked, with small job steps.

answer_seconds=15 kill_seconds=60 most_groups=31 standby_seconds=60

# Sets $live_nodes to the allocation's nodes, the batch host first. $lost_nodes gets those that leave that
# list.
list_nodes() {
    local host
    host=$(field BatchHost) lost_nodes=()
    mapfile -t live_nodes < <(scontrol show hostnames "$SLURM_JOB_NODELIST" |
        awk -v host="$host" '$0 == host { print; next } { rest = rest $0 "\n" } END { printf "%s", rest }')
}

# has_line TEXT LINE: succeeds if the text has that line.
has_line() { [[ $'\n'$1$'\n' == *$'\n'"$2"$'\n'* ]]; }

# keep_nodes NAMES: moves each live node that is not a line of NAMES to $lost_nodes.
keep_nodes() {
    local node kept=()
    for node in "${live_nodes[@]}"; do
        if has_line "$1" "$node"; then kept+=("$node"); else lost_nodes+=("$node"); fi
    done
    live_nodes=("${kept[@]}")
}

# Drops the nodes that Slurm has taken from the job, and those that do not answer. Fails if the check is
# inconclusive.
drop_dead_nodes() {
    read_job_status
    [[ $job_status == running ]] || return 0
    keep_nodes "$(nodes_in_record)"
    keep_nodes_that_run "$answer_seconds" printenv SLURMD_NODENAME
}

# Kills the ranks that a launch has left behind, and drops the nodes on which they do not die. Fails if
# the check is inconclusive.
end_old_ranks() { keep_nodes_that_run "$kill_seconds" "$root/slurm/job/end_ranks.sh" "$allocation_mark"; }

# keep_nodes_that_run SECONDS COMMAND...: drops the live nodes on which the command does not print the node's
# name in time. A dead node can hold up the others in its step, so silent groups are split until each node has
# been asked alone. The batch host is alive, since it runs this script. If it is silent too, then Slurm may
# just be slow, so this fails and drops no node.
keep_nodes_that_run() {
    local host=${live_nodes[0]:-} silent=("${live_nodes[@]:1}") size=${#live_nodes[@]} answers answered='' node left
    [[ -n $host ]] || return 1
    while true; do
        size=$(((size + 1) / 2))
        ((size * most_groups <= ${#silent[@]})) || size=$(((${#silent[@]} + most_groups - 1) / most_groups))
        ask_nodes "$@" || return 1
        ! is_interrupted || return 0
        has_line "$answers" "$host" || return 1
        answered+=$answers left=()
        for node in ${silent[@]+"${silent[@]}"}; do has_line "$answers" "$node" || left+=("$node"); done
        ((size > 1 && ${#left[@]})) || break
        silent=("${left[@]}")
    done
    keep_nodes "$answered"
}

# ask_nodes SECONDS COMMAND...: runs the command on the $silent nodes, in groups of $size, and on the $host
# alone. Sets $answers to its output, which comes through a pipe because the node's disk may be full.
ask_nodes() {
    local deadline=$((SECONDS + $1)) first steps=() step pipe
    answers=''
    exec {pipe}<> <(:) || return 1
    for ((first = 0; first < ${#silent[@]}; first += size)); do
        side_step dtrain-check "${silent[*]:first:size}" "${@:2}" >&"$pipe" &
        steps+=($!)
    done
    # The host comes last, so that whatever holds up the other steps holds up this one too.
    side_step dtrain-check "$host" "${@:2}" >&"$pipe" &
    steps+=($!)
    for step in "${steps[@]}"; do
        while kill -0 "$step" 2>/dev/null && ((SECONDS < deadline)) && ! is_interrupted; do
            take_signal 0.1 || true
            take_answers "$pipe"
        done
        abandon_step "$step"
    done
    take_answers "$pipe"
    exec {pipe}>&-
}

# take_answers DESCRIPTOR: adds the lines that wait there to $answers.
take_answers() {
    local line
    while read -r -t 0 -u "$1" && read -r -t 1 -u "$1" line; do answers+=$line$'\n'; done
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
    standbys_due=$((SECONDS + standby_seconds))
    is_batch_job && ((count > 1)) || return 0
    log=$(readlink "/proc/$$/fd/1") || true
    [[ -f $log ]] || log=/dev/null
    for node in "${live_nodes[count / 2]}" "${live_nodes[count - 1]}"; do
        [[ -z ${standby_on[$node]:-} ]] || ! kill -0 "${standby_on[$node]}" 2>/dev/null || continue
        SLURM_RESTART_COUNT=$restarts side_step dtrain-standby "$node" "$root/slurm/job/standby.sh" "$log" >/dev/null &
        standby_on[$node]=$!
    done
}

# Starts the standbys again if that is due, and warns once if none has stayed up.
warned_of_standbys=false
tend_standbys() {
    ((SECONDS >= standbys_due)) && [[ ${job_status:-running} =~ running|unknown ]] || return 0
    if ((${#standby_on[@]} && ${#live_nodes[@]} > 1)) && ! $warned_of_standbys && ! has_standby; then
        warned_of_standbys=true
        say "warning: no step dtrain-standby stays up. If the batch host fails, the job idles until you requeue it."
    fi
    start_standbys
}

has_standby() {
    local node
    for node in "${live_nodes[@]}"; do
        ! kill -0 "${standby_on[$node]:-}" 2>/dev/null || return 0
    done
    return 1
}
