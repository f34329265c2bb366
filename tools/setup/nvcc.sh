# shellcheck shell=bash
# Gets nvcc for the site install method. nvcc has its own folder, because dtrain can be built without it.

# cuda_version_of TORCH: prints the CUDA that a LibTorch was built for, such as 13.0.
cuda_version_of() { sed -n 's/.*{"CUDA_VERSION", "\([0-9]*\.[0-9]*\).*/\1/p' "$1/include/caffe2/core/macros.h"; }

# install_nvcc PREFIX VERSION PYTHON: installs nvcc from PyPI. For CUDA 12 it uses conda-forge, because PyPI's
# package holds only ptxas.
install_nvcc() {
    local prefix=$1 version=$2 python=$3
    if [[ $version == 12.* ]]; then
        conda_create "$prefix" "cuda-nvcc-impl=$version" "cuda-version=$version"
    else
        "$python" -m pip install --no-compile --target "$prefix" \
            {nvidia-cuda-{nvcc,crt,cccl,runtime},nvidia-nvvm}"==$version.*"
    fi
}

# fetch_nvcc VERSION PYTHON: prints the path of an nvcc for that CUDA version, or nothing if there is none.
fetch_nvcc() {
    local version=$1 python=$2
    local prefix=${root:?}/.deps/nvcc-$version
    local nvcc=$prefix/nvidia/cu${version%.*}/bin/nvcc
    [[ $version != 12.* ]] || nvcc=$prefix/bin/nvcc
    if [[ $(cat "$prefix/.specs" 2>/dev/null) != "$prefix" ]]; then
        if [[ $version == 12.* ]] && ! find_conda >/dev/null; then
            say "nvcc $version can only be fetched with micromamba, mamba or conda. Looking in CUDA_HOME and on PATH."
            return
        fi
        say "Getting nvcc $version"
        rm -rf "$prefix"
        if ! install_nvcc "$prefix" "$version" "$python" >"$prefix.log" 2>&1; then
            say "Could not get nvcc $version; see $prefix.log. Looking in CUDA_HOME and on PATH."
            return
        fi
        echo "$prefix" >"$prefix/.specs"
    fi
    echo "$nvcc"
}

# require_kernels BUILD: fails if DTRAIN_REQUIRE_NVCC is set and that build tree would use ATen's kernels.
require_kernels() {
    local summary
    summary=$(<"$1/cuda-kernels.txt")
    [[ -z ${DTRAIN_REQUIRE_NVCC:-} || $summary == dtrain* ]] ||
        die "DTRAIN_REQUIRE_NVCC is set, and this build would use $summary"
}
