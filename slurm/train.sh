#!/usr/bin/env bash
# Trains with dtrain as a Slurm job. Flags before the script are sbatch's; those after it are dtrain's.
#
#   sbatch slurm/train.sh
#   sbatch --nodes 4 --gpus-per-node 8 --cpus-per-gpu 4 slurm/train.sh --config configs/fashion.ini
#
# Without --nodes it takes at most two nodes, whatever else is asked for.
# It starts one rank for each GPU. Without GPUs it starts the tasks that sbatch was asked for, or else
# one on each node. It needs no network: run tools/setup.sh beforehand. Put your cluster's modules and
# settings in slurm/site.sh.
#
#SBATCH --job-name=dtrain
#SBATCH --nodes=1-2
#SBATCH --open-mode=append
set -euo pipefail

die() {
    echo "slurm/train.sh: error: $*" >&2
    exit 2
}

[[ -n ${SLURM_JOB_ID:-} ]] || die "this is a job script. Submit it with: sbatch slurm/train.sh"

# Under sbatch, $0 is a copy in Slurm's spool, so the checkout is found from how the job was submitted.
find_checkout() {
    local submitted folder
    submitted=$(scontrol show job "$SLURM_JOB_ID" 2>/dev/null | sed -n 's|^ *Command=\(.*\)/slurm/train\.sh.*|\1|p' | head -n 1) || true
    for folder in "${DTRAIN_ROOT:-}" "$(dirname "$0")/.." "$submitted" "${SLURM_SUBMIT_DIR:-}" "${SLURM_SUBMIT_DIR:-.}/.."; do
        [[ -n $folder && -f $folder/slurm/train.sh ]] && echo "$folder" && return
    done
    return 1
}
root=$(find_checkout) || die "cannot find dtrain's checkout. Submit from it, or name it in DTRAIN_ROOT."

if [[ -f $root/slurm/site.sh ]]; then
    # Module systems read variables that are not set.
    set +u
    # shellcheck source=/dev/null
    . "$root/slurm/site.sh"
    set -u
fi
dtrain=${DTRAIN:-$root/dtrain}
[[ -x $dtrain ]] || die "there is no $dtrain. Run tools/setup.sh first, on a node with network access."

nodes=$SLURM_JOB_NUM_NODES
gpus=${SLURM_GPUS_ON_NODE:-0}
# The fewest of any node, from a list such as 32(x2),16.
cores=$(tr , '\n' <<<"$SLURM_JOB_CPUS_PER_NODE" | cut -d'(' -f1 | sort -n | head -n 1)

# ranks_on_each_node N: shares each node's cores among N ranks.
ranks_on_each_node() {
    layout=(--nodes="$nodes" --ntasks=$((nodes * $1)) --ntasks-per-node="$1")
    if ((cores >= $1)); then
        layout+=(--cpus-per-task=$((cores / $1)))
    else
        echo "slurm/train.sh: warning: $1 ranks share $cores core(s) on a node. Ask for more with --cpus-per-gpu." >&2
        layout+=(--overcommit)
    fi
}

if [[ -n ${SLURM_GPUS:-} ]] && ((${SLURM_GPUS##*:} != nodes * gpus)); then
    # --gpus gave the nodes unequal shares.
    layout=(--ntasks="${SLURM_GPUS##*:}" --gpus-per-task=1 --overcommit)
elif ((gpus > 0)) && [[ ${SLURM_GPUS_PER_TASK:-} != 1 ]]; then
    ranks_on_each_node "$gpus"
    unset SLURM_GPUS_PER_TASK
elif [[ -n ${SLURM_NTASKS:-}${SLURM_NTASKS_PER_NODE:-} ]]; then
    # Some versions of Slurm do not hand --cpus-per-task on to srun.
    layout=(--cpus-per-task="${SLURM_CPUS_PER_TASK:-1}")
else
    ranks_on_each_node 1
fi

# A site's default plug-in suits the site's MPI. conda-forge's Open MPI speaks only PMIx.
default=$(scontrol show config 2>/dev/null | awk '$1 == "MpiDefault" { print $3 }') || true
if [[ $default =~ ^(none|\(null\)|)$ || $(readlink -f "$dtrain") == */build/conda-* ]]; then
    [[ $(srun --mpi=list 2>&1) != *pmix* ]] || export SLURM_MPI_TYPE=${SLURM_MPI_TYPE:-pmix}
fi

job=${SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID}${SLURM_ARRAY_TASK_ID:+_$SLURM_ARRAY_TASK_ID}
export DTRAIN_RUN_DIR=runs/${SLURM_JOB_NAME//[^[:alnum:]._-]/_}-$job

# srun would read the job's own CPU and task requests from these, and some of them clash with the layout.
unset SLURM_CPUS_PER_GPU SLURM_CPUS_PER_TASK SLURM_TRES_PER_TASK SLURM_NTASKS_PER_GPU
exec srun --export=ALL --kill-on-bad-exit=1 "${layout[@]}" "$dtrain" "$@"
