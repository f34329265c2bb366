#!/usr/bin/env bash
# Checks dtrain across the nodes of a Slurm job, within an hour. Flags before the script are sbatch's;
# those after it are the ones that tools/gpu-check.sh takes.
#
#   tools/gpu-check.sh --build      # once, on a node with network access
#   sbatch --nodes 2 --gpus-per-node 8 --cpus-per-gpu 4 slurm/acceptance.sh
#
# It starts ranks as slurm/train.sh does, with the settings in slurm/site.sh. The job's log gets a table,
# acceptance-JOBID.json the results, and the job fails if a check does. docs/cluster.md has the rest.

#SBATCH --job-name=dtrain-acceptance
#SBATCH --nodes=2
#SBATCH --time=60
#SBATCH --no-requeue
set -euo pipefail

say() { printf 'slurm/acceptance.sh: %s\n' "$*"; }

die() {
    say "error: $*" >&2
    exit 2
}

if [[ ${1:-} == -h || ${1:-} == --help ]]; then
    sed -n '2,/^$/s/^# \{0,1\}//p' "$0"
    exit
fi
[[ -n ${SLURM_JOB_ID:-} ]] || die "this is a job script. Submit it with: sbatch slurm/acceptance.sh"

# Under sbatch, $0 is a copy in Slurm's spool folder, so the checkout is found from the submitted command.
submitted=$(scontrol show job "$SLURM_JOB_ID" 2>/dev/null | sed -n 's|^ *Command=\(.*\)/slurm/acceptance\.sh.*|\1|p' | head -n 1) || true
root=''
for folder in "${DTRAIN_ROOT:-}" "$(dirname "$0")/.." "$submitted" "${SLURM_SUBMIT_DIR:-}" "${SLURM_SUBMIT_DIR:-.}/.."; do
    [[ -n $folder && -f $folder/slurm/job/step.sh ]] && root=$(cd "$folder" && pwd) && break
done
[[ -n $root ]] || die "cannot find dtrain's checkout. Submit from it, or name it in DTRAIN_ROOT."

request=("$@")
# shellcheck source=slurm/job/environment.sh
. "$root/slurm/job/environment.sh"
# shellcheck source=slurm/job/record.sh
. "$root/slurm/job/record.sh"
# shellcheck source=slurm/job/layout.sh
. "$root/slurm/job/layout.sh"

export DTRAIN=$dtrain DTRAIN_CONTRACT_TESTS=${DTRAIN_CONTRACT_TESTS:-$root/build/current/contract-tests}
[[ -x $DTRAIN_CONTRACT_TESTS ]] ||
    die "there is no $DTRAIN_CONTRACT_TESTS. Run tools/gpu-check.sh --build first, on a node with network access."
python=${DTRAIN_PYTHON:-$root/.deps/current/bin/python}
"$python" -c '' || die "$python does not run here. Load its module in slurm/site.sh, or name another in DTRAIN_PYTHON."

# shellcheck disable=SC2119
choose_layout
ranks=$(printf '%s\n' "${layout[@]}" | sed -n 's/^--ntasks=//p')
((ranks > 1)) || die "this job has one rank. Ask for more nodes or GPUs, or run tools/gpu-check.sh on the node."

# Limit the checks to the job's remaining time less 40 seconds, so that the table of results is printed.
remember_job
left=''
[[ ! $(field EndTime) =~ ^[0-9]+$ ]] || left=$((BASH_REMATCH[0] - $(date +%s) - 40))

say "$ranks ranks on $SLURM_JOB_NODELIST"
export PYTHONPATH=$root/tools${PYTHONPATH:+:$PYTHONPATH}
exec "$python" -m gpucheck --srun "$ranks" ${left:+--budget=$((left > 1 ? left : 1))} --out "acceptance-$SLURM_JOB_ID.json" ${request[@]+"${request[@]}"}
