#!/usr/bin/env bash
# Sets dtrain up, then runs its tests: all but the long ones, unless a flag says otherwise.
#
#   tools/test.sh [--quick | --all] [SETUP_FLAG...] [-- PYTEST_ARGUMENT...]
#
#   --quick  the unit tests and a few program tests of every module, to run after each change
#   --all    also the long tests: the soak, whole recipes and the sanitizers
#
# The other flags are those of tools/setup.sh. Tests that need Slurm, Fashion-MNIST or
# DTRAIN_TEST_DATA skip, with the reason, where it is missing.
set -euo pipefail
# shellcheck source=tools/setup/common.sh
. "$(dirname "$0")/setup/common.sh"

suite='' flags=()
while (($#)) && [[ $1 != -- ]]; do
    case $1 in
    --quick | --all)
        [[ ${suite:-$1} == "$1" ]] || die "give --quick or --all, not both"
        suite=$1
        ;;
    -h | --help) usage && exit ;;
    *) flags+=("$1") ;;
    esac
    shift
done
(($# == 0)) || shift
[[ $suite != --all || " $*" != *" -m"* ]] || die "--all chooses tests by their markers, so give -k, or -m without --all"
case $suite in
--quick) markers=quick ;;
--all) markers='not alone' ;;
*) markers='not long' ;;
esac

"$root/tools/setup.sh" "${flags[@]}"
install_peers
# shellcheck source=tools/activate.sh
. "$root/tools/activate.sh"
cd "$root"
# Let Python cache bytecode. tools/setup.sh installs none, so each start would otherwise compile PyTorch
# again.
unset PYTHONDONTWRITEBYTECODE

say "Building the unit tests"
cmake --build build/current --parallel "$(compiler_jobs)"
say "Unit tests"
ctest --test-dir build/current --output-on-failure --no-tests=error --parallel "$(nproc)"
say "Tests of the programs"
# Run two tests per core, because a test spends much of its time waiting for mpirun or Slurm.
side_by_side=(python -m pytest --numprocesses "$((2 * $(nproc)))" --maxprocesses 8 -m "$markers" "$@")
[[ $suite == --all ]] || exec "${side_by_side[@]}"

first=0 second=0
"${side_by_side[@]}" || first=$?
say "Tests that need the machine to themselves"
python -m pytest -m alone "$@" || second=$?
# The status 5 means that the arguments chose no test, which is fine for one of the two runs.
[[ $first$second =~ ^(00|05|50)$ ]] || exit 1
tools/sanitize.sh
