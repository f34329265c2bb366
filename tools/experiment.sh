#!/usr/bin/env bash
# Sets dtrain up, then runs one of the experiments behind the manual's measurements.
#
#   tools/experiment.sh NAME [--help]
#
#   goyal          accuracy on Fashion-MNIST as the batch grows, with and without scaling and warmup
#   soak           kills random ranks at random moments, resumes, and compares the final weights
#   save_stall     what saving a model of 100 million parameters costs training
#   memory         the largest rank's memory with 300 million parameters, against dtrain plan's figure
#   exact_cost     what run.reproducible costs
#   all_reduce     the bytes that a step sends on CPUs, and the time on shaped links against MPI's own and gloo
#   beam           beam search against a PyTorch one with no key-value cache
#   transducer     the transducer's loss against torchaudio's: values, memory and time
#   streaming      the peak memory of dtrain predict on up to a million lines
#   word_times     whether the times of words lie within the utterances that were joined
#   pictures       images a second that one core decodes and augments, against torchvision
#   mosaic         mosaics a second that one core makes, against OpenCV
#   yolov9         an epoch of Ultralytics' yolov9t, against its own trainer
#   findings       injects each kind of fault into a run, and shows what dtrain report finds
#   forecasts      the time breakdown, the ETA and dtrain plan's estimate, against wall time
#   sharding       the shard tool's time and memory for one and ten million sentence pairs
#   python_shards  the time and memory of dtrain.write_shards for up to ten million samples
#   features       speed of audio feature extraction, against Lhotse
#   audio_loading  speed of loading audio with speed perturbation and noise, against Lhotse
#   reading        shuffled samples a second, against a DataLoader over h5py
#   launches       host calls and kernel launches in a step, on the test device
#   scale          how time and memory grow with the ranks, the lanes, the data and the steps
#   start_up       the opens, stats, listings and bytes that a job needs of its dataset before it trains
set -euo pipefail
# shellcheck source=tools/setup/common.sh
. "$(dirname "$0")/setup/common.sh"
[[ ${1:--h} != -h && $1 != --help ]] || { usage && exit; }
[[ $1 =~ ^(goyal|soak|save_stall|memory|exact_cost|all_reduce|transducer|word_times|beam|streaming|pictures|mosaic|yolov9|findings|forecasts|sharding|python_shards|features|audio_loading|reading|launches|scale|start_up)$ ]] || die "there is no experiment '$1'; see tools/experiment.sh --help"

"$root/tools/setup.sh"
[[ $1 != start_up ]] || command -v strace >/dev/null || die "this experiment needs strace"
[[ ! $1 =~ goyal|exact_cost|findings|forecasts ]] || "$root/tools/fashion-mnist.sh"
[[ ! $1 =~ transducer|word_times|beam|pictures|mosaic|yolov9|findings|features|audio_loading ]] || install_peers
# shellcheck source=tools/activate.sh
. "$root/tools/activate.sh"
[[ $1 != all_reduce ]] || cmake --build "$root/build/current" --target all-reduce-time
[[ $1 != transducer ]] || cmake --build "$root/build/current" --target transducer-loss
[[ $1 != pictures ]] || cmake --build "$root/build/current" --target image-rate
[[ $1 != mosaic ]] || cmake --build "$root/build/current" --target mosaic-rate
[[ $1 != audio_loading ]] || cmake --build "$root/build/current" --target audio-rate
[[ $1 != reading ]] || cmake --build "$root/build/current" --target reader-rate
[[ $1 != launches ]] || cmake --build "$root/build/current" --target dtrain-standin
[[ $1 != scale ]] || cmake --build "$root/build/current" --target sampler-rate
PYTHONPATH=$root/tools:$root/tools/python exec python -m "experiments.$1" "${@:2}"
