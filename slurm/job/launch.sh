# shellcheck shell=bash
# Runs the ranks once, and attends to the signals that reach the batch shell meanwhile.

got_term=false

# launch PROGRAM ARGUMENT...: sets $srun_status.
# shellcheck disable=SC2034,SC2154
launch() {
    local srun
    note_launch "$job"
    trap 'got_term=true' TERM
    srun_in_layout "$@" &
    srun=$!
    while kill -0 "$srun" 2>/dev/null; do
        if $got_term; then attend_to_term; fi
        # Until dtrain trains, USR1 might find no handler, and kill it. srun would turn a TERM into KILL.
        if $stop_wanted && [[ -n $(launch_note step) ]]; then
            stop_wanted=false
            kill -USR1 "$srun" 2>/dev/null || true
        fi
        sleep 0.5 &
        wait $! || true
    done
    # Slurm's TERM goes to every process of the job, and must not cut an scontrol or an sbatch short.
    trap '' TERM
    srun_status=0
    wait "$srun" || srun_status=$?
}

# shellcheck disable=SC2154
attend_to_term() {
    trap '' TERM
    got_term=false
    read_fate
    case $fate in
    running) stop_wanted=true ;;
    # KILL may come before the checkpoint is whole, so this cannot wait. The next allocation does wait.
    timed_out) continue_run "the job reached its time limit" ;;
    preempted) continue_run "the job was preempted" ;;
    node_failed) continue_run "a node failed" ;;
    esac
    trap 'got_term=true' TERM
}
