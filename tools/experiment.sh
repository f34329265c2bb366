#!/usr/bin/env bash
# Sets dtrain up, then runs one of the experiments behind the manual's figures.
#
#   tools/experiment.sh NAME [--help]
#
#   goyal        accuracy on Fashion-MNIST as the batch grows, with and without scaling and warmup
#   soak         kills random ranks at random moments, resumes, and compares the final weights
#   save_stall   what saving a model of 100 million parameters costs training
#   exact_cost   what run.reproducible costs
set -euo pipefail
# shellcheck source=tools/setup/common.sh
. "$(dirname "$0")/setup/common.sh"
[[ ${1:--h} != -h && $1 != --help ]] || { usage && exit; }
[[ $1 =~ ^(goyal|soak|save_stall|exact_cost)$ ]] || die "there is no experiment '$1'; see tools/experiment.sh --help"

"$root/tools/setup.sh"
[[ $1 == soak || $1 == save_stall ]] || "$root/tools/fashion-mnist.sh"
# shellcheck source=tools/activate.sh
. "$root/tools/activate.sh"
PYTHONPATH=$root/tools exec python -m "experiments.$1" "${@:2}"
