# shellcheck shell=bash
# Bash completion for dtrain and dtrain-shard. Commands and flags come from the program's own help.

_dtrain_complete() {
    local program=${COMP_WORDS[0]/#\~/$HOME} word=${COMP_WORDS[COMP_CWORD]} command=() choices=''
    [[ $COMP_CWORD -eq 1 || ! ${COMP_WORDS[1]} =~ ^[a-z][a-z0-9]*$ ]] || command=("${COMP_WORDS[1]}")
    if [[ $word == -* ]]; then
        local help
        help=$("$program" "${command[@]}" --help 2>/dev/null)
        [[ $help != *'--section.key VALUE'* ]] || help+=$'\n'$("$program" --help-keys 2>/dev/null)
        choices=$(grep -oE '(^  |\[)--[a-z0-9._-]+' <<<"$help" | grep -oE -- '--.*' | grep -vxF -- --section.key | sort -u)
    elif [[ $COMP_CWORD -eq 1 ]]; then
        choices=$("$program" --help 2>/dev/null | sed -nE 's/^  (dtrain(-shard)? \[?)?([a-z][a-z0-9]*)[] ].*/\3/p' | grep -vx dtrain | sort -u)
    fi
    mapfile -t COMPREPLY < <(compgen -W "$choices" -- "$word")
}

complete -o default -F _dtrain_complete dtrain dtrain-shard
