# shellcheck shell=bash
# shellcheck disable=SC2154
# Decides whether the run needs another allocation, and if so queues exactly one.

# $requeue_decided is true once this script has decided whether to requeue, and $queued if another allocation
# will come.
requeue_decided=false queued=false

read_caps() {
    retries=${DTRAIN_RETRIES:-3}
    [[ $retries =~ ^[0-9]{1,6}$ ]] || die "DTRAIN_RETRIES is '$retries'. Give a whole number, 0 or more."
    retries=$((10#$retries))
    max_failures=$((retries < 20 ? 20 : retries + 1))
}

# end_run STATUS MESSAGE: prints the message, and exits without queueing another allocation.
end_run() {
    say "$2"
    # If another allocation is already queued, keep the notes, from which it learns that nothing is left to
    # do.
    read_job_status
    $queued || [[ $job_status == requeued ]] || discard_notes
    exit "$1"
}

# Exits if the run has finished, failed for good or used up its retries. This is called after a launch and
# again before the next one, because Slurm also requeues jobs by itself.
end_if_over() {
    local consecutive total
    case $(launch_cause) in
    finished) end_run 0 "the run is finished" ;;
    stop_after) end_run 0 "dtrain stopped at run.stop_after; not requeued" ;;
    esac
    end_if_run_is_gone
    case $(launch_cause) in
    input) end_run 2 "dtrain refused its arguments, config or data; not requeued" ;;
    error) end_run 1 "dtrain failed in a way that would come back; not requeued" ;;
    esac
    read -r consecutive total < <(count_failures)
    ((consecutive <= retries && total < max_failures)) || mark_failed
    if ((consecutive > retries)); then
        end_run 1 "gave up after $retries retries in a row with no new checkpoint (DTRAIN_RETRIES). $(how_to_resume)"
    elif ((total >= max_failures)); then
        end_run 1 "gave up after $total failures in all. $(how_to_resume)"
    fi
}

how_to_resume() {
    if [[ -n $(note dir) ]]; then
        printf 'To go on, submit slurm/train.sh --run.dir %q' "$(note dir)"
    else
        echo "The run has not started."
    fi
}

# after_launch SRUN_STATUS [may_restart]: returns if the run should restart in this allocation. Otherwise it
# requeues the job if the run should continue, and exits.
# shellcheck disable=SC2034
after_launch() {
    local cause why status=1 consecutive pause=0 obstacle=''
    cause=$(launch_cause)
    read_job_status
    [[ $cause == finished || $cause == stop_after ]] || check_notes_folder
    # dtrain writes notes only when it trains, and only after parsing its arguments. Without notes, go by
    # srun's exit status, unless Slurm is ending the job, which makes that status meaningless.
    if [[ -z $cause$(launch_note step) && $job_status == running ]]; then
        (($1 != 0)) || end_run 0 "dtrain ended without training; not requeued"
        (($1 != 2)) || end_run 2 "dtrain refused its arguments, config or data; not requeued"
    fi
    end_if_over
    read -r consecutive _ < <(count_failures)
    case $cause in
    time_limit) status=0 why="the time limit is near, and step $(note step) is saved" ;;
    signal)
        status=0 why="dtrain was asked to stop, and step $(note step) is saved"
        [[ -n $(launch_note step) ]] || why="dtrain was asked to stop during its start-up"
        ;;
    cluster)
        why="a rank, a disk or the network failed (retry $consecutive of $retries)"
        # Give a file system time to come back. A requeued job already waits, by default for two minutes.
        [[ -n $(launch_note step) ]] || pause=$((consecutive * 20))
        ;;
    *) why="dtrain was cut short, and srun exited with $1 (retry $consecutive of $retries)" ;;
    esac
    if ((status != 0)) && [[ -n ${2:-} ]] && prepare_restart "$why" "$consecutive"; then return; fi
    continue_or_tidy_up "$why${obstacle:+, and $obstacle}"
    $queued || [[ $job_status == cancelled ]] || ! is_batch_job || status=1
    exit "$status"
}

# continue_or_tidy_up WHY: queues the next allocation, or else leaves the run as one that has no job.
continue_or_tidy_up() {
    continue_run "$1"
    if ! $queued; then
        mark_failed
        discard_notes
    fi
}

# continue_run WHY: queues the next allocation unless the job was cancelled. Only its first call acts.
continue_run() {
    ! $requeue_decided || return 0
    requeue_decided=true
    read_job_status
    if ! is_batch_job; then
        say "$1; only a job from sbatch can be requeued. $(how_to_resume)"
    elif [[ $job_status == requeued ]]; then
        queued=true
        say "$1; Slurm has requeued the job"
    elif requeue; then
        queued=true
        say "$1; requeued"
    elif resubmit; then
        queued=true
        say "$1; requeue was refused, so submitted again as job $next_job"
    elif [[ $job_status == requeued ]]; then
        queued=true
        say "$1; Slurm has requeued the job"
    elif [[ $job_status == cancelled ]]; then
        say "the job was cancelled; not requeued. $(how_to_resume)"
    else
        say "$1; the job could be neither requeued nor submitted again. $(how_to_resume)"
    fi
}

# Requeues the job. Fails if Slurm refuses, or if the job was cancelled. Either way, $job_status is updated.
requeue() {
    if [[ $job_status == running ]]; then
        # A plain requeue would revive a job that was cancelled a moment ago. `requeue Incomplete` skips such
        # a job.
        scontrol requeue Incomplete "$job" >/dev/null 2>&1 || true
        read_job_status
    fi
    if [[ $job_status =~ timed_out|preempted|node_failed ]]; then
        scontrol requeue "$job" >/dev/null 2>&1 || true
        read_job_status
    fi
    [[ $job_status == requeued ]]
}
