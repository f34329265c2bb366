#include <ATen/ATen.h>
#include <fmt/ranges.h>

#include "array_task.hpp"

namespace dtrain {
namespace {

/// A sample's loss is its mean squared error over the target's values.
class Regress final : public ArrayTask {
 public:
  explicit Regress(const TaskSetup& setup) : ArrayTask(setup, product(setup.data.target.layout.shape)) {}

  at::Tensor loss(const Batch& batch, Dropout& dropout) override {
    return at::mse_loss(forward(batch.tensors[0], dropout), batch.tensors[1], at::Reduction::Sum) / outputs();
  }

  Sums evaluate(const Batch& batch) override {
    const at::Tensor errors = forward(batch.tensors[0]).to(at::kDouble) - batch.tensors[1];
    return {errors.square().sum().item<double>(), errors.abs().sum().item<double>()};
  }

  [[nodiscard]] Json metrics(const Sums& sums, int64_t samples) const override {
    const auto values = static_cast<double>(samples * outputs());
    return {{"loss", sums[0] / values}, {"mae", sums[1] / values}};
  }

 private:
  [[nodiscard]] int64_t outputs() const { return product(data().target.layout.shape); }

  [[nodiscard]] at::Tensor empty_targets(int64_t count) const override {
    return at::empty({count, outputs()});
  }

  void put_target(const Sample& sample, const at::Tensor& targets, int64_t index) const override {
    const Value value = sample.read(kTarget);
    convert_elements(value.element, value.bytes,
                     std::span(targets.data_ptr<float>() + (index * outputs()), outputs()));
  }

  [[nodiscard]] std::string answer(std::span<const float> values) const override {
    return fmt::format("{}", fmt::join(values, " "));
  }
};

}  // namespace

std::unique_ptr<Task> make_regress(const TaskSetup& setup) { return std::make_unique<Regress>(setup); }

}  // namespace dtrain
