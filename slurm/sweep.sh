#!/usr/bin/env bash
# Submits a job array that trains once for each value of one key. Run it directly, not under sbatch.
#
#   slurm/sweep.sh KEY VALUE... [SBATCH_FLAG...] [-- DTRAIN_FLAG...]
#   slurm/sweep.sh optim.lr 0.01 0.03 0.1 --nodes 1 --time 4:00:00 -- --config configs/fashion.ini
#   slurm/sweep.sh config small.ini large.ini
#
# Each VALUE is one argument, and reaches dtrain as it is. Its run goes to runs/JOBNAME-JOBID/KEY=VALUE, or,
# if run.dir is set by a flag or in the config, to RUN_DIR/KEY=VALUE.
# Each member of the sweep is an array task that runs slurm/train.sh, and requeues itself until its run is
# finished.
# Each member gets one node unless --nodes says otherwise, so that all have the same global batch.
# Members count from 0: `--array 0-2%1` runs three one at a time, and `--array 2` only the third.

# sbatch rejects the next line, so a user who submits this script is told at once, not after a wait in the
# queue.
#SBATCH --run-slurm/sweep.sh-directly-without-sbatch
set -euo pipefail

die() {
    printf 'slurm/sweep.sh: error: %s\n' "$*" >&2
    exit 2
}

for argument; do
    [[ $argument != -- ]] || break
    if [[ $argument == -h || $argument == --help ]]; then
        sed -n '2,/^$/s/^# \{0,1\}//p' "$0"
        exit
    fi
done

example='as in: slurm/sweep.sh optim.lr 0.01 0.03 0.1'
key=${1:-}
[[ $key =~ ^(task|config|[a-z][a-z0-9_]*(\.[a-z0-9_]+)+)$ ]] ||
    die "${key:+"'$key' is not a key. "}Give a key without dashes, then its values, $example"
[[ $key != run.dir ]] || die "run.dir cannot be swept. To say where the members' folders go, put --run.dir DIR after --."
shift

values=()
# Collect values up to the first flag: -1 and -.5 are values, but -N2 is a flag.
while (($#)) && [[ $1 != -[-[:alpha:]]* ]]; do
    for value in ${values[@]+"${values[@]}"}; do
        [[ $value != "$1" ]] || die "the value '$1' is given twice, and its two runs would share a folder."
    done
    values+=("$1")
    shift
done
((${#values[@]})) || die "give the values of $key before any flag, $example"

flags=(--nodes=1 --array="0-$((${#values[@]} - 1))")
while (($#)) && [[ $1 != -- ]]; do
    [[ ! $1 =~ ^--(config|task|accept-changes|[a-z_]+\.[a-z0-9_.]+)(=|$) ]] ||
        die "${1%%=*} is a flag of dtrain's. Put those after --, and sbatch's before it."
    # With a range, the members that start while the cluster is busy would get a smaller global batch.
    [[ ! "$1 ${2:-}" =~ ^(-N|--nodes)[=\ ]?[0-9]+[-,][0-9] ]] ||
        die "give --nodes one number, so that all members have the same global batch."
    flags+=("$1")
    shift
done
(($# == 0)) || shift

command -v sbatch >/dev/null || die "there is no sbatch here. Run this on a login node, or under slurm/local-cluster.sh."
DTRAIN_ROOT=$(cd "$(dirname "$(readlink -f "$0")")/.." && pwd)
export DTRAIN_ROOT
# shellcheck source=slurm/job/member.sh
. "$DTRAIN_ROOT/slurm/job/member.sh"
checksum_list=''
for index in "${!values[@]}"; do
    checksum_list+=$(config_checksum "$@" "--$key=${values[index]}"),
    printf 'member %d: %s = %s\n' "$index" "$key" "${values[index]}" >&2
done
sbatch "${flags[@]}" "$DTRAIN_ROOT/slurm/train.sh" --sweep "$PWD" "$checksum_list" "$key" "${values[@]}" -- "$@" || {
    status=$?
    echo "slurm/sweep.sh: sbatch exited with $status. Values go before its flags, and dtrain's flags after --." >&2
    exit $status
}
