# shellcheck shell=bash
# shellcheck disable=SC2154
# Finds the job's run again in a later allocation, and makes sure that it is the same run.

# shellcheck source=slurm/job/flags.sh
. "${BASH_SOURCE[0]%/*}/flags.sh"

# Prints the folder of the job's run, once the job has begun it or was submitted to resume it.
run_folder() {
    local dir
    dir=$(note dir)
    printf '%s\n' "${dir:-$(note resumes)}"
}

# named_folder DTRAIN_FLAG...: prints the run's folder that these flags name, if they name one.
named_folder() {
    local dir
    dir=$(key_value run.dir "$@")
    printf '%s\n' "${dir:+$dir${DTRAIN_RUN_MEMBER:+/$DTRAIN_RUN_MEMBER}}"
}

# note_resumed_run DTRAIN_FLAG...: notes the run that these flags resume, since the launch may end before
# dtrain has noted it.
note_resumed_run() {
    [[ -z $(run_folder) ]] && holds_run "$(named_folder "$@")" || return 0
    write_note resumes "$(named_folder "$@")"
    note_run_id
}

# Gives the run's folder a random id, unless it has one, and notes that id. The id tells the run from another
# that takes its place while the job waits.
note_run_id() {
    local file
    file=$(run_folder)/.run-id
    [[ -z $(note id) ]] && holds_run "$(run_folder)" || return 0
    [[ -s $file ]] || cat /proc/sys/kernel/random/uuid >"$file" || return 0
    write_note id "$(<"$file")" || true
}

holds_run() { [[ -n $1 ]] && [[ -f $1/config.ini || $(ls "$1/checkpoints" 2>/dev/null) == *.h5* ]]; }

# Exits unless the noted folder still holds the job's run. In an empty folder, dtrain would start the default
# recipe.
end_if_run_is_gone() {
    local dir remedy='If you moved it, submit slurm/train.sh --run.dir NEW_FOLDER'
    dir=$(run_folder)
    [[ -n $dir ]] && ! is_unreadable "$dir/config.ini" || return 0
    holds_run "$dir" || end_run 2 "the run's folder $dir is gone; not requeued. $remedy"
    is_own_run || end_run 2 "the run's folder $dir is gone, and another run has its name; not requeued. $remedy"
}

# is_unreadable PATH: succeeds if the file system fails to say whether the path exists.
is_unreadable() {
    local error
    ! error=$(LC_ALL=C stat -L -- "$1" 2>&1) && [[ $error != *'No such file'* && $error != *'Not a directory'* ]]
}

# Counts a failed launch, and exits, if the run's file system fails. It may be back for the next allocation.
retry_if_run_is_unreadable() {
    [[ -n $(run_folder) ]] && is_unreadable "$(run_folder)/config.ini" || return 0
    write_note launch "$job"
    write_note cause cluster
    after_launch 1
}

is_own_run() { [[ -z $(note id) || $(cat "$(run_folder)/.run-id" 2>/dev/null) == "$(note id)" ]]; }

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
check_notes_folder() {
    local folder=${DTRAIN_JOB_NOTES%/*}
    [[ -d $folder/ ]] || is_unreadable "$folder/" || working_folder_is_gone "$folder"
}

# choose_resume_arguments ARGUMENT...: sets $arguments to resume the run with the config that it has saved,
# whatever has become of the user's config file.
# shellcheck disable=SC2034
choose_resume_arguments() {
    local key
    arguments=(--run.dir "$(note dir)")
    # The noted folder of a sweep's member already ends with the member's name.
    unset DTRAIN_RUN_MEMBER
    # Until the job saves a step, the checkpoint is from before the changes that these flags allow. Afterwards,
    # --accept-changes would accept changes that nobody asked for.
    ! has_advanced || return 0
    if has_flag accept-changes "$@"; then arguments+=(--accept-changes); fi
    for key in run.device checkpoint.keep checkpoint.keep_best; do
        if has_flag "$key" "$@"; then arguments+=("--$key" "$(flag_value "$key" "$@")"); fi
    done
}

# lanes_of_run DTRAIN_FLAG...: prints the lanes of the run that these flags resume, if they resume one.
lanes_of_run() {
    local dir from
    dir=$(named_folder "$@") from=$(key_value run.from "$@")
    [[ -e $dir/checkpoints/latest.h5 ]] || dir=${from%/checkpoints/*}
    if [[ -n $(note lanes) ]]; then
        note lanes
    elif [[ -n $dir && $(key_value batch.lanes "$@") != [1-9]* ]] && ! has_flag accept-changes "$@"; then
        ini_value "$dir/config.ini" batch.lanes | sed -n '/^[1-9][0-9]*$/p'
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
