#!/usr/bin/env bash
# Sets dtrain up, teaches it to pronounce English on two ranks, and shows what it learned.
#
#   tools/demo.sh [--section.key VALUE]...
#
# Arguments go to dtrain; the run is always a new runs/demo-DATE-TIME.
# For another set-up than the default, run tools/setup.sh with its flags first.
set -euo pipefail
# shellcheck source=tools/setup/common.sh
. "$(dirname "$0")/setup/common.sh"
[[ ${1:-} != -h && ${1:-} != --help ]] || { usage && exit; }
[[ " $* " != *" --run.dir"[\ =]* ]] || die "the demo makes its own run.dir. To choose one, run ./dtrain itself."

"$root/tools/setup.sh"
# shellcheck source=tools/activate.sh
. "$root/tools/activate.sh"
cd "$root"

run=runs/demo-$(date +%Y%m%d-%H%M%S)
# With only one GPU, train on CPUs: two ranks would need two GPUs, and the model is small.
gpus=$(nvidia-smi --list-gpus 2>/dev/null | grep -c '^GPU') || true
device=auto
if ((gpus == 1)) || [[ $(readlink build/current) != *-cuda ]]; then device=cpu; fi

say "Training on two ranks"
# Let Open MPI start two ranks on one core, and turn off its network transports. MPICH ignores these variables.
OMPI_MCA_rmaps_base_oversubscribe=1 PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe \
    OMPI_MCA_pml=ob1 OMPI_MCA_btl=^tcp,openib,ofi mpirun -n 2 ./dtrain --run.device "$device" "$@" --run.dir "$run"

say "Words that the model never saw, since CMUdict does not have them"
words=()
for word in checkpointing supercomputerish brillig slithy frumious vorpal snorkelling unfriendable blorft; do
    grep -q "^$word " data/cmudict/cmudict.dict || words+=("$word")
done
phones=$(./dtrain predict "$run" --run.device cpu "${words[@]}")
paste <(printf '  %-18s\n' "${words[@]}") - <<<"$phones"
