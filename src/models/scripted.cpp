#include "dtrain/models/scripted.hpp"

#include <ATen/ATen.h>
#include <torch/csrc/jit/api/module.h>
#include <torch/csrc/jit/runtime/graph_executor.h>

#include "dtrain/core/error.hpp"
#include "dtrain/core/units.hpp"
#include "dtrain/device/device.hpp"
#include "models/plain_attributes.hpp"

namespace dtrain::models {
namespace {

// NOLINTNEXTLINE(misc-no-recursion): once for each list or dictionary.
std::string describe_argument(const c10::IValue& argument) {
  if (argument.isTensor()) {
    const at::Tensor& tensor = argument.toTensor();
    const char* integer_type = tensor.scalar_type() == at::kByte ? "uint8" : "int64";
    return fmt::format("{} {}", tensor.is_floating_point() ? "float32" : integer_type,
                       shape_text(tensor.sizes()));
  }
  std::vector<std::string> entries;
  if (argument.isList()) {
    for (const c10::IValue& item : argument.toListRef()) entries.push_back(describe_argument(item));
    return "[" + join(entries, ", ") + "]";
  }
  if (!argument.isGenericDict()) return argument.isNone() ? "None" : "its default";
  for (const auto& entry : argument.toGenericDict()) {
    entries.push_back(fmt::format("{}: {}", entry.key().toStringRef(), describe_argument(entry.value())));
  }
  return "{" + join(entries, ", ") + "}";
}

/// LibTorch reports a traceback through its generated code, and one through the user's. Returns the user's.
std::string user_traceback(const std::exception& error) {
  const std::string message = bare_message_of(error);
  const size_t start = message.find("Traceback of TorchScript, original code");
  return std::string(trim(start == std::string::npos ? message : message.substr(start)));
}

bool mentions(const std::exception& error, std::string_view words) {
  // Search only the message's last line, because the traceback above it quotes the model's source.
  const std::string message(trim(bare_message_of(error)));
  return message.find(words, message.rfind('\n') + 1) != std::string::npos;
}

bool has_one_sample(const c10::IValue& argument) {
  if (argument.isList()) return argument.toListRef().size() == 1;
  const c10::IValue first = argument.isGenericDict() ? argument.toGenericDict().begin()->value() : argument;
  return first.toTensor().size(0) == 1;
}

std::string_view remedy_for(const std::exception& error, bool detects) {
  if (detects && mentions(error, "out of bounds")) {
    return "Check that it has a class for each of the data's, and one for the background";
  }
  if (detects) {
    return "Check that model.ops was built for this device, and that it needs no more than boxes, labels and "
           "masks";
  }
  if (mentions(error, "KeyError")) {
    return "It asks for a field that it was not given. Check data.fields; to predict without targets, give "
           "it a method predict(batch) that is marked @torch.jit.export";
  }
  if (mentions(error, "BFloat16")) return "It may not work under autocast: try --run.precision fp32";
  return "Fields come with the values and axes that they have on disk, so the model must do any .float(), "
         "unsqueeze or permute itself";
}

}  // namespace

// NOLINTNEXTLINE(misc-no-recursion): once for each submodule.
ScriptedModule::ScriptedModule(const torch::jit::Module& module, std::string file)
    : UserModel(std::move(file)), module_(std::make_shared<torch::jit::Module>(module)) {
  for (const auto& [name, tensor] : module.named_parameters(/*recurse=*/false)) {
    register_parameter(name, tensor, tensor.requires_grad());
  }
  for (const auto& [name, tensor] : module.named_buffers(/*recurse=*/false)) {
    buffer_slots_.emplace_back(module.type()->getAttributeSlot(name), register_buffer(name, tensor));
  }
  for (const auto& [name, child] : module.named_children()) {
    // NOLINTNEXTLINE(modernize-make-shared): the recursion would then be reported within the library.
    const auto wrapped = std::shared_ptr<ScriptedModule>(new ScriptedModule(child, ""));
    children_.push_back(register_module(name, wrapped));
  }
}

std::optional<c10::FunctionSchema> ScriptedModule::signature(const std::string& method) const {
  const auto found = module_->find_method(method);
  if (!found) return std::nullopt;
  const c10::FunctionSchema& schema = found->function().getSchema();
  return schema.cloneWithArguments({schema.arguments().begin() + 1, schema.arguments().end()});
}

c10::IValue ScriptedModule::call(const std::string& method, const std::vector<c10::IValue>& arguments,
                                 c10::Device device) {
  if (std::exchange(device_, device) != device) move_plain_tensors(device);
  // TorchScript would rewrite its graph after the first calls, and a resumed run's last bits would differ.
  const torch::jit::GraphOptimizerEnabledGuard no_optimization(false);
  try {
    const bool is_first_in_training =
        is_training() && at::GradMode::is_enabled() && !std::exchange(has_checked_attributes_, true);
    return is_first_in_training ? run_checking_attributes(method, arguments) : run(method, arguments);
  } catch (const InputError&) {
    throw;
  } catch (const std::exception& error) {
    if (blame_of(error) == Blame::cluster || is_out_of_memory(error)) throw;
    if (lacks_deterministic_kernel(error)) {
      // The last line is LibTorch's advice for Python.
      const std::string traceback = user_traceback(error);
      throw InputError("{} failed in {}: {}\n{}", file(), method, message_of(error),
                       trim(traceback.substr(0, traceback.rfind('\n') + 1)));
    }
    const std::vector<std::string> given = c10::fmap(arguments, describe_argument);
    throw InputError("{} failed in {}({}). {}.\n{}", file(), method, join(given, ", "),
                     remedy_for(error, arguments.front().isList()), user_traceback(error));
  }
}

/// Calls a method, and retries after two kinds of failure: with autograd on if the model needs it in
/// evaluation, and with BatchNorm in evaluation mode if a training batch has only one sample.
c10::IValue ScriptedModule::run(const std::string& method, const std::vector<c10::IValue>& arguments) {
  const auto once = [&] {
    const at::AutoGradMode gradients(needs_autograd_ || at::GradMode::is_enabled());
    c10::IValue result = module_->get_method(method)(arguments);
    restore_buffers();
    return result;
  };
  std::vector<std::tuple<at::Tensor, at::Tensor, int64_t>> before;
  if (is_training() && has_one_sample(arguments.front())) {
    for (const at::Tensor& buffer : buffers()) before.emplace_back(buffer, buffer.clone(), buffer._version());
  }
  try {
    return once();
  } catch (const std::exception& error) {
    if (!at::GradMode::is_enabled() && mentions(error, "does not require grad")) {
      needs_autograd_ = true;
      return once();
    }
    if (before.empty() || !mentions(error, "Expected more than 1 value per channel")) throw;
  }
  restore_buffers();
  for (const auto& [buffer, values, version] : before) {
    if (buffer._version() != version) buffer.detach().copy_(values);
  }
  std::vector<std::shared_ptr<Module>> norms = modules(/*include_self=*/false);
  std::erase_if(norms, [](const auto& part) {
    return !part->is_training() || !part->named_buffers(/*recurse=*/false).contains("running_mean");
  });
  for (const auto& norm : norms) norm->eval();
  c10::IValue result = once();
  for (const auto& norm : norms) norm->train();
  return result;
}

/// Calls a method, and refuses a model that keeps state in plain attributes, which no checkpoint holds and
/// the ranks do not share. A cache is allowed: a second call leaves it as it is, and no output depends on it.
c10::IValue ScriptedModule::run_checking_attributes(const std::string& method,
                                                    const std::vector<c10::IValue>& arguments) {
  const PlainAttributes loaded(*module_);
  const auto buffers_before =
      c10::fmap(buffers(), [](const at::Tensor& buffer) { return std::pair(buffer, buffer.clone()); });
  c10::IValue result = run(method, arguments);
  const std::vector<std::string> changed = loaded.changed();
  if (changed.empty()) return result;
  result = c10::IValue();

  const auto run_afresh = [&] {
    for (const auto& [buffer, values] : buffers_before) {
      if (!buffer.equal(values)) buffer.detach().copy_(values);
    }
    device::seed_torch(device_, RandomKey());
    return run(method, arguments);
  };
  const auto evaluate = [&] {
    const auto modes = c10::fmap(modules(/*include_self=*/false),
                                 [](const auto& part) { return std::pair(part, part->is_training()); });
    c10::IValue output;
    train(false);
    // A model need not take a training batch in evaluation mode.
    catch_exception([&] { output = run_afresh(); });
    train(true);
    for (const auto& [part, was_training] : modes) part->train(was_training);
    return output;
  };
  std::vector<std::string> state;
  {
    const at::NoGradGuard no_grad;
    loaded.restore();
    const c10::IValue evaluated = evaluate();
    loaded.restore();
    const c10::IValue trained = run_afresh();
    const PlainAttributes after_one_call(*module_);
    const bool trains_alike = have_same_values(trained, run_afresh());
    state = after_one_call.changed();
    if (state.empty() && !(trains_alike && have_same_values(evaluated, evaluate()))) state = changed;
  }
  if (state.empty()) return run_afresh();
  throw InputError(
      "{}: forward keeps state in the attribute {}, which no checkpoint holds and the ranks do not share. "
      "Make it a tensor, and register it with register_buffer.",
      file(), join_abbreviated(state));
}

std::optional<int64_t> ScriptedModule::find_integer(const std::string& name) const {
  for (const auto& [path, value] : module_->named_attributes()) {
    if (value.isInt() && (path == name || path.ends_with("." + name))) return value.toInt();
  }
  return std::nullopt;
}

std::vector<at::Tensor> ScriptedModule::outer_weights() const {
  std::vector<at::Tensor> found = guess_outer_weights(*this);
  for (const torch::jit::Module& part : module_->modules()) {
    const auto type = part.type()->name();
    if (!type || !type->name().starts_with("Embedding")) continue;
    for (const at::Tensor& table : part.parameters(/*recurse=*/false)) found.push_back(table);
  }
  return found;
}

void ScriptedModule::train(bool on) {
  torch::nn::Module::train(on);
  module_->setattr("training", on);
}

/// Moves the tensor attributes that are neither parameters nor buffers, which `Module::to` does not move.
// NOLINTNEXTLINE(misc-no-recursion): once for each submodule.
void ScriptedModule::move_plain_tensors(c10::Device device) {
  for (const auto& [name, value] : module_->named_attributes(/*recurse=*/false)) {
    if (value.isTensor() && value.toTensor().defined()) module_->setattr(name, value.toTensor().to(device));
  }
  for (const auto& child : children_) child->move_plain_tensors(device);
}

/// Copies a reassigned buffer's value back into the registered tensor. `self.total = self.total + x` makes a
/// new tensor, which no checkpoint and no other rank would see.
// NOLINTNEXTLINE(misc-no-recursion): once for each submodule.
void ScriptedModule::restore_buffers() {
  const auto object = module_->_ivalue();
  for (const auto& [slot, buffer] : buffer_slots_) {
    const c10::IValue now = object->getSlot(slot);
    if (!now.isTensor() || now.toTensor().is_same(buffer)) continue;
    buffer.detach().copy_(now.toTensor().detach());
    object->setSlot(slot, buffer);
  }
  for (const auto& child : children_) child->restore_buffers();
}

std::string signature_text(const c10::FunctionSchema& signature) {
  const auto arguments = c10::fmap(signature.arguments(), [](const c10::Argument& argument) {
    return fmt::format("{}: {}", argument.name(), argument.type()->annotation_str());
  });
  return fmt::format("{}({}) -> {}", signature.name(), join(arguments, ", "),
                     signature.returns().at(0).type()->annotation_str());
}

}  // namespace dtrain::models
