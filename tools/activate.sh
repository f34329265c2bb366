# shellcheck shell=bash
# Puts the mpirun and python that match the build on PATH:  . tools/activate.sh

dtrain_root=$(cd "$(dirname "${BASH_SOURCE[0]:-$0}")/.." && pwd)
if [ -d "$dtrain_root/.deps/current" ]; then
    PATH=$(cd "$dtrain_root/.deps/current" && pwd -P)/bin:$PATH
    export PATH
    if [ "$(id -u)" -eq 0 ]; then
        # Let mpirun run as root, because a container often has no other user.
        export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
    fi
    unset dtrain_root
else
    echo "Nothing to activate yet: run $dtrain_root/tools/setup.sh first." >&2
    unset dtrain_root
    return 1
fi
