#!/usr/bin/env bash
# Runs clang-format and clang-tidy on all C++, shellcheck on shell, and ruff and mypy on Python.
#
#   tools/lint.sh [--fix] [FILE.cpp...]
#
# --fix reformats first. Given files, clang-tidy checks only those. It checks the CUDA sources only
# after tools/setup.sh --cuda. The linters come from conda-forge, or without conda from PyPI.
set -euo pipefail
# shellcheck source=tools/setup/common.sh
. "$(dirname "$0")/setup/common.sh"
# shellcheck source=tools/setup/site.sh
. "$root/tools/setup/site.sh"
[[ ${1:-} != -h && ${1:-} != --help ]] || { usage && exit; }
cd "$root"

[[ -e build/current ]] || tools/setup.sh
if find_conda >/dev/null; then
    conda_environment "$root/.deps/lint" tools/setup/conda-lint.txt
else
    python_environment "$root/.deps/lint" tools/setup/pip-lint.txt
fi
linters=$root/.deps/lint/bin
# mypy needs these packages for their type annotations.
install_peers
# shellcheck source=tools/activate.sh
. tools/activate.sh

files() {
    git ls-files --cached --others --exclude-standard -- "$@" | while read -r file; do
        [[ ! -f $file ]] || echo "$file"
    done
}
mapfile -t cpp < <(files '*.cpp' '*.hpp' '*.h' '*.cu' '*.cuh')
mapfile -t shell < <(files '*.sh' .ci/run)

if [[ ${1:-} == --fix ]]; then
    shift
    "$linters/clang-format" -i "${cpp[@]}"
    "$linters/ruff" check --fix-only --quiet
    "$linters/ruff" format --quiet
fi

say "clang-format"
"$linters/clang-format" --dry-run --Werror "${cpp[@]}"
say "shellcheck"
"$linters/shellcheck" --external-sources "${shell[@]}"
say "ruff"
"$linters/ruff" check
"$linters/ruff" format --check
say "mypy and clang-tidy"
# mypy uses one core, as do the steps that prepare clang-tidy, so they run side by side.
rm -f build/mypy.failed
"$linters/mypy" --python-executable "$(command -v python)" || touch build/mypy.failed &

# clang cannot read GCC's precompiled header, so clang-tidy gets its own build tree, which is configured like
# the current one and never built.
mapfile -t options < <(grep -E '^(CMAKE_PREFIX_PATH|CMAKE_C_COMPILER|CMAKE_CXX_COMPILER|LIBTORCH_ROOT|DTRAIN_CUDA|DTRAIN_NVCC):' build/current/CMakeCache.txt)
rm -rf build/lint
# clang-tidy spends most of its time on headers, so it checks unity batches, unless files are named.
quietly build/lint.log cmake --preset lint "${options[@]/#/-D}" -DDTRAIN_UNITY="$(($# == 0))"
compiler=$(sed -n 's/^CMAKE_CXX_COMPILER:[A-Z]*=//p' build/lint/CMakeCache.txt)
# Tell clang where the headers of the build's GCC are, since it would not find them by itself.
arguments=(--gcc-install-dir="$(dirname "$("$compiler" -print-libgcc-file-name)")" --sysroot="$("$compiler" -print-sysroot)")
# clang reports a deprecated call inside GCC 12's std::stable_sort as if it were in dtrain's code.
arguments+=(-Wno-deprecated-declarations)
# clang cannot read GCC's omp.h, which only ATen's headers would use.
arguments+=(-fno-openmp)
# This warning replaces the check bugprone-reserved-identifier, which takes seconds to walk Torch's headers.
arguments+=(-Wreserved-identifier)

# If clang is installed, precompile Torch's headers with it, which halves clang-tidy's time.
if clang=$(compgen -G "$linters/clang++-*"); then
    header=$root/build/lint/CMakeFiles/dtrain_torch_headers.dir/cmake_pch.hxx
    mapfile -t flags < <(python -c '
import json, shlex, sys
(command,) = (entry["command"] for entry in json.load(sys.stdin) if entry["file"].endswith("cmake_pch.hxx.cxx"))
words = shlex.split(command)
print(*words[1 : words.index("-Winvalid-pch")], sep="\n")' <build/lint/compile_commands.json)
    "$clang" "${flags[@]}" "${arguments[@]}" -w -fpch-instantiate-templates -x c++-header "$header" -o "$header.pch"
fi

strip_root() { while read -r line; do echo "${line/"$root"\//}"; done; }
sources=("$@")
if (($# == 0)); then
    mapfile -t sources < <(files '*.cpp')
    if ! grep -q 'DTRAIN_CUDA:BOOL=ON' build/lint/CMakeCache.txt; then
        say "Leaving out the CUDA sources: this build has no CUDA"
        mapfile -t sources < <(files '*.cpp' ':!*cuda.cpp')
    fi
    mapfile -t batches < <(find build/lint -name 'unity_*.cxx' | sort -r)
    mapfile -t sources < <(printf '%s\n' "${batches[@]}" "${sources[@]}" |
        grep -vxFf <(cat "${batches[@]}" | strip_root | sed -n 's/^#include "\(.*\)"/\1/p'))
fi

# A source that passed is not checked again until it, a dtrain header that it includes, or the lint settings
# change.
mkdir -p "$cache/tidy"
setup="${options[*]} $(files '*.clang-tidy' '*.cmake' | xargs cat .deps/{current,lint}/.specs tools/lint.sh)"
tidy() {
    local inputs passed
    inputs=$("$compiler" -MM -MG -nostdinc -w -Iinclude -Isrc -Itests "$1" | tr ' ' '\n' | strip_root | grep -E '^(examples|include|src|tests|tools)/.*\.(cpp|hpp|h|cuh)$') || return
    passed=$cache/tidy/$({ echo "${setup//"$root"/}" && xargs sha256sum <<<"$inputs"; } | sha256sum | cut -c1-40)
    [[ -f $passed ]] || { "$linters/clang-tidy" -p build/lint --quiet "${arguments[@]/#/--extra-arg=}" "$1" && touch "$passed"; }
}
max_jobs=$(compiler_jobs)
for source in "${sources[@]}"; do
    (($(jobs -pr | wc -l) < max_jobs)) || wait -n
    tidy "$source" || echo "$source" >>build/lint/failed &
done
wait
[[ ! -f build/mypy.failed ]] || die "mypy found the faults that it lists above"
[[ ! -f build/lint/failed ]] || die "clang-tidy found faults in: $(xargs <build/lint/failed)"
say "All clean"
