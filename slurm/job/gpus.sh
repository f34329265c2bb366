# shellcheck shell=bash
# shellcheck disable=SC2154
# Reads the GPUs that the job asked for, and those that it got, from the job's record. The environment cannot
# tell: its variables differ between versions of Slurm, and may be inherited from another job.

# tres_items LIST: prints each item of a list of trackable resources as NAME[:TYPE]:COUNT. Slurm's versions
# write the same item as gpu:2, gres:gpu:2, gres/gpu:2 or gres/gpu=2, and leave out a count of 1.
tres_items() {
    sed -E 's/\([^)]*\)//g; s/=/:/g; s/,/\n/g' <<<"$1" | sed -E '/^$/d; s#^gres[:/]##; /:[0-9]+[KMGTP]?$/I!s/$/:1/'
}

# gpu_items FIELD, other_items FIELD: print a field's GPUs, or its other resources, as a list for a flag.
gpu_items() { tres_items "$(field "$1")" | sed -n '/^gpu:/p' | paste -sd,; }
other_items() { tres_items "$(field "$1")" | sed -E '/^(gpu|cpu):/d' | paste -sd,; }

count_gpus() { tres_items "$1" | awk -F: '$1 == "gpu" { count += $NF } END { print count + 0 }'; }

# gpus_per SCOPE: prints the GPUs that were asked for each Job, Node, Socket or Task, or 0.
gpus_per() { count_gpus "$(field "TresPer$1")"; }

# Prints "TYPE:" if the job asked for GPUs of one type alone.
gpu_type() {
    local scope
    for scope in Job Node Socket Task; do tres_items "$(field "TresPer$scope")"; done |
        awk -F: '$1 == "gpu" && NF == 3 && !seen[$2]++ { types++; type = $2 } END { if (types == 1) print type ":" }'
}

# Prints how many GPUs the job holds on each node, in the order of its nodes. On whole nodes, these are all of
# the node's GPUs, whatever was asked for.
gpus_on_nodes() {
    local nodes gres count lines
    lines=$(sed -n 's/^ *Nodes=\([^ ]*\) CPU_IDs=.* GRES=/\1 /p' <<<"$record")
    while read -r nodes gres; do
        count=$(count_gpus "$gres")
        scontrol show hostnames "$nodes" | sed "s/.*/$count/"
    done <<<"${lines:-$SLURM_JOB_NODELIST gpu:${SLURM_GPUS_ON_NODE:-0}}"
}

# gpus_wanted HELD: prints how many of the job's HELD GPUs it asked for.
gpus_wanted() {
    local tasks tasks_per_gpu wanted
    tasks=$(field NumTasks) tasks_per_gpu=$(field NtasksPerTRES) wanted=$(gpus_per Job)
    # With a range of nodes, the record counts the tasks of the fewest.
    [[ -n ${SLURM_NTASKS:-} || -z ${SLURM_NTASKS_PER_NODE:-} ]] || tasks=$((SLURM_NTASKS_PER_NODE * SLURM_JOB_NUM_NODES))
    ((wanted > 0)) || wanted=$(($(gpus_per Node) * SLURM_JOB_NUM_NODES))
    ((wanted > 0)) || wanted=$(($(gpus_per Task) * ${tasks:-0}))
    ((wanted > 0)) || [[ -z $tasks_per_gpu ]] || wanted=$((${tasks:-0} / tasks_per_gpu))
    echo $((wanted > 0 && wanted < $1 ? wanted : $1))
}
