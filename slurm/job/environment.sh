# shellcheck shell=bash
# Loads the site's modules and settings from slurm/site.sh, and sets $dtrain to the path of the program.

if [[ -f ${root:?}/slurm/site.sh ]]; then
    # Module systems read unset variables, which `set -u` would make an error.
    set +u
    # shellcheck source=/dev/null
    . "$root/slurm/site.sh"
    set -u
fi
own_dtrain=$root/dtrain
[[ $root != */share/dtrain || -x $own_dtrain ]] || own_dtrain=${root%/share/dtrain}/bin/dtrain
dtrain=${DTRAIN:-$own_dtrain}
[[ -x $dtrain ]] || die "there is no $dtrain. Run tools/setup.sh first, on a node with network access."
