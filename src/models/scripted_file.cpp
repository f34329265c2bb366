// Loads a TorchScript file, and gives a remedy for each kind of file that cannot be trained.
#include <ATen/ATen.h>
#include <torch/csrc/jit/api/module.h>
#include <torch/csrc/jit/runtime/profiling_graph_executor_impl.h>
#include <torch/csrc/jit/serialization/import.h>
#include <torch/version.h>

#include <map>
#include <sstream>

#include "dtrain/core/error.hpp"
#include "dtrain/io/shared_library.hpp"
#include "dtrain/models/scripted.hpp"
#include "dtrain/pt2/archive.hpp"

namespace dtrain::models {
namespace {

constexpr std::string_view kHowToSave = "torch.jit.script(model).save('model.pt')";

/// Returns what follows `words` in the text, up to the end of that sentence or line.
std::optional<std::string> text_after(const std::string& text, std::string_view words) {
  const size_t at = text.find(words);
  if (at == std::string::npos) return std::nullopt;
  const std::string rest = text.substr(at + words.size());
  return rest.substr(0, std::min({rest.find(".\n"), rest.find(". "), rest.find('\n')}));
}

InputError load_error(const std::string& file, const std::string& bytes, const std::string& reason) {
  for (const char* words : {"Unknown builtin op: ", "Unknown type name "}) {
    const std::optional<std::string> missing = text_after(reason, words);
    if (!missing) continue;
    if (missing->starts_with("aten::")) {
      return InputError("{} uses {}, which dtrain's LibTorch {} lacks. Script it with that PyTorch.", file,
                        *missing, TORCH_VERSION);
    }
    return InputError(
        "{} uses {}, which is not part of LibTorch. Name the shared library that defines it in model.ops; "
        "torchvision's is _C.so in its package's folder.",
        file, *missing);
  }
  if (reason.find("constants.pkl") != std::string::npos || bytes.starts_with("\x80\2")) {
    return InputError(
        "{} was written by torch.save, so it is a pickle that holds no code. Write the model with {}, or {}.",
        file, pt2::kHowToExport, kHowToSave);
  }
  return InputError(
      "{} cannot be read as TorchScript by LibTorch {}. Copy it again, or save it with {}; weights alone go "
      "in model.init. LibTorch says: {}",
      file, TORCH_VERSION, kHowToSave, trim(reason));
}

/// A scripted operation records its source code, but a traced one records a stack: "net.py(12): forward".
bool was_traced(const torch::jit::Node& node) {
  const torch::jit::SourceRange range = node.sourceRange();
  const auto origin = range.source() ? range.findSourceRangeThatGenerated() : std::nullopt;
  if (!origin || !origin->source() || origin->start() != 0) return false;
  const std::string text = origin->source()->text_str().str();
  const std::string line = text.substr(0, text.find('\n'));
  const size_t open = line.rfind('(');
  const size_t close = line.rfind("): ");
  return open < close && close != std::string::npos &&
         parse_integer(line.substr(open + 1, close - open - 1)).has_value();
}

bool has_traced_part(const torch::jit::Module& module) {
  const auto parts = module.modules();
  for (const torch::jit::Module& part : parts) {
    for (const torch::jit::Method& method : part.get_methods()) {
      for (const torch::jit::Node* node : method.graph()->nodes()) {
        if (was_traced(*node)) return true;
      }
    }
  }
  return false;
}

/// Makes tied tensors one tensor under all their names, gives each tensor dense memory, and checks that the
/// trained parameters are float32.
void normalize_tensors(const torch::jit::Module& module, const std::string& file) {
  using Memory = std::tuple<const void*, std::vector<int64_t>, std::vector<int64_t>>;
  std::map<Memory, at::Tensor> seen;
  for (auto [path, part] : module.named_modules()) {
    const auto unify = [&](torch::jit::Module& owner, const std::string& name, const at::Tensor& tensor) {
      if (tensor.numel() == 0) return;
      const Memory memory(tensor.const_data_ptr(), tensor.sizes().vec(), tensor.strides().vec());
      owner.setattr(name, seen.try_emplace(memory, tensor).first->second);
    };
    for (const auto& [name, tensor] : part.named_parameters(/*recurse=*/false)) unify(part, name, tensor);
    for (const auto& [name, tensor] : part.named_buffers(/*recurse=*/false)) unify(part, name, tensor);
  }
  for (const auto& [memory, tensor] : seen) {
    if (!tensor.is_non_overlapping_and_dense()) tensor.set_data(tensor.detach().contiguous());
  }
  for (const auto& [name, tensor] : module.named_parameters()) {
    if (tensor.scalar_type() == at::kFloat || !tensor.requires_grad()) continue;
    throw InputError(
        "{}: its parameter {} is {}, but dtrain trains float32 weights. Call model.float() before scripting; "
        "for faster matrix multiplies, give --run.precision bf16.",
        file, name, c10::toString(tensor.scalar_type()));
  }
}

void check_layouts(const torch::jit::Module& module, const std::string& file) {
  const auto check = [&](const std::string& name, const at::Tensor& tensor) {
    if (tensor.layout() == at::kStrided && !tensor.is_complex() && !tensor.is_quantized()) return;
    throw InputError(
        "{}: {} is sparse, complex or quantised, which a checkpoint cannot hold. Keep it as dense real "
        "numbers, and convert it in forward, as with torch.view_as_complex.",
        file, name);
  };
  for (const auto& [name, tensor] : module.named_parameters()) check(name, tensor);
  for (const auto& [name, tensor] : module.named_buffers()) check(name, tensor);
}

}  // namespace

std::shared_ptr<ScriptedModule> ScriptedModule::load(const std::string& bytes, const ModelConfig& config) {
  const std::string file = config.file.string();
  if (!config.lora.empty() || !config.recompute.empty() || config.sync_norm) {
    throw InputError(
        "model.lora, model.recompute and model.sync_norm rewrite an exported graph, but {} is TorchScript. "
        "Write the model with {}.",
        file, pt2::kHowToExport);
  }
  for (const fs::path& library : config.ops) io::load_library(library, "model.ops");
  torch::jit::getProfilingMode() = false;
  std::optional<torch::jit::Module> module;
  try {
    std::istringstream stream(bytes);
    module = torch::jit::load(stream, c10::Device(c10::kCPU));
  } catch (const std::exception& error) {
    if (is_out_of_memory(error)) throw;
    throw load_error(file, bytes, bare_message_of(error));
  }
  if (!module->hasattr("training")) {
    throw InputError("{} is frozen for inference, or is a bare function. Save the nn.Module itself: {}.",
                     file, kHowToSave);
  }
  if (!config.allow_traced && has_traced_part(*module)) {
    throw InputError(
        "{} was traced, so its dropout, BatchNorm and branches are stuck as they were for one input, in "
        "training and validation alike. Save it with {}; or if it has none of those, give "
        "--model.allow_traced true.",
        file, kHowToSave);
  }
  check_layouts(*module, file);
  normalize_tensors(*module, file);
  auto scripted = std::make_shared<ScriptedModule>(*module, file);
  // The module may have been saved in evaluation mode.
  scripted->train(true);
  return scripted;
}

}  // namespace dtrain::models
