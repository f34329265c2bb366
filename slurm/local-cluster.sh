#!/usr/bin/env bash
# Starts a real Slurm with a few nodes on this machine's loopback, runs a command in it, and stops it.
#
#   slurm/local-cluster.sh [--nodes N] [--cpus N] [--gpus N] [--conf LINE]... COMMAND [ARGUMENT...]
#   slurm/local-cluster.sh sbatch --wait slurm/train.sh
#   slurm/local-cluster.sh srun -N2 ./dtrain --nodes 2
#
#   --nodes N     how many nodes, up to 9, which are named n1, n2 and so on (default: 2)
#   --cpus N      cores on each node (default: half of this machine's)
#   --gpus N      pretend that each node has N GPUs, to try a job's layout; a100:4,2 gives the GPUs a
#                 type, and the nodes after the first fewer
#   --conf LINE   add a line to slurm.conf, such as KillWait=30 or a second partition
#   --check       only say whether it can run here
#
# Jobs that the command submitted are waited for. The exit status is the command's, or 77 if Slurm
# cannot run here. On Debian it needs: apt-get install slurmctld slurmd slurm-client munge libpmix-dev
set -euo pipefail
# shellcheck source=tools/setup/common.sh
. "$(dirname "$0")/../tools/setup/common.sh"
PATH=$PATH:/usr/sbin:/sbin

cannot_run() {
    echo "Slurm cannot run here: $*" >&2
    exit 77
}

nodes=2 cpus=$((($(nproc) + 1) / 2)) gpus=(0 0) gpu_type='' check=false conf=()
while [[ ${1:-} == -* ]]; do
    case $1 in
    --nodes)
        [[ ${2:-} == [1-9] ]] || die "--nodes needs a number from 1 to 9"
        nodes=$2
        shift
        ;;
    --cpus)
        [[ ${2:-} =~ ^[1-9][0-9]*$ ]] || die "--cpus needs a number above 0"
        cpus=$2
        shift
        ;;
    --gpus)
        [[ ${2:-} =~ ^([[:alnum:]_.]+:)?([1-9][0-9]*)(,([1-9][0-9]*))?$ ]] || die "--gpus needs a number above 0, or a form such as a100:4,2"
        gpu_type=${BASH_REMATCH[1]} gpus=("${BASH_REMATCH[2]}" "${BASH_REMATCH[4]:-${BASH_REMATCH[2]}}")
        shift
        ;;
    --conf)
        [[ ${2:-} == *=* ]] || die "--conf needs a line of slurm.conf, such as KillWait=30"
        conf+=("$2")
        shift
        ;;
    --check) check=true ;;
    -h | --help) usage && exit ;;
    *) die "unknown flag '$1'; see slurm/local-cluster.sh --help" ;;
    esac
    shift
done
for program in munged slurmctld slurmd srun sbatch; do
    command -v "$program" >/dev/null ||
        cannot_run "$program is missing. On Debian: apt-get install slurmctld slurmd slurm-client munge libpmix-dev"
done
if $check; then set -- true; fi
(($#)) || die "give a command to run, such as: srun -N2 ./dtrain --nodes 2"

# Keep the cluster's state under /tmp, because the path of a Unix socket must be short.
state=$(mktemp -d /tmp/dtrain-slurm.XXXXXX)
chmod 755 "$state"
daemons=()

# wait_until SECONDS COMMAND...: repeats the command until it succeeds, and fails after SECONDS.
wait_until() {
    local deadline=$((SECONDS + $1))
    shift
    until "$@"; do
        ((SECONDS < deadline)) || return 1
        sleep 0.2
    done
}
no_jobs() { [[ -z $(squeue --noheader 2>/dev/null) ]]; }
nodes_idle() { [[ $(sinfo --noheader --states=idle --format=%D 2>/dev/null) == "$nodes" ]]; }

# Prints the process ids of this cluster's running daemons and step daemons, and not those of other clusters.
leftovers() {
    local process
    for process in "${daemons[@]}"; do
        if kill -0 "$process" 2>/dev/null; then echo "$process"; fi
    done
    grep -lx slurmstepd /proc/[0-9]*/comm 2>/dev/null | cut -d/ -f3 | while read -r process; do
        if grep -qsxzF "SLURM_CONF=$state/slurm.conf" "/proc/$process/environ"; then echo "$process"; fi
    done
}
none_left() { [[ -z $(leftovers) ]]; }

stop() {
    if ${started:-false} && ! no_jobs; then
        scancel --user="$(id -un)" || true
        wait_until 20 no_jobs || true
    fi
    ((${#daemons[@]} == 0)) || kill "${daemons[@]}" 2>/dev/null || true
    # Kill what remains: a step whose srun is gone tries to reach it for many minutes, and its slurmd waits
    # for that.
    if ! wait_until 3 none_left; then
        mapfile -t stuck < <(leftovers)
        kill -KILL "${stuck[@]}" 2>/dev/null || true
    fi
    wait 2>/dev/null
    rm -rf "$state"
}
trap stop EXIT
trap 'exit 130' HUP INT QUIT TERM

# Prints the first of ten consecutive unused ports, below the kernel's ephemeral range.
free_ports() {
    local port
    while true; do
        port=$((10000 + RANDOM % 2100 * 10))
        grep -qE ":($(printf '%04X\n' $(seq $port $((port + 9))) | paste -sd'|')) " /proc/net/tcp || break
    done
    echo "$port"
}
port=$(free_ports)

node_lines=()
for ((node = 1; node <= nodes; node++)); do
    count=${gpus[node > 1]} gres=''
    ((count == 0)) || gres=Gres=gpu:$gpu_type$count
    node_lines+=("NodeName=n$node NodeAddr=127.0.0.1 Port=$((port + node)) CPUs=$cpus $gres")
    mkdir -p "$state/n$node"/{spool,tmp}
    for ((gpu = 0; gpu < count; gpu++)); do
        touch "$state/gpu$gpu"
        echo "NodeName=n$node Name=gpu ${gpu_type:+Type=${gpu_type%:}} File=$state/gpu$gpu" >>"$state/gres.conf"
    done
done

# Like a site, make the default plug-in the one that suits the MPI in use, so that a plain srun works.
# shellcheck source=slurm/job/mpi.sh
. "$root/slurm/job/mpi.sh"
plugin=$(mpi_plugin_for "${DTRAIN:-$root/dtrain}")

# If this script runs inside another Slurm job, hide that job and its cluster from the command.
unset "${!SLURM_@}" "${!SBATCH_@}" "${!SRUN_@}"
export SLURM_CONF=$state/slurm.conf
cat >"$SLURM_CONF" <<CONF
ClusterName=local
SlurmctldHost=$(hostname -s)(127.0.0.1)
SlurmctldPort=$port
SlurmUser=$(id -un)
SlurmdUser=$(id -un)
# A requeued job waits for its credential to expire, which by default takes two minutes.
AuthInfo=socket=$state/munge.socket,cred_expire=5
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
StateSaveLocation=$state/controller
SlurmctldPidFile=$state/slurmctld.pid
SlurmdPidFile=$state/%n.pid
SlurmdSpoolDir=$state/%n/spool
TmpFS=$state/%n/tmp
SlurmdParameters=config_overrides
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1,sched_min_interval=0
MpiDefault=${plugin:-pmix}
# In Slurm 22.05, a PMIx barrier among fewer nodes than TreeWidth does not wait, and MPI_Init may then crash.
TreeWidth=2
MailProg=/bin/true
KillWait=5
# Slurm answers a request to kill a step only after KillWait. A request that times out is sent again a minute
# later, and would then kill the requeued job's new step, which has the same id.
MessageTimeout=100
EnforcePartLimits=ALL
GresTypes=gpu
$(printf '%s\n' "${node_lines[@]}")
PartitionName=local Nodes=ALL Default=YES State=UP
$(printf '%s\n' "${conf[@]}")
CONF
mkdir "$state/controller"
[[ $(srun --mpi=list 2>&1) == *pmix* ]] || cannot_run "it has no PMIx plug-in. On Debian: apt-get install libpmix-dev"

# Start each daemon in a session of its own, so that after Ctrl-C it is still there to cancel the jobs cleanly.
start() {
    setsid "$@" >>"$state/daemons.log" 2>&1 </dev/null &
    daemons+=($!)
}
(umask 077 && head -c 128 /dev/urandom >"$state/munge.key")
start munged --foreground --force --key-file="$state/munge.key" --socket="$state/munge.socket" \
    --pid-file="$state/munged.pid" --seed-file="$state/munged.seed"
wait_until 10 test -S "$state/munge.socket" || cannot_run "munged did not start: $(tail -n 5 "$state/daemons.log")"
start slurmctld -D
for ((node = 1; node <= nodes; node++)); do start slurmd -D -N "n$node"; done
wait_until 60 nodes_idle || cannot_run "its nodes did not come up: $(tail -n 15 "$state/daemons.log")"
started=true

# Ranks communicate over loopback TCP alone. All nodes have the same host name, so their shared memory would
# clash.
export OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,tcp OMPI_MCA_btl_tcp_if_include=lo GLOO_SOCKET_IFNAME=lo
export UCX_TLS=self,tcp UCX_NET_DEVICES=lo FI_PROVIDER=tcp FI_TCP_IFACE=lo
status=0
"$@" || status=$?
((status == 0)) || exit "$status"
none_waiting() { no_jobs || [[ -n $(squeue --noheader --states=running,completing) ]]; }
until no_jobs; do
    wait_until 150 none_waiting || die "a job cannot start: $(squeue --noheader --format='%j, %r')"
    sleep 0.5
done
