#include "dtrain/shards/dataset.hpp"

#include <sys/resource.h>

#include <algorithm>

#include "dtrain/core/error.hpp"

namespace dtrain {
namespace {

constexpr int64_t kMaxIndexBytes = int64_t{1} << 30;
/// Open shards are limited, since HDF5 uses about half a megabyte for each open file.
constexpr rlim_t kMaxOpenShards = 1024;

int64_t max_open_shards() {
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = std::max(files.rlim_cur, std::min<rlim_t>(files.rlim_max, 65536));
  setrlimit(RLIMIT_NOFILE, &files);
  // Allow an eighth: a shard takes two descriptors, a run has two datasets, and MPI needs descriptors too.
  return static_cast<int64_t>(std::clamp<rlim_t>(files.rlim_cur / 8, 1, kMaxOpenShards));
}

}  // namespace

std::shared_ptr<const shards::Shard> open_shard(const shards::DatasetFiles& listing, size_t index,
                                                const std::vector<std::string>& fields) {
  auto shard = std::make_shared<const shards::Shard>(listing.files.at(index), fields);
  if (!listing.manifest && shard->is_from_shard_tool()) {
    throw InputError(
        "{} was written by dtrain-shard, but the {} that belongs beside it is missing, damaged or does not "
        "list it: the conversion or the copy did not finish. Do it again.",
        shard->path().string(), shards::kManifestName);
  }
  if (listing.manifest && listing.manifest->shards.at(index).samples != shard->size()) {
    throw InputError("{} has {}, but {} says {}. Copy the whole dataset again.", shard->path().string(),
                     pluralize(shard->size(), "sample"), shards::kManifestName,
                     listing.manifest->shards[index].samples);
  }
  return shard;
}

Dataset::Dataset(shards::DatasetFiles listing, std::vector<std::string> fields,
                 std::span<const int64_t> sizes)
    : listing_(std::move(listing)),
      fields_(std::move(fields)),
      starts_(sizes.size() + 1),
      max_open_(max_open_shards()),
      slots_(sizes.size()) {
  std::partial_sum(sizes.begin(), sizes.end(), starts_.begin() + 1);
}

std::unique_ptr<Dataset> Dataset::open(const fs::path& path, const std::vector<std::string>& fields) {
  const shards::DatasetFiles listing = shards::DatasetFiles::find(path);
  std::vector<int64_t> sizes(listing.files.size());
  for (size_t i = 0; i < sizes.size(); ++i) sizes[i] = open_shard(listing, i, fields)->size();
  return std::make_unique<Dataset>(listing, fields, sizes);
}

std::unique_ptr<Dataset> Dataset::copied_to(const fs::path& folder) const {
  shards::DatasetFiles copies = listing_;
  copies.files = listing_.paths_of_copies(folder);
  std::vector<int64_t> sizes(shards());
  for (int64_t i = 0; i < shards(); ++i) sizes[i] = positions(i).size();
  return std::make_unique<Dataset>(copies, fields_, sizes);
}

std::shared_ptr<const shards::Shard> Dataset::shard(int64_t index) const {
  const std::scoped_lock lock(mutex_);
  Slot& slot = slots_.at(index);
  slot.last_use = ++uses_;
  if (slot.shard) return slot.shard;
  auto opened = open_shard(listing_, index, fields_);
  if (opened->size() != positions(index).size()) {
    throw InputError("{} changed while it was in use. Train on a copy that stays as it is.",
                     opened->path().string());
  }
  close_unused();
  open_.push_back(index);
  open_bytes_ += opened->index_bytes();
  return slot.shard = std::move(opened);
}

Sample Dataset::at(int64_t position) const {
  const int64_t index = std::ranges::upper_bound(starts_, position) - starts_.begin() - 1;
  return {.shard = shard(index), .index = position - starts_[index], .position = position};
}

void Dataset::close_unused() const {
  while (std::ssize(open_) >= max_open_ || (!open_.empty() && open_bytes_ > kMaxIndexBytes)) {
    const auto oldest =
        std::ranges::min_element(open_, {}, [&](int64_t index) { return slots_[index].last_use; });
    open_bytes_ -= slots_[*oldest].shard->index_bytes();
    slots_[*oldest].shard.reset();
    open_.erase(oldest);
  }
}

}  // namespace dtrain
