# shellcheck shell=bash
# shellcheck disable=SC2154
# Runs the ranks once with srun, and acts on the signals that reach the batch shell before or meanwhile.

# shellcheck source=slurm/job/processes.sh
. "${BASH_SOURCE[0]%/*}/processes.sh"

# The ranks have this mark in their environment, by which their processes are found.
allocation_mark=$(</proc/sys/kernel/random/uuid)

# $last_moment is the value of SECONDS just before Slurm's KILL, once Slurm has begun to end the job.
last_moment=''

# launch PROGRAM ARGUMENT...: runs the program on all ranks, and sets $srun_status to srun's exit status.
# shellcheck disable=SC2034
launch() {
    write_note launch "$job"
    srun_status=0 lost_before_launch=${#lost_nodes[@]}
    while take_signal 0.01; do stop_wanted=true; done
    $stop_wanted || run_ranks "$@"
    note_run_id
    # A rank dies of a signal that comes before it has loaded its libraries, and has nothing to lose by that.
    if $stop_wanted && [[ -z $(launch_note step)$(launch_note cause) ]]; then write_note cause signal || true; fi
}

# shellcheck disable=SC2034
run_ranks() {
    local srun phase=start-up told_in='' local_rank='' empty_since='' checked_in='' patience=60 next_check=0
    start_standbys
    (
        trap - TERM "${stop_signals[@]}"
        # Keep srun out of this process group, because it turns a HUP, QUIT or TERM into KILL for the ranks.
        # Without --overlap, srun would wait for the cores and GPUs of a step that a dead node keeps from
        # ending.
        srun_prefix=setsid srun_in_layout --overlap --export="ALL,DTRAIN_ALLOCATION=$allocation_mark" "$@"
    ) {signal_pipe}>&- &
    srun=$!
    while kill -0 "$srun" 2>/dev/null; do
        if [[ $phase == start-up && -n $(launch_note step) ]]; then
            phase=training
            note_run_id
        fi
        # Repeat a request from start-up when training begins, because it may have come before the ranks.
        if $stop_wanted && [[ $told_in != "$phase" ]]; then
            told_in=$phase
            kill -USR1 "$srun" 2>/dev/null || true
        fi
        [[ -z $last_moment ]] || ((SECONDS < last_moment)) || outlast_ranks "$srun"
        if waits_for_dead_node; then
            abandon_step "$srun"
            srun_status=1
            return
        fi
        take_signal 0.5 || true
        tend_standbys
    done
    wait "$srun" || srun_status=$?
}

# Succeeds if srun waits for a dead node. A failure anywhere ends the ranks on this node too, so the nodes are
# checked when srun outlasts those ranks, or does not start them. That is done once in each phase, and
# again after a minute if the check was inconclusive.
waits_for_dead_node() {
    [[ $checked_in != "$phase" ]] && ((SECONDS >= next_check)) && ! kill -0 "$local_rank" 2>/dev/null || return 1
    # srun gets a few seconds to end by itself, but a minute to start the ranks.
    [[ -z $local_rank && $phase == start-up ]] || patience=3
    local_rank=$(running_ranks "$allocation_mark" | sed -n 1p)
    if [[ -n $local_rank ]]; then empty_since=''; else empty_since=${empty_since:-$SECONDS}; fi
    [[ -n $empty_since ]] && ((SECONDS - empty_since >= patience)) || return 1
    if drop_dead_nodes; then checked_in=$phase; else next_check=$((SECONDS + 60)); fi
    ((${#lost_nodes[@]} > lost_before_launch))
}

# take_signal SECONDS: acts on the next signal that the batch shell got, and fails if none comes in that time.
take_signal() {
    local signal began
    read -r -t "$1" -u "$signal_pipe" signal || return 1
    began=$SECONDS job_status=running
    [[ $signal != term ]] || read_job_status
    case $job_status in
    running | unknown)
        stop_wanted=true
        return 0
        ;;
    # Requeue at once, because Slurm's KILL may come before the checkpoint is written. The next allocation
    # still starts only after this one has ended.
    timed_out) continue_run "the job reached its time limit" ;;
    preempted) continue_run "the job was preempted" ;;
    node_failed) continue_run "a node failed" ;;
    requeued) return 0 ;;
    esac
    $queued || last_moment=${last_moment:-$((began + $(setting KillWait) - 3))}
    return 0
}

# outlast_ranks SRUN: tidies up while the ranks still run, because the KILL that ends them will end this
# script too. If they do save in time, dtrain overwrites the run's status.
outlast_ranks() {
    continue_or_tidy_up "the ranks had not ended when Slurm's KillWait ran out"
    wait "$1" || true
    $queued || discard_notes
    exit 1
}
