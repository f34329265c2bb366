#include "dtrain/inference/trained_model.hpp"

#include <ATen/ATen.h>
#include <fmt/ranges.h>

#include "dtrain/checkpoint/checkpoint.hpp"
#include "dtrain/checkpoint/store.hpp"
#include "dtrain/h5/file.hpp"

namespace dtrain::inference {
namespace {

/// Replaces `tensors`, which hold the last step's values, by their mean over the checkpoints of `steps`.
/// Integer tensors, and masks with infinities, keep their last values.
void average(const NamedTensors& tensors, const checkpoint::CheckpointStore& store,
             std::span<const int64_t> steps) {
  const at::NoGradGuard no_grad;
  NamedTensors others;
  std::vector<at::Tensor> means;
  for (const auto& [name, tensor] : tensors) {
    if (!tensor.is_floating_point() || !tensor.isfinite().all().item<bool>()) continue;
    others.emplace_back(name, at::empty_like(tensor));
    means.push_back(tensor);
  }
  for (size_t taken = 1; taken < steps.size(); ++taken) {
    checkpoint::load_tensors(store.path_of(steps[taken - 1]), others, [] {});
    for (size_t i = 0; i < means.size(); ++i) {
      means[i].lerp_(others[i].second, 1 / static_cast<double>(taken + 1));
    }
  }
}

}  // namespace

std::unique_ptr<Task> TrainedModel::load(c10::Device device) const {
  std::unique_ptr<Task> loaded = task.make(data);
  NamedTensors tensors = distinct(state_of(loaded->model()));
  const h5::Reader file(checkpoint);
  for (auto& [name, tensor] : tensors) {
    // Buffers and frozen parameters have no moving average.
    const bool has_average = uses_ema && file.is_array("ema/" + name);
    name = fmt::format("{}/{}", has_average ? "ema" : "model", name);
  }
  checkpoint::load_tensors(checkpoint, tensors, [] {});
  if (!averaged.empty()) {
    average(tensors, checkpoint::CheckpointStore(checkpoint.parent_path().parent_path()), averaged);
  }
  loaded->model().to(device);
  loaded->model().eval();
  return loaded;
}

void TrainedModel::print_source() const {
  const std::string which = averaged.empty()
                                ? fmt::format("{}, from step {}", checkpoint.string(), with_commas(step))
                                : fmt::format("the mean of steps {} in {}", fmt::join(averaged, ", "),
                                              checkpoint.parent_path().string());
  fmt::print(stderr, "Using {}{}.\n", printable_line(which),
             uses_ema ? ", with the moving average of its weights" : "");
}

}  // namespace dtrain::inference
