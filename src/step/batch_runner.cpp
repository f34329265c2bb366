#include "dtrain/step/batch_runner.hpp"

#include "dtrain/core/units.hpp"

namespace dtrain::step {

BatchRunner::BatchRunner(const device::Device& device, const sampling::BatchConfig& config)
    : upload_(device.torch),
      remedy_(fmt::format(
          "Lower {} from {}; to train with the same global batch, raise batch.accumulate (or batch.lanes, if "
          "that is set) by the same factor. Or {}use a smaller model.",
          config.key(), with_commas(config.budget()),
          device.is_gpu() && !device.autocasts() ? "give --run.precision mixed, or " : "")) {}

void BatchRunner::run(const Batch& batch, const std::function<void(const Batch&)>& work) {
  explain_out_of_memory(batch, [&] { work(batch.with_tensors(upload_(batch.tensors))); });
}

void BatchRunner::explain_out_of_memory(const Batch& batch, const std::function<void()>& work) const {
  try {
    work();
  } catch (const std::exception& error) {
    if (!is_out_of_memory(error)) throw;
    throw Error("out of memory on a batch of {}, whose tensors have the shapes {}. {}\n{}",
                pluralize(batch.samples, "sample"), tensor_shapes_text(batch), remedy_,
                bare_message_of(error));
  }
}

Batch make_batch(const Task& task, const Samples& samples, const Collation& how) {
  Batch batch = samples.size() == 0 ? Batch{} : task.collate(samples, how);
  if (how.gpu) device::pin(batch.tensors, *how.gpu);
  return batch;
}

std::string tensor_shapes_text(const Batch& batch) {
  return join(c10::fmap(batch.tensors, [](const at::Tensor& one) { return shape_text(one.sizes()); }), ", ");
}

RandomKey augmentation_key(int64_t seed, int64_t epoch) {
  return RandomKey(seed).with("augment").with(epoch);
}

}  // namespace dtrain::step
