#!/usr/bin/env bash
# Installs the newest commit in the ways that users do, and trains with each installation outside the checkout.
#
#   tools/package-check.sh [--work DIR] [CHECK...] [-- SETUP_FLAG...]
#
#   conda   builds the conda packages for CPUs, and installs them in a new environment
#   cuda    does so with the CUDA variant, which trains on the CPUs if there is no GPU
#   wheel   builds the sdist and the wheel, and installs the wheel with pip beside the programs that `conda` left
#   clone   runs tools/setup.sh with SETUP_FLAG... in a clone, and then `cmake --install`
#
#   --work DIR  the folder to work in, which keeps the packages (default: package-check in dtrain's cache)
#
# The default is `conda clone`. Each check deletes its build tree, trains the default recipe on two ranks, and
# takes a model through dtrain.export, training and dtrain.load. Changes that are not committed are left out.
set -euo pipefail
# shellcheck source=tools/setup/common.sh
. "$(dirname "$0")/setup/common.sh"

work=$cache/package-check checks=()
while (($#)) && [[ $1 != -- ]]; do
    case $1 in
    conda | cuda | wheel | clone) checks+=("$1") ;;
    --work) work=$(realpath -m "${2:?needs a folder}") && shift ;;
    -h | --help) usage && exit ;;
    *) die "unknown argument '$1'; see tools/package-check.sh --help" ;;
    esac
    shift
done
(($# == 0)) || shift
setup_flags=("$@")
((${#checks[@]} > 0)) || checks=(conda clone)
[[ $work/ != "$root"/* ]] || die "--work must be outside the checkout"
[[ -f $work/round_trip.py || -z $(ls -A "$work" 2>/dev/null) ]] ||
    die "$work has other files, and the checks delete what they find there. Give a new folder as --work."
mkdir -p "$work"
cp "$root/tools/packagecheck/round_trip.py" "$work"

# These let mpirun run as root, and start two ranks on a machine with one core.
mpi_settings=(OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_MCA_mpi_yield_when_idle=1
    OMPI_MCA_rmaps_base_oversubscribe=1 PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe
    OMPI_MCA_hwloc_base_binding_policy=none PRTE_MCA_hwloc_default_binding_policy=none)

# Every clone has the same path, so that the compiler's cache serves the next run too.
new_clone() {
    rm -rf "$work/source"
    git clone --quiet "file://$root" "$work/source"
    say "Cloned $(git -C "$work/source" rev-parse --short HEAD)"
}

# round_trip COMMAND...: runs round_trip.py in an empty folder, by a command that ends with a Python.
round_trip() {
    rm -rf "$work/trial"
    mkdir "$work/trial"
    (cd "$work/trial" && env -u PYTHONPATH -u DTRAIN "${mpi_settings[@]}" "$@" "$work/round_trip.py")
}

check_conda() {
    local device=$1 prefix=$work/conda-$1
    find_conda >/dev/null || die "the conda packages need micromamba, mamba or conda on PATH"
    conda_environment "$work/tools/rattler-build" <(echo rattler-build=0.63)
    new_clone
    say "Building the conda packages for $device"
    rm -f "$work/channel/"*/dtrain-{*-"$device"_*,python-*}.conda
    CONDA_OVERRIDE_CUDA=12.9 CPU_COUNT=$(compiler_jobs) quietly "$work/build-$device.log" \
        "$work/tools/rattler-build/bin/rattler-build" build --recipe "$work/source/packaging/conda" \
        --variant "device=$device" --channel conda-forge --output-dir "$work/channel" --no-build-id --log-style plain
    rm -rf "$work/source" "$work/channel/bld" "$prefix"
    say "Installing them"
    # Without the second spec, the CUDA version that conda_create declares would bring in LibTorch for CUDA.
    quietly "$prefix.log" conda_create "$prefix" --channel "file://$work/channel" \
        "dtrain=*=${device}_*" "libtorch=*=$device*" dtrain-python
    round_trip env -u LD_LIBRARY_PATH PATH="$prefix/bin:/usr/bin:/bin" python
}

check_wheel() {
    local venv=$work/wheel
    [[ -d $work/conda-cpu ]] || die "the check 'wheel' needs the check 'conda' before it"
    new_clone
    say "Building the sdist, and the wheel from it"
    rm -rf "$work/dist"
    python3 -m venv --clear "$venv"
    quietly "$venv.log" "$venv/bin/python" -m pip install build
    quietly "$venv.log" "$venv/bin/python" -m build --outdir "$work/dist" "$work/source"
    rm -rf "$work/source"
    say "Installing the wheel"
    # The package exports for the programs' LibTorch, so take the PyTorch that set-up takes.
    quietly "$venv.log" "$venv/bin/python" -m pip install --no-compile "$work"/dist/*.whl \
        --constraint "$root/tools/setup/pip-torch.txt"
    round_trip env -u LD_LIBRARY_PATH PATH="$venv/bin:$work/conda-cpu/bin:/usr/bin:/bin" python
}

check_clone() {
    new_clone
    "$work/source/tools/setup.sh" "${setup_flags[@]}"
    local path=$work/source/.deps/current/bin:$PATH
    rm -rf "$work/installed"
    PATH=$path quietly "$work/install.log" cmake --install "$work/source/build/current" --prefix "$work/installed"
    # The installed programs load their libraries from the clone's .deps, so that stays.
    rm -rf "$work/source/"{build,data}
    round_trip env PATH="$work/installed/bin:$path" python
}

for check in "${checks[@]}"; do
    case $check in
    conda) check_conda cpu ;;
    cuda) check_conda cuda ;;
    *) "check_$check" ;;
    esac
    say "Passed: $check"
done
