# shellcheck shell=bash
# Functions that the scripts under tools/ share. Sourcing this file sets $root to the checkout.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd -P)
# Undo an earlier `. tools/activate.sh`, so that one install method does not use another's compiler or
# libraries.
PATH=$(tr : '\n' <<<"$PATH" | grep -vF "$root/.deps/" | paste -sd:)
# Keep downloads and compiled objects outside the checkout, so that a new checkout can reuse them.
cache=${DTRAIN_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/dtrain}

export CCACHE_DIR=${CCACHE_DIR:-$cache/ccache} CCACHE_BASEDIR=$root

say() { printf '== %s\n' "$*" >&2; }

die() {
    printf '%s: error: %s\n' "${0##*/}" "$*" >&2
    exit 2
}

# Prints the comment at the head of the running script.
usage() { sed -n '2,/^[^#]/s/^# \{0,1\}//p' "$0"; }

# quietly LOG COMMAND...: shows the command's output only if it fails.
quietly() {
    local log=$1
    shift
    mkdir -p "$(dirname "$log")"
    "$@" >"$log" 2>&1 && return
    tail -n 40 "$log" >&2
    die "$1 failed; its whole output is in $log"
}

# Prints how many compilers to run at once. Each needs about 2 GB for Torch's headers. The limit is 8, because
# a login node's cores and memory are shared with other users.
compiler_jobs() {
    local jobs
    jobs=$(awk -v cores="$(nproc)" '/MemAvailable/ { n = int($2 / 2e6); if (n > cores) n = cores; print (n > 8 ? 8 : n < 1 ? 1 : n) }' /proc/meminfo)
    echo "${CMAKE_BUILD_PARALLEL_LEVEL:-$jobs}"
}

can_apt() { [[ $EUID -eq 0 ]] && command -v apt-get >/dev/null; }

apt_install() {
    say "Installing $*"
    # Ignore a failed update: one unreachable source fails it, though the others may have every package
    # needed.
    apt-get update >/dev/null 2>&1 || true
    quietly "$root/.deps/apt.log" env DEBIAN_FRONTEND=noninteractive \
        apt-get install -y --no-install-recommends "$@"
}

# Prints the first of micromamba, mamba and conda on PATH; fails if there is none.
find_conda() { type -P micromamba || type -P mamba || type -P conda; }

# conda_create PREFIX SPEC...: creates a conda environment from conda-forge alone.
conda_create() {
    # CONDA_OVERRIDE_CUDA lets a login node with no GPU driver install CUDA builds for its compute nodes.
    CONDA_OVERRIDE_CUDA=12.9 MAMBA_ROOT_PREFIX=${MAMBA_ROOT_PREFIX:-$cache/mamba} \
        "$(find_conda)" create --yes --prefix "$1" --override-channels --channel conda-forge "${@:2}"
}

# conda_environment PREFIX SPEC_FILE...: creates the environment, unless it already has exactly these specs.
conda_environment() {
    local prefix=$1 specs
    shift
    mapfile -t specs < <(cat "$@")
    # The stamp includes the path, because a conda environment cannot be moved.
    local stamp="$prefix ${specs[*]}"
    [[ $(cat "$prefix/.specs" 2>/dev/null) == "$stamp" ]] && return
    say "Creating ${prefix#"$root"/} from conda-forge"
    rm -rf "$prefix"
    quietly "$prefix.log" conda_create "$prefix" "${specs[@]}"
    echo "$stamp" >"$prefix/.specs"
}

# install_package PREFIX: makes the checkout's Python package importable in an environment, which has all
# of its dependencies already but safetensors.
install_package() {
    cmp -s "$root/pyproject.toml" "$1/.package" && return
    say "Installing the Python package"
    quietly "$root/.deps/package.log" "$1/bin/python" -m pip install --no-deps --editable "$root" \
        safetensors
    cp "$root/pyproject.toml" "$1/.package"
}

# Installs into the current environment the Python packages that tests and benchmarks compare dtrain with.
install_peers() {
    local list=$root/tools/setup/pip-peers.txt prefix=$root/.deps/current
    cmp -s "$list" "$prefix/.peers" && return
    say "Installing the toolkits to compare with"
    # Pin torch, or the newest torchvision would replace the PyTorch that dtrain is linked with.
    "$prefix/bin/python" -m pip list --format freeze | sed -n '/^torch==/p' >"$prefix/.torch"
    quietly "$root/.deps/peers.log" "$prefix/bin/python" -m pip install --no-compile --requirement "$list" \
        --constraint "$prefix/.torch"
    # PyPI's torchaudio loads only beside PyPI's torch of the same version.
    if grep -qxFf "$prefix/.torch" "$root/tools/setup/pip-torch.txt"; then
        quietly "$root/.deps/peers.log" "$prefix/bin/python" -m pip install --no-compile --no-deps \
            "$(sed 's/^torch/torchaudio/' "$prefix/.torch")"
    fi
    cp "$list" "$prefix/.peers"
}
