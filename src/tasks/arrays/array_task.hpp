#pragma once

#include "dtrain/tasks/fields.hpp"

namespace dtrain::tasks {

/// The model of classify or regress: a built-in model, a plug-in's model or a user's model.file.
class Network {
 public:
  virtual ~Network() = default;

  [[nodiscard]] virtual torch::nn::Module& module() = 0;
  [[nodiscard]] virtual std::optional<std::string> capture_obstacle() const = 0;
  virtual at::Tensor forward(const std::vector<FieldReader::Field>& inputs, Dropout& dropout) = 0;
};

/// The base of the tasks classify and regress, whose network maps the input fields to one array for each
/// sample. A batch's tensors are the inputs, and last the targets.
class ArrayTask : public Task {
 public:
  ArrayTask(const TaskSetup& setup, int64_t outputs);

  [[nodiscard]] torch::nn::Module& model() override { return network_->module(); }
  [[nodiscard]] std::optional<std::string> capture_obstacle() const override {
    return network_->capture_obstacle();
  }
  [[nodiscard]] Batch collate(const Samples& samples, const Collation& how) const override;
  [[nodiscard]] Value parse_input(std::string_view text) const override;
  [[nodiscard]] Batch collate_inputs(std::span<const Inputs> samples) const override;
  [[nodiscard]] NamedTensors view(const Batch& batch) const override;
  [[nodiscard]] Json conventions() const override { return {{"uint8_divisor", data_.script ? 1 : 255}}; }

 protected:
  using Fields = std::vector<FieldReader::Field>;

  [[nodiscard]] const DataSpec& data() const { return data_; }
  [[nodiscard]] virtual Fields inputs_of(const Batch& batch) const { return reader_.unpack(batch); }
  [[nodiscard]] const FieldReader& reader() const { return reader_; }
  at::Tensor run_network(const Batch& batch, Dropout& dropout) {
    return network_->forward(inputs_of(batch), dropout);
  }
  /// Runs the network, checks the shape of its outputs, and returns them as fp32 [batch, values].
  at::Tensor forward(const Batch& batch, Dropout& dropout);
  at::Tensor forward(const Batch& batch) {
    Dropout none;
    return forward(batch, none);
  }

 private:
  [[nodiscard]] virtual at::Tensor read_targets(const Samples& samples, const Collation& how) const = 0;
  /// Returns nullopt if one sample's output may have this shape, or else words for the shape that it needs.
  [[nodiscard]] virtual std::optional<std::string> shape_mismatch(std::span<const int64_t> shape) const = 0;

  DataSpec data_;
  FieldReader reader_;
  std::unique_ptr<Network> network_;
};

/// The `TaskKind::adapt` of an ArrayTask. A user's model takes its inputs as they are stored.
inline void take_any_input_for_user_model(TaskKind& kind, const TaskSetup& setup, bool /*training*/) {
  if (!setup.model.file.empty()) kind.input = Role::any;
}

}  // namespace dtrain::tasks
