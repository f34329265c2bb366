# shellcheck shell=bash
# shellcheck disable=SC2154
# Runs the ranks once with srun, and acts on the signals that reach the batch shell before or meanwhile.

# $last_moment is the value of SECONDS just before Slurm's KILL, once Slurm has begun to end the job.
last_moment=''

# launch PROGRAM ARGUMENT...: runs the program on all ranks, and sets $srun_status to srun's exit status.
# shellcheck disable=SC2034
launch() {
    write_note launch "$job"
    srun_status=0
    while take_signal 0.01; do stop_wanted=true; done
    $stop_wanted || run_ranks "$@"
    note_run_id
    # A rank dies of a signal that comes before it has loaded its libraries, and has nothing to lose by that.
    if $stop_wanted && [[ -z $(launch_note step)$(launch_note cause) ]]; then write_note cause signal || true; fi
}

# shellcheck disable=SC2034
run_ranks() {
    local srun phase=start-up told_in=''
    (
        trap - TERM "${stop_signals[@]}"
        # Keep srun out of this process group, because it turns a HUP, QUIT or TERM into KILL for the ranks.
        srun_prefix=setsid srun_in_layout "$@"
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
        take_signal 0.5 || true
    done
    wait "$srun" || srun_status=$?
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

# outlast_ranks SRUN: tidies up while the ranks still run, because the KILL that ends them will end this script
# too. If they do save in time, dtrain overwrites the run's status.
outlast_ranks() {
    continue_or_tidy_up "the ranks had not ended when Slurm's KillWait ran out"
    wait "$1" || true
    $queued || discard_notes
    exit 1
}
