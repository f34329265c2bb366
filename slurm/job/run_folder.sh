# shellcheck shell=bash
# shellcheck disable=SC2154
# Finds the job's run again in a later allocation, and makes sure that it is the same run.

# shellcheck source=slurm/job/flags.sh
. "${BASH_SOURCE[0]%/*}/flags.sh"

# Gives the run's folder a random id, unless it has one, and notes that id. The id tells the run from another
# that takes its place while the job waits.
note_run_id() {
    local file
    file=$(note dir)/.run-id
    [[ -z $(note id) ]] && holds_run "$(note dir)" || return 0
    [[ -s $file ]] || cat /proc/sys/kernel/random/uuid >"$file" || return 0
    write_note id "$(<"$file")" || true
}

holds_run() { [[ -n $1 ]] && [[ -f $1/config.ini || $(ls "$1/checkpoints" 2>/dev/null) == *.h5* ]]; }

# Exits unless the noted folder still holds the job's run. In an empty folder, dtrain would start the default
# recipe.
end_if_run_is_gone() {
    local dir remedy='If you moved it, submit slurm/train.sh --run.dir NEW_FOLDER'
    dir=$(note dir)
    [[ -n $dir ]] || return 0
    holds_run "$dir" || end_run 2 "the run's folder $dir is gone; not requeued. $remedy"
    is_own_run || end_run 2 "the run's folder $dir is gone, and another run has its name; not requeued. $remedy"
}

is_own_run() { [[ -z $(note id) || $(cat "$(note dir)/.run-id" 2>/dev/null) == "$(note id)" ]]; }

working_folder_is_gone() {
    say "the job's working folder $1 is gone; not requeued. If you moved it, submit slurm/train.sh --run.dir RUN_FOLDER from there"
    exit 2
}

# Exits if the job's working folder is gone. Slurm then starts the job in /tmp, where it would find neither its
# notes nor its run.
check_working_folder() {
    local folder
    folder=$(line_field WorkDir)
    [[ -z $folder || -d $folder ]] || working_folder_is_gone "$folder"
}

# Exits if the folder with the job notes went away during the launch.
check_notes_folder() { [[ -d ${DTRAIN_JOB_NOTES%/*}/ ]] || working_folder_is_gone "${DTRAIN_JOB_NOTES%/*}"; }

# choose_resume_arguments ARGUMENT...: sets $arguments to resume the run with the config that it has saved,
# whatever has become of the user's config file.
# shellcheck disable=SC2034
choose_resume_arguments() {
    arguments=(--run.dir "$(note dir)")
    # Until the job saves a step, the checkpoint is from before the changes that these flags allow. Afterwards,
    # --accept-changes would accept changes that nobody asked for.
    ! has_advanced || return 0
    if has_flag accept-changes "$@"; then arguments+=(--accept-changes); fi
    if has_flag run.device "$@"; then arguments+=(--run.device "$(flag_value run.device "$@")"); fi
}

# lanes_of_run DTRAIN_FLAG...: prints the lanes of the run that these flags resume, if they resume one.
lanes_of_run() {
    local dir
    dir=$(flag_value run.dir "$@")
    dir=${dir:+$dir${DTRAIN_RUN_MEMBER:+/$DTRAIN_RUN_MEMBER}}
    if [[ -n $(note lanes) ]]; then
        note lanes
    elif [[ -n $dir && -e $dir/checkpoints/latest.h5 ]] && ! has_flag accept-changes "$@" && ! has_flag batch.lanes "$@"; then
        sed -n '/^\[batch\]/,/^\[/s/^lanes *= *\([1-9][0-9]*\) *$/\1/p' "$dir/config.ini" 2>/dev/null || true
    fi
}

# Sets the run's status file to `failed`. A killed launch leaves `running` there, on which a user's script
# would wait for ever.
mark_failed() {
    local status
    status=$(note dir)/status
    if was_cut_short && is_own_run && [[ $(cat "$status" 2>/dev/null) == running ]]; then
        { echo failed >"$status.$job" && mv "$status.$job" "$status"; } || rm -f "$status.$job"
    fi
}
