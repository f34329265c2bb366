#!/usr/bin/env bash
# Sets dtrain up, then checks it on this machine's GPUs. With no GPU, it makes the checks on CPUs.
#
#   tools/gpu-check.sh [OPTION...]    runs the checks, for at most 50 minutes, or 8 with --quick
#   tools/gpu-check.sh --build        only builds what they need, as for slurm/acceptance.sh
#   tools/gpu-check.sh --pack [FILE]  makes a bundle for an offline machine (dtrain-gpu-check.tar.gz)
#
# docs/gpu-check.md has the rest.
set -euo pipefail
# shellcheck source=tools/setup/common.sh
. "$(dirname "$0")/setup/common.sh"
export PYTHONPATH=$root/tools${PYTHONPATH:+:$PYTHONPATH}

flags=()
case ${1:-} in
-h | --help) usage && echo && exec python3 -m gpucheck --help ;;
--build) (($# == 1)) || die "--build takes no other argument" ;;
--pack)
    [[ $# -le 2 && ${2:-} != -* ]] || die "--pack takes one file's name, and nothing else"
    build=$(readlink "$root/build/current") || flags=(--site --cuda)
    [[ ${build:-site-cuda} == site-cuda ]] ||
        die "only a CUDA build made with --site can be packed, and this one is $build. First run: tools/setup.sh --site --cuda"
    ;;
esac

"$root/tools/setup.sh" ${flags[@]+"${flags[@]}"}
# shellcheck source=tools/activate.sh
. "$root/tools/activate.sh"
cmake --build "$root/build/current" --parallel "$(compiler_jobs)" --target contract-tests ops-tests >&2

case ${1:-} in
--build) ;;
--pack) exec python -m bundle.pack "${2:-dtrain-gpu-check.tar.gz}" ;;
*) exec "${DTRAIN_PYTHON:-python}" -m gpucheck "$@" ;;
esac
