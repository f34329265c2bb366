#!/usr/bin/env bash
# Fuzzes the parsers with libFuzzer, under the address and undefined-behaviour sanitizers.
#
#   tools/fuzz.sh [SECONDS] [TARGET...]
#
# The targets are arrays, boxes, chunks, config, exif, images, lexicon, pt2, sound, speech, tables and text. Each runs
# for 600 seconds by default, as many at once as there are cores. Clang comes from conda-forge. A failing input is kept in
# build/fuzz.
set -euo pipefail
# shellcheck source=tools/setup/common.sh
. "$(dirname "$0")/setup/common.sh"
[[ ${1:-} != -h && ${1:-} != --help ]] || { usage && exit; }
cd "$root"

seconds=600
[[ ! ${1:-} =~ ^[0-9]+$ ]] || { seconds=$1 && shift; }
(($#)) || set -- tables boxes speech images sound text chunks arrays lexicon config exif pt2

[[ -e build/current ]] || tools/setup.sh
find_conda >/dev/null || die "this needs micromamba, mamba or conda on PATH, for Clang."
conda_environment "$root/.deps/fuzz" tools/setup/conda-fuzz.txt
# shellcheck source=tools/activate.sh
. tools/activate.sh

say "Building"
mapfile -t options < <(grep -E '^(CMAKE_PREFIX_PATH|CMAKE_C_COMPILER|LIBTORCH_ROOT):' build/current/CMakeCache.txt)
gcc=$(sed -n 's/^CMAKE_CXX_COMPILER:[A-Z]*=//p' build/current/CMakeCache.txt)
mkdir -p build/fuzz
quietly build/fuzz.log cmake --preset fuzz "${options[@]/#/-D}" -DCMAKE_CXX_COMPILER="$(compgen -G "$root/.deps/fuzz/bin/clang++-*")" \
    -DCMAKE_CXX_FLAGS="--gcc-install-dir=$(dirname "$("$gcc" -print-libgcc-file-name)") --sysroot=$("$gcc" -print-sysroot)/"
quietly build/fuzz.log cmake --build build/fuzz --target fuzz --parallel "$(compiler_jobs)"

# The fuzz targets write each input to a file, so run them in a RAM-backed folder.
scratch=$(mktemp -d /dev/shm/dtrain-fuzz-XXXXXX)
trap 'rm -rf "$scratch"' EXIT
fuzz() {
    local corpus=$cache/fuzz/$1 log=$root/build/fuzz/$1.log
    mkdir -p "$corpus" "$scratch/$1"
    python tests/fuzz/seeds.py "$1" "$corpus"
    if (cd "$scratch/$1" && DTRAIN_FUZZ_TARGET=$1 "$root/build/fuzz/fuzz" "$corpus" -max_total_time="$seconds" \
        -timeout=10 -max_len=8192 -artifact_prefix="$root/build/fuzz/$1-" &>"$log"); then
        say "$1: $(tail -n 1 "$log")"
    else
        echo "$log" >>"$scratch/failed"
    fi
}
for target; do
    (($(jobs -pr | wc -l) < $(nproc))) || wait -n
    fuzz "$target" &
done
wait
[[ ! -f $scratch/failed ]] || die "there are findings in: $(xargs <"$scratch/failed")"
