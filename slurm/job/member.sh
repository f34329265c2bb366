# shellcheck shell=bash
# Turns the arguments that slurm/sweep.sh gives a whole array into those of one member.

# choose_member KEY VALUE... -- DTRAIN_FLAG...: sets $arguments.
choose_member() {
    local key=${1:-} values=() index=${SLURM_ARRAY_TASK_ID:-} parent
    shift || true
    while (($#)) && [[ $1 != -- ]]; do
        values+=("$1")
        shift
    done
    [[ $# -gt 0 && -n $index ]] || die "--sweep is for slurm/sweep.sh. See slurm/sweep.sh --help."
    ((index < ${#values[@]})) || die "the sweep has ${#values[@]} values, so there is no member $index. They count from 0."
    shift
    arguments=("$@" "--$key=${values[index]}")

    parent=$(last_flag run.dir "${arguments[@]}")
    [[ -n $parent ]] || parent=$(run_dir_in "$(last_flag config "${arguments[@]}")")
    arguments+=(--run.dir "${parent:-${DTRAIN_RUN_DIR%_*}}/$(member_folder "$key=${values[index]}" "$index")")
}

# last_flag NAME ARGUMENT...: the value of the last --NAME.
last_flag() {
    local flag=--$1 value=''
    while shift && (($#)); do
        case $1 in
        "$flag") value=${2:-} ;;
        "$flag"=*) value=${1#*=} ;;
        esac
    done
    printf '%s\n' "$value"
}

# run_dir_in FILE: its run.dir, if it has one. dtrain is the one to complain of a bad file.
run_dir_in() {
    [[ -f $1 && -r $1 ]] || return 0
    tr '\r' '\n' <"$1" | LC_ALL=C awk '{ sub(/^(\357\273\277)?[ \t]*/, ""); sub(/[ \t]+$/, "") }
         /^\[/ { section = $0; sub(/\].*/, ".", section); gsub(/[[ \t]/, "", section); next }
         /^[^#;].*=/ {
             key = value = $0
             sub(/[ \t]*=.*/, "", key)
             if (tolower(section key) != "run.dir") next
             sub(/^[^=]*=/, "", value)
             if (match(value, /^[ \t]*("[^"]*"|\047[^\047]*\047)/)) {
                 value = substr(value, 1, RLENGTH - 1)
                 sub(/^[ \t]*./, "", value)
             } else {
                 sub(/[ \t]+[#;].*/, "", value)
                 sub(/^[ \t]+/, "", value)
             }
             print value
         }' | sed -n 1p
}

# member_folder KEY=VALUE INDEX: escapes as a URL does, so that no two values share a folder.
member_folder() {
    local LC_ALL=C name='' at letter
    for ((at = 0; at < ${#1}; at++)); do
        letter=${1:at:1}
        [[ $letter == [[:alnum:]._,+=-] ]] || printf -v letter '%%%02X' "$(($(printf %d "'$letter") & 255))"
        name+=$letter
    done
    # A file name holds 255 bytes.
    ((${#name} <= 200)) || name=${name:0:200}~$2
    echo "$name"
}
