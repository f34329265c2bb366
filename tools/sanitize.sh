#!/usr/bin/env bash
# Runs the unit tests of the modules that do without Torch, under the compiler's sanitizers.
#
#   tools/sanitize.sh [address] [thread]
#
# address includes undefined behaviour. Each has its own build tree. By default it runs both.
set -euo pipefail
# shellcheck source=tools/setup/common.sh
. "$(dirname "$0")/setup/common.sh"
[[ ${1:-} != -h && ${1:-} != --help ]] || { usage && exit; }
cd "$root"

(($#)) || set -- address thread
for kind; do
    [[ $kind == address || $kind == thread ]] || die "there is no sanitizer '$kind'; see tools/sanitize.sh --help"
done
[[ -e build/current ]] || tools/setup.sh
# shellcheck source=tools/activate.sh
. tools/activate.sh

mapfile -t options < <(grep -E '^(CMAKE_PREFIX_PATH|CMAKE_C_COMPILER|CMAKE_CXX_COMPILER|LIBTORCH_ROOT):' build/current/CMakeCache.txt)
for kind; do
    say "Building for the $kind sanitizer"
    quietly "build/$kind.log" cmake --preset "$kind" "${options[@]/#/-D}"
    quietly "build/$kind.log" cmake --build "build/$kind" --target core-tests file-tests rank-tests --parallel "$(compiler_jobs)"
    tests=(ctest --test-dir "build/$kind" --output-on-failure --no-tests=error --tests-regex)
    GTEST_FILTER='-*AFullDisk*' "${tests[@]}" '^(core|files)$'
    # Turn leak detection off for these tests: HDF5 never frees the buffers of a file that it failed to write,
    # and Open MPI never frees some of what MPI_Init allocates.
    ASAN_OPTIONS=detect_leaks=0 GTEST_FILTER='*AFullDisk*' "${tests[@]}" '^files$'
    ASAN_OPTIONS=detect_leaks=0 "${tests[@]}" '^ranks$'
done
