#!/usr/bin/env bash
# Builds and installs the programs. rattler-build runs this in a copy of the checkout, and recipe.yaml sets DEVICE.
set -euo pipefail

# Leave out conda's own tuning flags, so that the package has the machine code that dtrain is tested and timed with.
export CXXFLAGS="-isystem $PREFIX/include"
# Keep compiled objects only where the caller has named a folder for them.
[[ -n ${CCACHE_DIR:-} ]] || export CCACHE_DISABLE=1

options=(-DDTRAIN_TESTS=OFF -DCMAKE_PREFIX_PATH="$PREFIX" -DLIBTORCH_ROOT="$PREFIX" -DCMAKE_INSTALL_PREFIX="$PREFIX")
# ccache cannot tell GCC by conda's name for it, and would then compile Torch's precompiled header each time.
options+=("-DCMAKE_CXX_COMPILER_LAUNCHER=env;CCACHE_COMPILERTYPE=gcc;CCACHE_SLOPPINESS=pch_defines,time_macros;ccache")
[[ $DEVICE == cpu ]] || options+=(-DDTRAIN_NVCC="$BUILD_PREFIX/bin/nvcc")
# Both variants use one build folder's name, so that they share the objects that do not depend on LibTorch.
cmake --preset "$DEVICE" -B build/package "${options[@]}"
# CMake only warns if it cannot use nvcc, but a package must not lack dtrain's kernels.
if [[ $DEVICE == cuda ]] && ! grep -q "^dtrain's GPU kernels" build/package/cuda-kernels.txt; then
    echo "error: the package would use $(<build/package/cuda-kernels.txt)" >&2
    exit 1
fi

# Run at most 8 compilers, because each needs about 2 GB for Torch's headers.
cmake --build build/package --parallel $((CPU_COUNT > 8 ? 8 : CPU_COUNT))
tools/setup/cmudict.sh build/package/dtrain-shard data/cmudict
cmake --install build/package
