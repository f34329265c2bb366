# shellcheck shell=bash
# The job notes keep a job's state between allocations. They are a file of `KEY VALUE` lines, in which a key's
# last value counts. dtrain appends `dir`, `lanes`, `step` and `cause`. The job script writes `request` (a
# checksum of its arguments), `resumes` (an earlier run's folder) and `id` (the run's) once, and `launch` before
# each srun.

# open_notes FIRST_JOB IS_FIRST_START REQUEST_WORD...: opens the notes, and exports their path as
# DTRAIN_JOB_NOTES.
open_notes() {
    local name=.dtrain-job-$1 is_first_start=$2 request folder
    shift 2
    request=$(printf '%s\0' "$@" | cksum)
    # Notes may be those of an older job with the same id, since Slurm reuses ids. The request is compared
    # too, because a job can be requeued before this script has ever run.
    $is_first_start || for folder in "$PWD" "${HOME:-$PWD}"; do
        export DTRAIN_JOB_NOTES=$folder/$name
        [[ $(note request) != "$request" ]] || return 0
    done
    for folder in "$PWD" "${HOME:-$PWD}"; do
        export DTRAIN_JOB_NOTES=$folder/$name
        { echo "request $request" >"$DTRAIN_JOB_NOTES"; } 2>/dev/null && return
    done
    die "cannot write $name in $PWD or in the home folder. Submit from a folder that the nodes can write to."
}

write_note() { echo "$1 $2" >>"$DTRAIN_JOB_NOTES"; }

read_notes() { cat "$DTRAIN_JOB_NOTES" 2>/dev/null || true; }

discard_notes() { rm -f "$DTRAIN_JOB_NOTES"; }

# note KEY: prints the key's last value.
note() { read_notes | sed -n "s/^$1 //p" | tail -n 1; }

# launch_note KEY: prints the key's last value within the latest launch.
launch_note() {
    read_notes | awk -v key="$1" '$1 == "launch" { value = "" } $1 == key { value = $2 } END { print value }'
}

# Prints the cause that dtrain gave for ending the latest launch, or nothing if it was killed or still runs.
launch_cause() {
    local cause
    cause=$(launch_note cause)
    # dtrain may be killed after writing the run's status file and before noting the cause. Trust that file
    # only if this launch noted a step: before that, it is from an earlier launch.
    if [[ -z $cause && -n $(launch_note step) && $(cat "$(note dir)/status" 2>/dev/null) == finished ]]; then
        cause=finished
    fi
    echo "$cause"
}

# Succeeds if a launch of this job began to train, and neither it nor a later one recorded how training ended.
was_cut_short() {
    read_notes | awk '$1 == "launch" { trains = 0 } $1 == "step" { trains = cut = 1 }
                      $1 == "cause" && trains { cut = 0 } END { exit !cut }'
}

# Succeeds if this job has saved a later step than the one that it began with.
has_advanced() { read_notes | awk '$1 == "step" { last = $2 + 0; if (!steps++) first = last } END { exit last <= first }'; }

# Prints how many launches failed since the last new checkpoint, and how many in all. They are counted from
# the notes, since a launch that died with its node could not count itself.
count_failures() {
    awk 'function count() {
             if (!launched) return
             if (cause == "signal" || cause == "time_limit") {
                 # A launch that saved no new step was stopped during start-up or a validation. Count it,
                 # because that may happen every time.
                 consecutive = last > first ? 0 : consecutive + 1
                 return
             }
             consecutive = last > first ? 1 : consecutive + 1
             total++
         }
         $1 == "launch" { count(); launched = 1; steps = first = last = 0; cause = "" }
         $1 == "step" { last = $2 + 0; if (!steps++) first = last }
         $1 == "cause" { cause = $2 }
         END { count(); print consecutive + 0, total + 0 }' <(read_notes)
}
