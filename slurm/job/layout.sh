# shellcheck shell=bash
# shellcheck disable=SC2154
# Chooses how srun distributes the ranks over the allocation.

# shellcheck source=slurm/job/gpus.sh
. "${BASH_SOURCE[0]%/*}/gpus.sh"
# shellcheck source=slurm/job/mpi.sh
. "${BASH_SOURCE[0]%/*}/mpi.sh"

# The nodes that may get ranks, or none for all of the allocation's.
chosen_nodes=()

# choose_layout [MAX_RANKS]: sets $layout, the flags for srun, and its size in $layout_ranks and
# $layout_nodes.
# shellcheck disable=SC2034
choose_layout() {
    # $per_node is empty unless all nodes can have the same number of ranks.
    local nodes=$SLURM_JOB_NUM_NODES ranks per_node='' record names cores gpus slots=() counts has_gpus=false
    # Keep the first record, because Slurm takes a dead node's share out of later ones.
    if [[ -z ${detailed_record:-} ]]; then
        read_record --details || die "Slurm does not answer about job $job: $record"
        detailed_record=$record
    fi
    record=$detailed_record
    mapfile -t names < <(scontrol show hostnames "$SLURM_JOB_NODELIST")
    mapfile -t cores < <(expand_counts "$SLURM_JOB_CPUS_PER_NODE")
    mapfile -t gpus < <(gpus_on_nodes)
    layout=()
    if [[ ${gpus[*]} == *[1-9]* ]]; then
        has_gpus=true slots=("${gpus[@]}")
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
    ((${#chosen_nodes[@]} == 0)) || keep_chosen_nodes

    if ((ranks > ${1:-$ranks})); then
        say "the run has $1 lane(s), so it starts $1 of the $ranks ranks that this allocation could hold"
        ranks=$1
        [[ -z $per_node ]] || nodes=$(((ranks + per_node - 1) / per_node))
        ((${per_node:-0} <= ranks)) || per_node=$ranks
    fi
    ((nodes <= ranks)) || nodes=$ranks
    layout+=(--ntasks="$ranks")
    layout_ranks=$ranks layout_nodes=$nodes
    if [[ -n $per_node ]] && ((${#chosen_nodes[@]})); then
        layout+=(--nodelist="$(IFS=, && echo "${chosen_nodes[*]:0:nodes}")")
    fi
    if [[ -n $per_node ]] && ((ranks == nodes * per_node)); then
        layout+=(--nodes="$nodes" --ntasks-per-node="$per_node")
    elif [[ -n $per_node ]]; then
        # srun ignores --ntasks-per-node unless all nodes are full, and might then put more ranks than GPUs on
        # the first node.
        layout+=(--nodes="$nodes" --distribution=cyclic)
    elif ((${#slots[@]})); then
        place_ranks
        ! $has_gpus || share_cores
    else
        layout+=(--nodes="$nodes")
    fi
}

# Lowers $nodes and $ranks to the $chosen_nodes, each with the ranks that it has when all nodes are used.
keep_chosen_nodes() {
    local node
    nodes=${#chosen_nodes[@]}
    if [[ -n $per_node ]]; then
        ((ranks <= nodes * per_node)) || ranks=$((nodes * per_node))
        return
    fi
    if $has_gpus; then deal_ranks; else mapfile -t counts < <(expand_counts "${SLURM_TASKS_PER_NODE:?}"); fi
    ranks=0
    for node in "${!names[@]}"; do
        slots[node]=0
        [[ " ${chosen_nodes[*]} " != *" ${names[node]} "* ]] || slots[node]=${counts[node]:-0}
        ranks=$((ranks + slots[node]))
    done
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
        # A step with no flag for GPUs inherits the job's request, which is right only if that is for each
        # node.
        [[ "$(gpus_per Node) $(gpus_per Job) $(gpus_per Socket) $(gpus_per Task)" != "$per_node 0 0 0" ]] || return 0
        layout+=(--gpus-per-node="$(gpu_type)$per_node")
    fi
    others=$(other_items TresPerNode)
    [[ -z $others ]] || layout+=(--gres="$others")
}

# Deals the ranks to the nodes that have one of their $slots left, and sets $counts to each node's ranks.
deal_ranks() {
    local left=$ranks node
    for node in "${!slots[@]}"; do counts[node]=0; done
    while ((left > 0)); do
        for node in "${!slots[@]}"; do
            ((left == 0 || counts[node] == slots[node])) || counts[node]=$((counts[node] + 1)) left=$((left - 1))
        done
    done
}

# Names each rank's node in $layout. Left to itself, srun may put more ranks on a node than it has GPUs, and
# then fails.
place_ranks() {
    local node rank list=''
    deal_ranks
    for node in "${!counts[@]}"; do
        for ((rank = 0; rank < counts[node]; rank++)); do list+=${list:+,}${names[node]}; done
    done
    layout+=(--distribution=arbitrary --nodelist="$list")
}

# expand_counts LIST: prints a number for each node, from one of Slurm's lists such as 32(x2),16.
expand_counts() {
    awk -F '[(x)]' -v RS=, '{ for (node = 0; node < ($3 ? $3 : 1); node++) print $1 + 0 }' <<<"$1"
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

# srun would read the job's requests from these variables, and they conflict with a step's own flags.
unset_step_requests() {
    unset SLURM_CPUS_PER_{GPU,TASK} SLURM_NTASKS_PER_{GPU,NODE,TRES} SLURM_TRES_{BIND,PER_TASK} \
        SLURM_GPUS SLURM_GPUS_PER_{NODE,SOCKET,TASK} SLURM_GPU_BIND SLURM_GRES
}

# srun_in_layout PROGRAM ARGUMENT...: execs srun with $layout, under the command $srun_prefix if that is set.
# That replaces the shell, so call it in the background.
srun_in_layout() {
    choose_mpi_plugin
    unset_step_requests
    exec ${srun_prefix:+"$srun_prefix"} srun --export=ALL --kill-on-bad-exit=1 "${layout[@]}" "$@"
}
