#include "run/data/noise_set.hpp"

#include "dtrain/run/dataset_info.hpp"
#include "dtrain/run/dataset_listing.hpp"

namespace dtrain::run {

std::shared_ptr<loader::NoiseSet> open_noise(const fs::path& path, const mpi::Group& group) {
  if (path.empty()) return nullptr;
  shards::DatasetFiles files = list_dataset(path, group).files;
  group.run_on_root([&] {
    if (files.metadata("input").features && open_shard(files, 0, {"input"})->audio(0) != nullptr) return;
    throw InputError("augment.noise: {} keeps no audio. Make it with dtrain-shard audio and --noise.",
                     path.string());
  });
  RandomKey digest;
  for (const shards::Manifest::Entry& entry : files.manifest.value_or(shards::Manifest()).shards) {
    digest = digest.with(entry.samples).with(entry.checksum);
  }
  auto noise = std::make_shared<loader::NoiseSet>();
  noise->data = open_dataset(std::move(files), {"input"}, group);
  group.run_on_all([&] { check_has_samples(path, noise->data->size()); });
  noise->fingerprint =
      fmt::format("{}, digest {:016x}", pluralize(noise->data->size(), "recording"), digest.bits());
  return noise;
}

}  // namespace dtrain::run
