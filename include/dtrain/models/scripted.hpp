#pragma once

#include <ATen/core/function_schema.h>
#include <ATen/core/ivalue.h>

#include <set>

#include "dtrain/models/model.hpp"

namespace torch::jit {
struct Module;
}

namespace dtrain::models {

/// Why a TorchScript model is never replayed from CUDA graphs.
constexpr const char* kScriptCaptureObstacle = "a TorchScript model may read values on the host";

/// Wraps a user's TorchScript module as a `torch::nn::Module` with the same tree of submodules and the very
/// same tensors, so that dtrain can treat it like a built-in model.
class ScriptedModule final : public torch::nn::Module {
 public:
  /// Loads the `bytes` of model.file. Throws InputError, with a remedy, if the model cannot be trained.
  static std::shared_ptr<ScriptedModule> load(const std::string& bytes, const ModelConfig& config);
  ScriptedModule(const torch::jit::Module& module, std::string file);

  [[nodiscard]] const std::string& file() const { return file_; }
  /// A method's signature without `self`, or nullopt if the module has no such method.
  [[nodiscard]] std::optional<c10::FunctionSchema> signature(const std::string& method) const;
  /// Calls a method. An error inside the model becomes an InputError that describes the arguments.
  c10::IValue call(const std::string& method, const std::vector<c10::IValue>& arguments, c10::Device device);

  void train(bool on) override;

  /// The value of an integer attribute that the module or any of its parts has, if one has it.
  [[nodiscard]] std::optional<int64_t> find_integer(const std::string& name) const;

  /// The buffers that were registered with persistent=False, and so are not in the model's `state_dict`.
  /// TorchScript does not record that, so it is read from the Python files that it names, if they still
  /// exist.
  [[nodiscard]] std::set<std::string> non_persistent_buffers() const;

 private:
  c10::IValue run(const std::string& method, const std::vector<c10::IValue>& arguments);
  c10::IValue run_checking_attributes(const std::string& method, const std::vector<c10::IValue>& arguments);
  void move_plain_tensors(c10::Device device);
  void restore_buffers();

  std::shared_ptr<torch::jit::Module> module_;
  std::string file_;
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
