#pragma once

#include <string>

#include "dtrain/run/dataset_info.hpp"

namespace dtrain::run {

/// Hashes a shard for the dataset's fingerprint. Files from dtrain-shard have checksums of every byte. A
/// user's own file has none, so its sample lengths and a few samples are hashed, and `fingerprint_of` reads
/// more.
uint32_t digest_of(const shards::Shard& shard);

/// Returns `DatasetInfo::fingerprint`, given the rest of `info` and the digest of every shard, or 0 for an
/// empty one. Collective: all ranks must call it.
std::string fingerprint_of(const DatasetInfo& info, std::span<const int64_t> digests,
                           const mpi::Group& group);

/// Compares a text that ends in a fingerprint with the one in a checkpoint. An older checkpoint's fingerprint
/// lacks the last part, the hash of a plain file's contents.
bool is_same_data(const std::string& saved, const std::string& now);

}  // namespace dtrain::run
