#pragma once

#include <set>

#include "dtrain/checkpoint/checkpoint.hpp"
#include "dtrain/device/stateful.hpp"
#include "dtrain/mpi/group.hpp"

/// Reading a checkpoint on many ranks, such that the job reads each byte about once. All these functions are
/// collective, and throw SharedError.
namespace dtrain::checkpoint {

CheckpointHeader read_header(const fs::path& path, const mpi::Group& group);
/// The paths of the file's tensors.
std::set<std::string> tensor_paths(const fs::path& path, const mpi::Group& group);

/// Fills the tensors. A rank reads the pieces that it owns. Of the tensors that all ranks have, each is read
/// by one rank, and broadcast.
void load_state(const fs::path& path, const device::StateDict& state, const mpi::Group& group);
/// Gives every rank the values that the tensor has on rank `from`.
void broadcast_tensor(const at::Tensor& tensor, int from, const mpi::Group& group);

/// Reads the whole file, and describes its damage, if it has any. Throws if the file may be intact, but this
/// user cannot read it or it is too new for this dtrain.
std::optional<std::string> find_damage(const fs::path& path, const mpi::Group& group);

}  // namespace dtrain::checkpoint
