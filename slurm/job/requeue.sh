# shellcheck shell=bash
# shellcheck disable=SC2154
# Decides whether the run needs another allocation, and gets it exactly one.

# Set once another allocation is certain to come, or certain not to.
settled=false queued=false

read_caps() {
    retries=${DTRAIN_RETRIES:-3}
    [[ $retries =~ ^[0-9]{1,6}$ ]] || die "DTRAIN_RETRIES is '$retries'. Give a whole number, 0 or more."
    retries=$((10#$retries))
    most_failures=$((retries < 20 ? 20 : retries + 1))
}

# end_run STATUS MESSAGE
end_run() {
    say "$2"
    # If an allocation is queued all the same, it reads in the notes that there is nothing left to do.
    read_fate
    $queued || [[ $fate == requeued ]] || discard_notes
    exit "$1"
}

# Ends the script if the latest launch was the last. It is asked after a launch and again before the next,
# because Slurm also requeues jobs by itself.
end_if_over() {
    local in_a_row in_all
    case $(launch_cause) in
    finished) end_run 0 "the run is finished" ;;
    stop_after) end_run 0 "dtrain stopped at run.stop_after; not requeued" ;;
    input) end_run 2 "dtrain refused its arguments, config or data; not requeued" ;;
    error) end_run 1 "dtrain failed in a way that would come back; not requeued" ;;
    esac
    read -r in_a_row in_all < <(count_failures)
    ((in_a_row <= retries && in_all < most_failures)) || mark_failed
    if ((in_a_row > retries)); then
        end_run 1 "gave up after $retries retries in a row with no new checkpoint (DTRAIN_RETRIES). $(how_to_resume)"
    elif ((in_all >= most_failures)); then
        end_run 1 "gave up after $in_all failures in all. $(how_to_resume)"
    fi
}

# A launch that was killed leaves `running`, on which a user's script would wait for ever.
mark_failed() {
    local status
    status=$(note dir)/status
    [[ -z $(note dir) || $(cat "$status" 2>/dev/null) != running ]] || echo failed >"$status"
}

how_to_resume() {
    if [[ -n $(note dir) ]]; then
        printf 'To go on, submit slurm/train.sh --run.dir %q' "$(note dir)"
    else
        echo "The run has not started."
    fi
}

# after_launch SRUN_STATUS: never returns.
after_launch() {
    local cause why status=1 in_a_row
    cause=$(launch_cause)
    read_fate
    # Only training writes notes, and only once its arguments are read. An aborted srun's status says nothing.
    if [[ -z $cause$(launch_note step) && $fate == running ]]; then
        (($1 != 0)) || end_run 0 "dtrain ended without training; not requeued"
        (($1 != 2)) || end_run 2 "dtrain refused its arguments, config or data; not requeued"
    fi
    end_if_over
    read -r in_a_row _ < <(count_failures)
    case $cause in
    time_limit) status=0 why="the time limit is near, and step $(note step) is saved" ;;
    signal) status=0 why="dtrain was asked to stop, and step $(note step) is saved" ;;
    cluster) why="a rank or the network failed (retry $in_a_row of $retries)" ;;
    *) why="dtrain was cut short, and srun exited with $1 (retry $in_a_row of $retries)" ;;
    esac
    continue_run "$why"
    if ! $queued; then
        mark_failed
        discard_notes
        [[ $fate == cancelled ]] || ! is_batch_job || status=1
    fi
    exit "$status"
}

# continue_run WHY: queues the next allocation unless the job was cancelled. Only its first call acts.
continue_run() {
    ! $settled || return 0
    settled=true
    read_fate
    if ! is_batch_job; then
        say "$1; only a job from sbatch can be requeued. $(how_to_resume)"
    elif [[ $fate == requeued ]]; then
        queued=true
        say "$1; Slurm has requeued the job"
    elif requeue; then
        queued=true
        say "$1; requeued"
    elif resubmit; then
        queued=true
        say "$1; requeue was refused, so submitted again as job $successor"
    elif [[ $fate == requeued ]]; then
        queued=true
        say "$1; Slurm has requeued the job"
    elif [[ $fate == cancelled ]]; then
        say "the job was cancelled; not requeued. $(how_to_resume)"
    else
        say "$1; the job could be neither requeued nor submitted again. $(how_to_resume)"
    fi
}

# Fails if Slurm refuses, or the job was cancelled. Either way it leaves $fate up to date.
requeue() {
    if [[ $fate == running ]]; then
        # A plain requeue would revive a job that was cancelled a moment ago. This one passes over it.
        scontrol requeue Incomplete "$job" >/dev/null 2>&1 || true
        read_fate
    fi
    if [[ $fate =~ timed_out|preempted|node_failed ]]; then
        scontrol requeue "$job" >/dev/null 2>&1 || true
        read_fate
    fi
    [[ $fate == requeued ]]
}
