#pragma once

#include <ATen/core/function_schema.h>
#include <ATen/core/ivalue.h>

#include "dtrain/models/user_model.hpp"

namespace torch::jit {
struct Module;
}

namespace dtrain::models {

/// Wraps a user's TorchScript module as a `torch::nn::Module` with the same tree of submodules and the very
/// same tensors, so that dtrain can treat it like a built-in model.
class ScriptedModule final : public UserModel {
 public:
  /// Loads the `bytes` of model.file. Throws InputError, with a remedy, if the model cannot be trained.
  static std::shared_ptr<ScriptedModule> load(const std::string& bytes, const ModelConfig& config);
  ScriptedModule(const torch::jit::Module& module, std::string file);

  void take_in_order(std::span<const InputForm> inputs) override;
  ModelOutput forward(std::span<const ModelInput> inputs, Dropout& dropout, Reusable* reusable) override;
  void take_by_name(std::span<const InputForm> inputs) override;
  NamedTensors forward_by_name(std::span<const ModelInput> inputs, Dropout& dropout) override;
  NamedTensors predict_by_name(std::span<const ModelInput> inputs) override;
  [[nodiscard]] std::optional<std::string> capture_obstacle() const override {
    return "a TorchScript model may read values on the host";
  }

  [[nodiscard]] std::vector<at::Tensor> outer_weights() const override;

  /// A method's signature without `self`, or nullopt if the module has no such method.
  [[nodiscard]] std::optional<c10::FunctionSchema> signature(const std::string& method) const;
  /// Calls a method. An error inside the model becomes an InputError that describes the arguments.
  c10::IValue call(const std::string& method, const std::vector<c10::IValue>& arguments, c10::Device device);

  void train(bool on) override;

  /// The TorchScript module itself. Its methods can be rewritten only before the first call.
  [[nodiscard]] const torch::jit::Module& script() const { return *module_; }

  /// The value of an integer attribute that the module or any of its parts has, if one has it.
  [[nodiscard]] std::optional<int64_t> find_integer(const std::string& name) const;

  /// TorchScript does not record these, so they are read from the Python files that it names, if those still
  /// exist.
  [[nodiscard]] std::set<std::string> non_persistent_buffers() const override;

 private:
  c10::IValue run(const std::string& method, const std::vector<c10::IValue>& arguments);
  c10::IValue run_checking_attributes(const std::string& method, const std::vector<c10::IValue>& arguments);
  NamedTensors call_with_dict(const std::string& method, std::span<const ModelInput> inputs);
  void move_plain_tensors(c10::Device device);
  void restore_buffers();

  std::shared_ptr<torch::jit::Module> module_;
  /// For `forward`: the default of each argument, and the arguments that get the ragged inputs' lengths.
  std::vector<c10::IValue> defaults_;
  std::vector<size_t> length_arguments_;
  c10::Device device_{c10::kCPU};
  /// Whether the model computes gradients itself, and so needs autograd to be on in evaluation too.
  bool needs_autograd_ = false;
  bool has_checked_attributes_ = false;
  std::vector<std::shared_ptr<ScriptedModule>> children_;
  std::vector<std::pair<size_t, at::Tensor>> buffer_slots_;
};

/// Formats a signature as in Python, such as "forward(x: Tensor) -> Tensor".
std::string signature_text(const c10::FunctionSchema& signature);

}  // namespace dtrain::models
