#pragma once

#include "dtrain/loader/audio_loader.hpp"
#include "dtrain/mpi/world.hpp"

namespace dtrain::run {

/// Lists the dataset in augment.noise, and opens only one of its shards. Returns null if `path` is empty.
/// Collective.
std::shared_ptr<loader::NoiseSet> open_noise(const fs::path& path, const mpi::Group& group);

}  // namespace dtrain::run
