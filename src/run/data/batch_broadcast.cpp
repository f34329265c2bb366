#include "dtrain/run/batch_broadcast.hpp"

#include <ATen/ATen.h>

#include "dtrain/mpi/read_on_root.hpp"

namespace dtrain::run {
namespace {

/// Describes all of a batch but its tensors' values. Tensors with gaps in their memory are made dense first.
Json describe(Batch& batch) {
  Json tensors = Json::array();
  for (at::Tensor& tensor : batch.tensors) {
    if (!tensor.defined()) {
      tensors.push_back(nullptr);
      continue;
    }
    if (!tensor.is_non_overlapping_and_dense()) tensor = tensor.contiguous();
    tensors.push_back({{"shape", tensor.sizes().vec()},
                       {"strides", tensor.strides().vec()},
                       {"type", static_cast<int>(tensor.scalar_type())}});
  }
  return {{"samples", batch.samples},
          {"count", batch.count},
          {"tensors", tensors},
          {"on_host", batch.on_host},
          {"references", batch.references}};
}

at::Tensor allocate_tensor(const Json& described, bool pinned) {
  if (described.is_null()) return {};
  const auto type = static_cast<at::ScalarType>(described.at("type").get<int>());
  return at::empty_strided(described.at("shape").get<std::vector<int64_t>>(),
                           described.at("strides").get<std::vector<int64_t>>(),
                           at::dtype(type).pinned_memory(pinned));
}

Batch allocate_batch(const Json& described, bool pinned) {
  Batch batch{.samples = described.at("samples"), .count = described.at("count")};
  for (const Json& tensor : described.at("tensors")) batch.tensors.push_back(allocate_tensor(tensor, pinned));
  described.at("on_host").get_to(batch.on_host);
  described.at("references").get_to(batch.references);
  return batch;
}

}  // namespace

void broadcast_batches(std::vector<Batch>& batches, bool pinned, const mpi::Group& group) {
  if (group.size() == 1) return;
  const Json described = mpi::read_on_root(group, [&] {
    Json all = Json::array();
    for (Batch& batch : batches) all.push_back(describe(batch));
    return all;
  });
  group.run_on_all([&] {
    if (group.is_root()) return;
    batches.clear();
    for (const Json& batch : described) batches.push_back(allocate_batch(batch, pinned));
  });
  for (const Batch& batch : batches) {
    for (const at::Tensor& tensor : batch.tensors) {
      if (!tensor.defined() || tensor.numel() == 0) continue;
      group.broadcast(std::span(static_cast<std::byte*>(tensor.data_ptr()), tensor.nbytes()));
    }
  }
}

}  // namespace dtrain::run
