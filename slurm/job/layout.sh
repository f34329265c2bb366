# shellcheck shell=bash
# Chooses how srun distributes the ranks over the allocation, and which MPI plug-in it uses.

# choose_layout [MAX_RANKS]: sets $layout, the flags for srun.
choose_layout() {
    local nodes=$SLURM_JOB_NUM_NODES gpus=${SLURM_GPUS_ON_NODE:-0} ranks per_node=''
    if [[ -n ${SLURM_GPUS:-} ]] && ((${SLURM_GPUS##*:} != nodes * gpus)); then
        # The job was submitted with --gpus, and its nodes got unequal numbers of GPUs.
        ranks=${SLURM_GPUS##*:}
        layout=(--gpus-per-task=1 --overcommit)
    elif ((gpus > 0)) && [[ ${SLURM_GPUS_PER_TASK:-} != 1 ]]; then
        per_node=$gpus ranks=$((nodes * gpus))
        share_cores "$per_node"
    elif [[ -n ${SLURM_NTASKS:-}${SLURM_NTASKS_PER_NODE:-} ]]; then
        per_node=${SLURM_NTASKS_PER_NODE:-}
        ranks=${SLURM_NTASKS:-$((nodes * per_node))}
        # Some versions of Slurm do not pass sbatch's --cpus-per-task on to srun.
        layout=(--cpus-per-task="${SLURM_CPUS_PER_TASK:-1}")
    else
        per_node=1 ranks=$nodes
        share_cores 1
    fi

    if ((ranks > ${1:-$ranks})); then
        say "the run has $1 lane(s), so it starts $1 of the $ranks ranks that this allocation could hold"
        ranks=$1
        [[ -z $per_node ]] || nodes=$(((ranks + per_node - 1) / per_node))
        ((${per_node:-0} <= ranks)) || per_node=$ranks
    fi
    ((nodes <= ranks)) || nodes=$ranks
    layout+=(--nodes="$nodes" --ntasks="$ranks")
    if [[ -n $per_node ]] && ((ranks == nodes * per_node)); then
        layout+=(--ntasks-per-node="$per_node")
    elif [[ -n $per_node ]]; then
        # srun ignores --ntasks-per-node unless all nodes are full, and might then put more ranks than GPUs on
        # the first node.
        layout+=(--distribution=cyclic)
    fi
}

# share_cores N: sets $layout so that the N ranks on a node get equal shares of its cores.
share_cores() {
    local cores
    # Take the smallest core count of any node, from a list such as 32(x2),16.
    cores=$(tr , '\n' <<<"$SLURM_JOB_CPUS_PER_NODE" | cut -d'(' -f1 | sort -n | sed -n 1p)
    if ((cores >= $1)); then
        layout=(--cpus-per-task=$((cores / $1)))
    else
        say "warning: $1 ranks share $cores core(s) on a node. Ask for more with --cpus-per-gpu."
        layout=(--overcommit)
    fi
}

# srun_in_layout PROGRAM ARGUMENT...: execs srun with $layout. That replaces the shell, so call it in the
# background.
srun_in_layout() {
    # Keep the site's default MPI plug-in, which suits the site's MPI. Use PMIx if there is no default, or for
    # conda-forge's Open MPI, which supports nothing else.
    local default
    default=$(scontrol show config 2>/dev/null | awk '$1 == "MpiDefault" { print $3 }') || true
    if [[ $default =~ ^(none|\(null\)|)$ || $(readlink -f "$1") == */build/conda-* ]]; then
        [[ $(srun --mpi=list 2>&1) != *pmix* ]] || export SLURM_MPI_TYPE=${SLURM_MPI_TYPE:-pmix}
    fi
    # srun would read the job's CPU and task requests from these variables, and some of them conflict with
    # $layout.
    unset SLURM_CPUS_PER_GPU SLURM_CPUS_PER_TASK SLURM_TRES_PER_TASK SLURM_NTASKS_PER_GPU SLURM_NTASKS_PER_NODE
    [[ ${SLURM_GPUS_PER_TASK:-} == 1 ]] || unset SLURM_GPUS_PER_TASK
    exec srun --export=ALL --kill-on-bad-exit=1 "${layout[@]}" "$@"
}
