# shellcheck shell=bash
# Reads dtrain's flags.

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
