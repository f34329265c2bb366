#pragma once

#include "arguments.hpp"
#include "passes.hpp"

namespace dtrain::models::exported {

/// The model in a .pt2 file: a tree of modules that holds its tensors, and a program for each mode.
class ExportedModel final : public UserModel {
 public:
  ExportedModel(const pt2::Archive& archive, const ModelConfig& config, int64_t seed);

  void take_in_order(std::span<const InputForm> inputs) override;
  ModelOutput forward(std::span<const ModelInput> inputs, Dropout& dropout, Reusable* reusable) override;
  void take_by_name(std::span<const InputForm> inputs) override;
  NamedTensors forward_by_name(std::span<const ModelInput> inputs, Dropout& dropout) override;
  NamedTensors predict_by_name(std::span<const ModelInput> inputs) override;

  /// Prepares `forward_all` for a model of one argument. In evaluation, it then computes only the last
  /// `evaluated` outputs.
  void take_images(size_t evaluated);
  std::vector<at::Tensor> forward_all(const at::Tensor& images, Dropout& dropout);

  [[nodiscard]] std::span<const pt2::Package::Example> examples() const { return arguments_.examples(); }
  [[nodiscard]] std::span<const pt2::Output> outputs(bool training) const {
    return (training ? training_ : evaluation_).outputs;
  }
  /// The size of an axis of the first argument, if the graphs take no other.
  [[nodiscard]] std::optional<int64_t> fixed_size(size_t axis) const;
  /// Where model.sync_norm attaches itself. It is null if no BatchNorm takes a batch's statistics.
  [[nodiscard]] ops::StatisticsReducer** statistics_reducer() {
    return has_batch_statistics_ ? &reducer_ : nullptr;
  }

  [[nodiscard]] std::optional<std::string> capture_obstacle() const override;
  [[nodiscard]] bool pads_to_longest() const override { return true; }
  [[nodiscard]] std::optional<int64_t> known_ids(size_t input) const override;
  [[nodiscard]] std::optional<int64_t> output_width() const override { return output_width_; }
  [[nodiscard]] LengthLimit length_limit(size_t input) const override;
  [[nodiscard]] size_t main_input() const override { return arguments_.main_input(); }
  [[nodiscard]] std::vector<at::Tensor> outer_weights() const override { return outer_weights_; }

  void read_parameters(const fs::path& file) override;
  void check_has_parameters() const override;
  [[nodiscard]] std::set<std::string> non_persistent_buffers() const override { return non_persistent_; }

 private:
  /// The model in training, or in evaluation.
  struct Variant {
    Program program;
    StateInputs state;
    std::map<Slot, at::Tensor> constants;
    std::vector<Slot> arguments;
    std::vector<pt2::Output> outputs;
    std::vector<pt2::Condition> conditions;
    /// Whether the first output's last linear layer was taken off. Its weight and bias are then two more
    /// outputs.
    bool has_head = false;
    /// Whether the program writes to an argument, which must then be a copy of the batch's tensor.
    bool changes_arguments = false;

    [[nodiscard]] bool returns_loss() const;
  };

  ExportedModel(const pt2::Archive& archive, const pt2::Package& package, const ModelConfig& config,
                int64_t seed);
  std::map<std::string, StateInput> register_state(const pt2::Archive& archive);
  static Variant load_variant(const pt2::Archive& archive, const pt2::Variant& stored,
                              const std::map<std::string, StateInput>& state);
  /// Takes the passes that depend on how the task calls the model.
  void finish(bool takes_head_off);
  static void take_head_off(Variant& variant);

  [[nodiscard]] Variant& current() { return is_training() ? training_ : evaluation_; }
  Frame frame_for(const std::vector<at::Tensor>& arguments, Dropout& dropout);
  /// The arguments that are made from one of the inputs.
  [[nodiscard]] std::set<Slot> slots_of(size_t input, const Variant& variant) const;
  /// Runs `work`, and puts the file's name before the message of an InputError.
  template <class Work>
  auto naming_the_file(Work work) const;

  std::vector<pt2::StoredTensor> stored_;
  std::set<std::string> non_persistent_;
  std::vector<std::string> recompute_;
  std::vector<at::Tensor> outer_weights_;
  bool reads_values_ = false;
  /// Whether every tensor must have the layout that it had in the trace.
  bool keeps_layout_ = false;
  bool has_batch_statistics_ = false;
  ops::StatisticsReducer* reducer_ = nullptr;
  std::optional<int64_t> output_width_;
  Arguments arguments_;
  Variant training_;
  Variant evaluation_;
  /// The evaluation's program in two parts, for a search. It is made at its first use.
  std::optional<SplitProgram> split_;
};

}  // namespace dtrain::models::exported
