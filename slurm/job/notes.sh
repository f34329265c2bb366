# shellcheck shell=bash
# The job's memory between allocations: a file of `KEY VALUE` lines, where the last of a key wins.
# dtrain appends dir, lanes, step and cause. This script appends `request` once, and `launch` before each srun.

# open_notes FIRST_JOB IS_FIRST_START REQUEST_WORD...: sets DTRAIN_JOB_NOTES.
open_notes() {
    local name=.dtrain-job-$1 is_first_start=$2 request folder
    shift 2
    request=$(printf '%s\0' "$@" | cksum)
    for folder in "$PWD" "${HOME:-$PWD}"; do
        export DTRAIN_JOB_NOTES=$folder/$name
        { : >>"$DTRAIN_JOB_NOTES"; } 2>/dev/null || continue
        # Job ids come round again, and a job can be requeued before this script has ever run.
        if $is_first_start || [[ $(note request) != "$request" ]]; then
            echo "request $request" >"$DTRAIN_JOB_NOTES"
        fi
        return
    done
    die "cannot write $name in $PWD or in the home folder. Submit from a folder that the nodes can write to."
}

note_launch() { echo "launch $1" >>"$DTRAIN_JOB_NOTES"; }

discard_notes() { rm -f "$DTRAIN_JOB_NOTES"; }

# note KEY: its last value.
note() { sed -n "s/^$1 //p" "$DTRAIN_JOB_NOTES" | tail -n 1; }

# launch_note KEY: its last value within the latest launch.
launch_note() {
    awk -v key="$1" '$1 == "launch" { value = "" } $1 == key { value = $2 } END { print value }' "$DTRAIN_JOB_NOTES"
}

# Why the latest launch ended: dtrain's cause, or nothing if it was killed or still runs.
launch_cause() {
    local cause
    cause=$(launch_note cause)
    # A kill can fall between the status and the note. Before the first step, the status is an earlier launch's.
    if [[ -z $cause && -n $(launch_note step) && $(cat "$(note dir)/status" 2>/dev/null) == finished ]]; then
        cause=finished
    fi
    echo "$cause"
}

# Prints how many launches failed since the last new checkpoint, and how many in all. They are counted from
# the notes, since a launch that died with its node could not count itself.
count_failures() {
    awk 'function count() {
             if (!launched) return
             if (cause == "signal" || cause == "time_limit") {
                 # With no new step, it was cut short in a validation, and may be so every time.
                 in_a_row = last > first ? 0 : in_a_row + 1
                 return
             }
             in_a_row = last > first ? 1 : in_a_row + 1
             in_all++
         }
         $1 == "launch" { count(); launched = 1; steps = first = last = 0; cause = "" }
         $1 == "step" { last = $2 + 0; if (!steps++) first = last }
         $1 == "cause" { cause = $2 }
         END { count(); print in_a_row + 0, in_all + 0 }' "$DTRAIN_JOB_NOTES"
}
