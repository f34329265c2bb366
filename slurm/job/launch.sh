# shellcheck shell=bash
# Runs the ranks once with srun, and handles the signals that reach the batch shell meanwhile.

got_sigterm=false

# launch PROGRAM ARGUMENT...: runs the program on all ranks, and sets $srun_status to srun's exit status.
# shellcheck disable=SC2034,SC2154
launch() {
    local srun
    note_launch "$job"
    trap 'got_sigterm=true' TERM
    srun_in_layout "$@" &
    srun=$!
    while kill -0 "$srun" 2>/dev/null; do
        if $got_sigterm; then handle_sigterm; fi
        # Forward a stop request only once training has begun: before that, dtrain may have no USR1 handler,
        # and would be killed. The signal is USR1 because srun turns a TERM into KILL.
        if $stop_wanted && [[ -n $(launch_note step) ]]; then
            stop_wanted=false
            kill -USR1 "$srun" 2>/dev/null || true
        fi
        sleep 0.5 &
        wait $! || true
    done
    # Slurm sends TERM to every process of the job. Ignore it now, so that it cannot interrupt scontrol or
    # sbatch.
    trap '' TERM
    srun_status=0
    wait "$srun" || srun_status=$?
}

# shellcheck disable=SC2154
handle_sigterm() {
    trap '' TERM
    got_sigterm=false
    read_job_status
    case $job_status in
    running) stop_wanted=true ;;
    # Requeue at once, because Slurm's KILL may come before the checkpoint is written. The next allocation
    # still starts only after this one has ended.
    timed_out) continue_run "the job reached its time limit" ;;
    preempted) continue_run "the job was preempted" ;;
    node_failed) continue_run "a node failed" ;;
    esac
    trap 'got_sigterm=true' TERM
}
