#!/bin/sh
# Starts one of a bundle's programs. Each program is a link to this script, and the link's name selects it.
set -eu
root=$(dirname "$(readlink -f "$0")")/../..
root=$(cd "$root" && pwd)
name=${0##*/}

if [ "${DTRAIN_BUNDLE:-}" != "$root" ]; then
    python=${DTRAIN_PYTHON:-python3}
    if ! command -v "$python" >/dev/null; then
        echo "$name: error: there is no $python. Name the Python that has PyTorch in DTRAIN_PYTHON." >&2
        exit 2
    fi
    DTRAIN_LIBRARIES=$("$python" "$root/tools/bundle/host.py")
    export DTRAIN_BUNDLE="$root" DTRAIN_LIBRARIES PATH="$root/bin:$PATH"
    export DTRAIN_CONTRACT_TESTS="${DTRAIN_CONTRACT_TESTS:-$root/bin/contract-tests}"

    # Point Open MPI and PMIx at the bundle. Their compiled-in folders would lead to the host's installation.
    export OPAL_PREFIX="$root" OPAL_BINDIR="$root/bin" OPAL_LIBDIR="$root/lib" OPAL_SYSCONFDIR="$root/etc"
    export OPAL_PKGLIBDIR="$root/lib/openmpi" OPAL_PKGDATADIR="$root/share/openmpi"
    export PMIX_PREFIX="$root" PMIX_PKGLIBDIR="$root/lib/pmix" PMIX_PKGDATADIR="$root/share/pmix"
    export PMIX_SYSCONFDIR="$root/etc" HWLOC_PLUGINS_PATH="$root/lib/hwloc"
    # Containers often run as root, and forbid one process to read another's memory.
    export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
    export OMPI_MCA_btl_vader_single_copy_mechanism=none PMIX_MCA_gds=hash
fi

if [ "$name" = gpu-check.sh ]; then
    export PYTHONPATH="$root/tools${PYTHONPATH:+:$PYTHONPATH}"
    exec "${DTRAIN_PYTHON:-python3}" -m gpucheck "$@"
fi
# Unlike LD_LIBRARY_PATH, --library-path is not inherited, so Python and the compiler keep their own
# libraries.
exec "$(cat "$root/LOADER")" --library-path "$DTRAIN_LIBRARIES" "$root/libexec/$name" "$@"
