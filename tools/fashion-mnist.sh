#!/usr/bin/env bash
# Gets Fashion-MNIST and shards it into data/fashion, for configs/fashion.ini.
#
#   tools/fashion-mnist.sh [DIR]
#
# DIR holds the four *-ubyte.gz files. Without it, they come from Debian's dataset-fashion-mnist,
# or else from Zalando Research's repository.
set -euo pipefail
# shellcheck source=tools/setup/common.sh
. "$(dirname "$0")/setup/common.sh"

[[ ${1:-} != -h && ${1:-} != --help ]] || { usage && exit; }
[[ -x $root/dtrain-shard ]] || "$root/tools/setup.sh"
out=$root/data/fashion
if [[ $# -eq 0 && -f $out/train/manifest.json && -f $out/test/manifest.json ]]; then
    say "Fashion-MNIST is in ${out#"$root"/}"
    exit
fi

download() {
    local name url=https://github.com/zalandoresearch/fashion-mnist/raw/master/data/fashion
    mkdir -p "$1"
    for name in {train,t10k}-{images-idx3,labels-idx1}-ubyte.gz; do
        [[ -f $1/$name ]] && continue
        curl --fail --silent --show-error --location --output "$1/$name.part" "$url/$name" ||
            die "cannot download $url/$name. Get the four files another way, and give their folder."
        mv "$1/$name.part" "$1/$name"
    done
}

source=${1:-/usr/share/datasets/fashion-mnist}
if [[ $# -eq 0 && ! -d $source ]]; then
    if ! can_apt || ! (apt_install dataset-fashion-mnist); then
        source=$cache/fashion-mnist
        download "$source"
    fi
fi

# A set that is already there is replaced only if this command names the folder to make it from.
[[ $# -eq 0 && -f $out/train/manifest.json ]] ||
    "$root/dtrain-shard" idx "$source"/train-{images-idx3,labels-idx1}-ubyte.gz ${1:+--force} --out "$out/train" \
        --classes 'T-shirt/top, Trouser, Pullover, Dress, Coat, Sandal, Shirt, Sneaker, Bag, Ankle boot'
[[ $# -eq 0 && -f $out/test/manifest.json ]] ||
    "$root/dtrain-shard" idx "$source"/t10k-{images-idx3,labels-idx1}-ubyte.gz ${1:+--force} --out "$out/test" \
        --like "$out/train"
