#pragma once

#include <ATen/core/function_schema.h>
#include <ATen/core/ivalue.h>

#include "dtrain/models/model.hpp"

namespace torch::jit {
struct Module;
}

namespace dtrain {

/// Why such a model is not replayed from CUDA graphs.
constexpr const char* kScriptObstacle = "a TorchScript model may read values on the host";

/// A user's TorchScript module. It has the same tree of modules and the very same tensors, so dtrain can
/// treat it as one of its own.
class Scripted final : public torch::nn::Module {
 public:
  /// From the `bytes` of the file that `config` names. Throws InputError, with the remedy, if it cannot be
  /// trained.
  static std::shared_ptr<Scripted> load(const std::string& bytes, const ModelConfig& config);
  Scripted(const torch::jit::Module& module, std::string file);

  [[nodiscard]] const std::string& file() const { return file_; }
  /// Without `self`; nothing if there is no such method.
  [[nodiscard]] std::optional<c10::FunctionSchema> signature(const std::string& method) const;
  /// An error within the model is an InputError that shows what it was given.
  c10::IValue call(const std::string& method, const std::vector<c10::IValue>& arguments, c10::Device device);

  void train(bool on) override;

 private:
  c10::IValue run(const std::string& method, const std::vector<c10::IValue>& arguments);
  void move_plain_tensors(c10::Device device);
  void reclaim_buffers();

  std::shared_ptr<torch::jit::Module> module_;
  std::string file_;
  c10::Device device_{c10::kCPU};
  /// Whether it takes gradients itself, and so needs them in evaluation too.
  bool differentiates_ = false;
  std::vector<std::shared_ptr<Scripted>> children_;
  std::vector<std::pair<size_t, at::Tensor>> buffer_slots_;
};

/// "forward(x: Tensor) -> Tensor"
std::string signature_text(const c10::FunctionSchema& signature);

}  // namespace dtrain
