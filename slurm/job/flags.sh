# shellcheck shell=bash
# Reads dtrain's flags and config files.

# flag_value NAME DTRAIN_FLAG...: prints the last value of --NAME, if it has one.
flag_value() {
    local name=$1 value=''
    shift
    while (($#)); do
        case $1 in
        "--$name") value=${2:-} ;;
        "--$name="*) value=${1#*=} ;;
        esac
        shift
    done
    printf '%s\n' "$value"
}

# has_flag NAME DTRAIN_FLAG...: succeeds if --NAME is among the flags.
has_flag() {
    local word
    for word in "${@:2}"; do
        [[ ${word%%=*} != "--$1" ]] || return 0
    done
    return 1
}

# drop_flag NAME: takes --NAME and its value out of $arguments.
drop_flag() {
    local name=$1
    set -- ${arguments[@]+"${arguments[@]}"}
    arguments=()
    while (($#)); do
        case $1 in
        "--$name") (($# == 1)) || shift ;;
        "--$name="*) ;;
        *) arguments+=("$1") ;;
        esac
        shift
    done
}

# ini_value FILE SECTION.KEY: prints the key's last value in a config file, if it has one.
ini_value() {
    [[ -f $1 ]] || return 0
    awk -v wanted="$2" '{ sub(/[ \t]+[#;].*/, ""); gsub(/^[ \t]+|[ \t\r]+$/, "") }
        /^\[.*\]$/ { section = substr($0, 2, length($0) - 2) "."; next }
        match($0, /[ \t]*=[ \t]*/) && section substr($0, 1, RSTART - 1) == wanted { value = substr($0, RSTART + RLENGTH) }
        END { gsub(/^"|"$/, "", value); print value }' <"$1"
}

# key_value SECTION.KEY DTRAIN_FLAG...: prints the key's value in the flags, or else in their config file.
key_value() {
    if has_flag "$@"; then flag_value "$@"; else ini_value "$(flag_value config "${@:2}")" "$1"; fi
}
