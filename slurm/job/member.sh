# shellcheck shell=bash
# Turns the arguments that slurm/sweep.sh gives a job array into those of one array task (a sweep member).

# shellcheck source=slurm/job/flags.sh
. "${BASH_SOURCE[0]%/*}/flags.sh"

# config_checksum DTRAIN_FLAG...: prints a checksum of the config file that the flags name, or `none`.
config_checksum() {
    local file
    file=$(flag_value config "$@")
    if [[ -f $file ]]; then cksum <"$file" | cut -d' ' -f1; else echo none; fi
}

# choose_member FOLDER CHECKSUMS KEY VALUE... -- DTRAIN_FLAG...: sets $arguments for this array task, and
# exports the name of its run folder. The sweep was submitted in FOLDER, and CHECKSUMS has each member's
# config_checksum at that time.
# shellcheck disable=SC2034
choose_member() {
    local folder=${1:-} checksums key=${3:-} values=() index=${SLURM_ARRAY_TASK_ID:-}
    IFS=, read -ra checksums <<<"${2:-}"
    shift 3 || true
    while (($#)) && [[ $1 != -- ]]; do
        values+=("$1")
        shift
    done
    [[ $# -gt 0 && -n $index ]] || die "--sweep is for slurm/sweep.sh. See slurm/sweep.sh --help."
    ((index < ${#values[@]})) || die "the sweep has ${#values[@]} values, so there is no member $index. They count from 0."
    shift
    arguments=("$@" "--$key=${values[index]}")
    if [[ ${checksums[index]} != none && $(cd "$folder" && config_checksum "${arguments[@]}") != "${checksums[index]}" ]]; then
        end_run 2 "$(flag_value config "${arguments[@]}") has changed since the sweep was submitted, so this run would differ \
from the others in more than $key. Restore the file, and submit the sweep again with --array $index."
    fi

    DTRAIN_RUN_DIR=${DTRAIN_RUN_DIR%_*}
    DTRAIN_RUN_MEMBER=$(member_folder "$key=${values[index]}" "$index")
    export DTRAIN_RUN_MEMBER
}

# member_folder KEY=VALUE INDEX: prints a folder name, percent-encoded so that no two values share a folder.
member_folder() {
    local LC_ALL=C name='' at letter
    for ((at = 0; at < ${#1}; at++)); do
        letter=${1:at:1}
        [[ $letter == [[:alnum:]._,+=-] ]] || printf -v letter '%%%02X' "$(($(printf %d "'$letter") & 255))"
        name+=$letter
    done
    # Shorten a long name, because a file name is limited to 255 bytes.
    ((${#name} <= 200)) || name=${name:0:200}~$2
    echo "$name"
}
