# shellcheck shell=bash
# shellcheck disable=SC2154
# Chooses how srun distributes the ranks over the allocation.

# shellcheck source=slurm/job/gpus.sh
. "${BASH_SOURCE[0]%/*}/gpus.sh"
# shellcheck source=slurm/job/mpi.sh
. "${BASH_SOURCE[0]%/*}/mpi.sh"

# choose_layout [MAX_RANKS]: sets $layout, the flags for srun.
choose_layout() {
    # $per_node is empty unless all nodes can have the same number of ranks.
    local nodes=$SLURM_JOB_NUM_NODES ranks per_node='' record cores gpus has_gpus=false
    read_record --details || die "Slurm does not answer about job $job: $record"
    mapfile -t cores < <(cores_on_nodes)
    mapfile -t gpus < <(gpus_on_nodes)
    layout=()
    if [[ ${gpus[*]} == *[1-9]* ]]; then
        has_gpus=true
        one_rank_per_gpu
    elif [[ -n ${SLURM_NTASKS:-}${SLURM_NTASKS_PER_NODE:-} ]]; then
        per_node=${SLURM_NTASKS_PER_NODE:-}
        ranks=${SLURM_NTASKS:-$((nodes * per_node))}
        # Some versions of Slurm do not pass sbatch's --cpus-per-task on to srun.
        layout=(--cpus-per-task="${SLURM_CPUS_PER_TASK:-1}")
    else
        per_node=1 ranks=$nodes
        share_cores
    fi

    if ((ranks > ${1:-$ranks})); then
        say "the run has $1 lane(s), so it starts $1 of the $ranks ranks that this allocation could hold"
        ranks=$1
        [[ -z $per_node ]] || nodes=$(((ranks + per_node - 1) / per_node))
        ((${per_node:-0} <= ranks)) || per_node=$ranks
    fi
    ((nodes <= ranks)) || nodes=$ranks
    layout+=(--ntasks="$ranks")
    if [[ -n $per_node ]] && ((ranks == nodes * per_node)); then
        layout+=(--nodes="$nodes" --ntasks-per-node="$per_node")
    elif [[ -n $per_node ]]; then
        # srun ignores --ntasks-per-node unless all nodes are full, and might then put more ranks than GPUs on
        # the first node.
        layout+=(--nodes="$nodes" --distribution=cyclic)
    elif $has_gpus; then
        place_ranks
    else
        layout+=(--nodes="$nodes")
    fi
}

# Sets $ranks and $per_node for one rank on each GPU that the job asked for, and adds the flags to $layout.
one_rank_per_gpu() {
    local count held=0 others
    for count in "${gpus[@]}"; do held=$((held + count)); done
    ranks=$(gpus_wanted "$held")
    ((ranks % nodes)) || per_node=$((ranks / nodes))
    for count in "${gpus[@]}"; do
        ((count >= ${per_node:-0})) || per_node=''
    done
    # A rank that is bound to its GPU cannot open its neighbours' GPUs, which NCCL must do.
    layout+=(--gpu-bind=none)
    if [[ -z $per_node ]]; then
        layout+=(--gpus-per-task="$(gpu_type)1")
    else
        share_cores
        # A step with no flag for GPUs inherits the job's request, which is right only if that is for each node.
        [[ "$(gpus_per Node) $(gpus_per Job) $(gpus_per Socket) $(gpus_per Task)" != "$per_node 0 0 0" ]] || return 0
        layout+=(--gpus-per-node="$(gpu_type)$per_node")
    fi
    others=$(other_items TresPerNode)
    [[ -z $others ]] || layout+=(--gres="$others")
}

# Deals the ranks to the nodes that have a GPU left, and names each rank's node in $layout. Left to itself,
# srun may put more ranks on a node than it has GPUs, and then fails.
place_ranks() {
    local names counts=() left=$ranks node rank list=''
    for node in "${!gpus[@]}"; do counts[node]=0; done
    mapfile -t names < <(scontrol show hostnames "$SLURM_JOB_NODELIST")
    while ((left > 0)); do
        for node in "${!gpus[@]}"; do
            ((left == 0 || counts[node] == gpus[node])) || counts[node]=$((counts[node] + 1)) left=$((left - 1))
        done
    done
    for node in "${!counts[@]}"; do
        for ((rank = 0; rank < counts[node]; rank++)); do list+=${list:+,}${names[node]}; done
    done
    layout+=(--distribution=arbitrary --nodelist="$list")
    share_cores
}

# Prints the job's cores on each node, from a list such as 32(x2),16.
cores_on_nodes() {
    awk -F '[(x)]' -v RS=, '{ for (node = 0; node < ($3 ? $3 : 1); node++) print $1 + 0 }' <<<"$SLURM_JOB_CPUS_PER_NODE"
}

# Adds the flag to $layout that gives each rank the largest share of cores that every node can afford. A node
# has $per_node ranks, or else its entry in $counts.
share_cores() {
    local node count share=''
    for node in "${!cores[@]}"; do
        count=${per_node:-${counts[node]:-0}}
        ((count > 0)) || continue
        if ((cores[node] < count)); then
            say "warning: $count ranks share ${cores[node]} core(s) on a node. Ask for more with --cpus-per-gpu."
            layout+=(--overcommit)
            return
        fi
        [[ -n $share ]] && ((share <= cores[node] / count)) || share=$((cores[node] / count))
    done
    layout+=(--cpus-per-task="$share")
}

# srun_in_layout PROGRAM ARGUMENT...: execs srun with $layout, under the command $srun_prefix if that is set.
# That replaces the shell, so call it in the background.
srun_in_layout() {
    choose_mpi_plugin
    # srun would read the job's requests from these variables, and they conflict with $layout.
    unset SLURM_CPUS_PER_{GPU,TASK} SLURM_NTASKS_PER_{GPU,NODE,TRES} SLURM_TRES_{BIND,PER_TASK} \
        SLURM_GPUS SLURM_GPUS_PER_{NODE,SOCKET,TASK} SLURM_GPU_BIND SLURM_GRES
    exec ${srun_prefix:+"$srun_prefix"} srun --export=ALL --kill-on-bad-exit=1 "${layout[@]}" "$@"
}
