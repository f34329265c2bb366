#!/usr/bin/env bash
# Sets dtrain up, then times it against PyTorch DDP. See tools/bench.sh --help.
set -euo pipefail
# shellcheck source=tools/setup/common.sh
. "$(dirname "$0")/setup/common.sh"

"$root/tools/setup.sh"
# The default GPU workloads need neither these packages nor Fashion-MNIST, and a GPU machine may have no
# network.
if [[ " $* " != *[\ =]cuda\ * || " $* " == *" fashion "* ]]; then
    install_peers
    "$root/tools/fashion-mnist.sh"
fi
# shellcheck source=tools/activate.sh
. "$root/tools/activate.sh"
PYTHONPATH=$root/tools:$root/tools/python exec "${DTRAIN_PYTHON:-python}" -m bench.compare "$@"
