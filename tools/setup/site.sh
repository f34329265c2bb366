# shellcheck shell=bash
# The site route: the system's compiler, MPI and libraries, and LibTorch from PyTorch's wheel.

has_header() {
    local folders
    IFS=: read -ra folders <<<"${CPATH:-}:${CPLUS_INCLUDE_PATH:-}:/usr/include:/usr/local/include"
    local prefixes prefix folder
    IFS=: read -ra prefixes <<<"${CMAKE_PREFIX_PATH:-}"
    for prefix in "${prefixes[@]}"; do folders+=("$prefix/include"); done
    for folder in "${folders[@]}"; do
        [[ -n $folder && -e $folder/$1 ]] && return
    done
    return 1
}

has_program() { command -v "$1" >/dev/null; }

# Prints the Debian name of each thing that is missing. What a module provides counts as present.
missing_packages() {
    has_program "${CXX:-g++}" || echo g++
    has_program cmake || echo cmake
    has_program ninja || echo ninja-build
    has_program mpirun || echo openmpi-bin
    has_program mpicxx || echo libopenmpi-dev
    has_program h5cc || has_program h5pcc || has_header hdf5.h || echo libhdf5-dev
    has_header boost/program_options.hpp || echo libboost-program-options-dev
    has_header fmt/format.h || echo libfmt-dev
    has_header gtest/gtest.h || echo libgtest-dev
    has_header nlohmann/json.hpp || echo nlohmann-json3-dev
    has_header png.h || echo libpng-dev
    has_header sentencepiece_processor.h || echo libsentencepiece-dev
    has_header zlib.h || echo zlib1g-dev
    python3 -c 'import ensurepip' 2>/dev/null || echo python3-venv
}

system_libraries() {
    local missing
    mapfile -t missing < <(missing_packages)
    ((${#missing[@]} == 0)) && return
    can_apt || die "these are missing (Debian's names): ${missing[*]}.
Load the modules that provide them, or run: sudo apt-get install ${missing[*]}
With micromamba, mamba or conda on PATH, set-up needs none of them, and no root."
    apt_install "${missing[@]}" ccache
}

# python_environment PREFIX REQUIREMENTS_FILE...
python_environment() {
    local prefix=$1 file files=()
    shift
    local stamp
    stamp="$prefix $(cat "$@")"
    [[ $(cat "$prefix/.specs" 2>/dev/null) == "$stamp" ]] && return
    say "Creating ${prefix#"${root:?}"/} with pip"
    for file in "$@"; do files+=(--requirement "$file"); done
    quietly "$prefix.log" python3 -m venv --clear "$prefix"
    quietly "$prefix.log" "$prefix/bin/python" -m pip install --no-compile "${files[@]}"
    echo "$stamp" >"$prefix/.specs"
}
