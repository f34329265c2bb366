#include "exported_model.hpp"

#include "dtrain/core/error.hpp"
#include "pattern.hpp"

namespace dtrain::models::exported {
namespace {

using InputKind = pt2::Graph::Input::Kind;

std::vector<at::ScalarType> argument_types(const pt2::Graph& graph) {
  std::vector<at::ScalarType> types;
  for (const pt2::Graph::Input& input : graph.inputs) {
    if (input.kind == InputKind::argument) types.push_back(scalar_type_of(input.type));
  }
  return types;
}

/// A parameter whose values the archive lacks is NaN until something fills it.
at::Tensor read_tensor(const pt2::Archive& archive, const pt2::StoredTensor& stored) {
  at::Tensor tensor = at::empty(stored.shape, scalar_type_of(stored.type));
  if (stored.is_parameter && !archive.has(stored.record)) {
    return tensor.fill_(tensor.is_floating_point() ? NAN : 0);
  }
  archive.read_into(stored.record, bytes_of(tensor));
  return tensor;
}

/// These operators copy values to the host, or have results whose sizes depend on values.
bool reads_on_host(const Instruction& instruction) {
  static const std::set<std::string_view> names = {"aten::item",       "aten::_local_scalar_dense",
                                                   "aten::equal",      "aten::allclose",
                                                   "aten::is_nonzero", "aten::ctc_loss.Tensor",
                                                   "aten::nonzero",    "aten::masked_select",
                                                   "aten::bincount",   pt2::kTakesBranch};
  return names.contains(instruction.name);
}

}  // namespace

template <class Work>
auto ExportedModel::naming_the_file(Work work) const {
  try {
    return work();
  } catch (const InputError& error) {
    throw InputError("{} {}", file(), error.what());
  }
}

ExportedModel::ExportedModel(const pt2::Archive& archive, const ModelConfig& config, int64_t seed)
    : ExportedModel(archive, pt2::Package::read(archive), config, seed) {}

ExportedModel::ExportedModel(const pt2::Archive& archive, const pt2::Package& package,
                             const ModelConfig& config, int64_t seed)
    : UserModel(archive.name()),
      stored_(package.state),
      non_persistent_(package.non_persistent),
      recompute_(config.recompute),
      reads_values_(package.training.graph.reads_values),
      output_width_(package.evaluation.graph.output_width),
      arguments_(package.arguments, argument_types(package.training.graph)) {
  const auto token = [&](const char* name) {
    return package.tokens.contains(name) ? std::optional(package.tokens.at(name)) : std::nullopt;
  };
  set_tokens({.pad = token("pad").value_or(0), .start = token("start"), .end = token("end")});
  const std::map<std::string, StateInput> state = register_state(archive);
  training_ = load_variant(archive, package.training, state);
  evaluation_ = load_variant(archive, package.evaluation, state);
  reads_values_ |= std::ranges::any_of(training_.program.instructions, reads_on_host);
  outer_weights_ = find_outer_weights(training_.program, training_.state);
  has_batch_statistics_ = has_batch_statistics(training_.program);
  if (config.sync_norm && has_branching_statistics(training_.program)) {
    throw InputError(
        "model.sync_norm needs all ranks to run the same layers, but {} has a BatchNorm within torch.cond. "
        "Leave it out, or use torch.where.",
        file());
  }
  // Both graphs read the same weights, and a convolution's result takes its weight's layout.
  keeps_layout_ = depends_on_layout(training_.program) || depends_on_layout(evaluation_.program);
  for (Variant* variant : {&training_, &evaluation_}) {
    if (!keeps_layout_) use_own_convolutions(variant->program, variant->state);
    use_own_norms(variant->program, variant->state, variant == &training_ ? &reducer_ : nullptr,
                  keeps_layout_, recompute_);
  }
  if (config.lora.empty()) return;
  const std::array programs = {std::pair(&training_.program, &training_.state),
                               std::pair(&evaluation_.program, &evaluation_.state)};
  add_adapters(programs, named_parameters().pairs(), config, seed);
}

std::map<std::string, StateInput> ExportedModel::register_state(const pt2::Archive& archive) {
  std::map<std::string, torch::nn::Module*> modules;
  std::map<std::string, at::Tensor> by_record;
  std::map<std::string, StateInput> state;
  for (const pt2::StoredTensor& stored : stored_) {
    at::Tensor& tensor = by_record[stored.record];
    if (!tensor.defined()) tensor = read_tensor(archive, stored);
    if (tensor.sizes() != stored.shape ||
        (stored.requires_grad && stored.is_parameter && tensor.scalar_type() != at::kFloat)) {
      archive.refuse(fmt::format("{} has the wrong shape or type", excerpt(stored.name)));
    }
    try {
      torch::nn::Module* owner = this;
      size_t begin = 0;
      for (size_t end = 0; (end = stored.name.find('.', begin)) != std::string::npos; begin = end + 1) {
        torch::nn::Module*& child = modules[stored.name.substr(0, end)];
        if (child == nullptr) {
          child = owner
                      ->register_module(stored.name.substr(begin, end - begin),
                                        std::make_shared<torch::nn::Module>())
                      .get();
        }
        owner = child;
      }
      const std::string name = stored.name.substr(begin);
      stored.is_parameter ? owner->register_parameter(name, tensor, stored.requires_grad)
                          : owner->register_buffer(name, tensor);
      state[stored.name] = {
          .name = stored.name, .tensor = tensor, .owner = owner, .is_parameter = stored.is_parameter};
    } catch (const c10::Error&) {
      archive.refuse(fmt::format("{} is no name of a tensor", excerpt(stored.name)));
    }
  }
  return state;
}

ExportedModel::Variant ExportedModel::load_variant(const pt2::Archive& archive, const pt2::Variant& stored,
                                                   const std::map<std::string, StateInput>& state) {
  Variant variant{.outputs = stored.outputs, .conditions = stored.conditions};
  try {
    variant.program = compile(stored.graph);
  } catch (const InputError& error) {
    throw InputError("{} {}", archive.name(), error.what());
  }
  for (const pt2::Graph::Input& input : stored.graph.inputs) {
    if (input.kind == InputKind::argument) variant.arguments.push_back(input.slot);
    if (input.kind == InputKind::state) variant.state[input.slot] = state.at(input.name);
    if (input.kind != InputKind::constant) continue;
    variant.constants[input.slot] =
        read_tensor(archive, *std::ranges::find(stored.constants, input.name, &pt2::StoredTensor::name));
  }
  const std::vector<Slot> owners = variant.program.memory_owners();
  for (const Instruction& instruction : variant.program.instructions) {
    const auto is_argument = [&](Slot slot) {
      return slot != kNoSlot && std::ranges::count(variant.arguments, owners[slot]) > 0;
    };
    variant.changes_arguments |= instruction.writes && std::ranges::any_of(instruction.outputs, is_argument);
  }
  use_own_operations(variant.program);
  return variant;
}

bool ExportedModel::Variant::returns_loss() const {
  return std::ranges::count(outputs, "loss", &pt2::Output::name) > 0 &&
         std::ranges::count(outputs, "count", &pt2::Output::name) > 0;
}

void ExportedModel::take_head_off(Variant& variant) {
  Program& program = variant.program;
  if (program.instructions.empty()) return;
  const Uses uses(program);
  Match match(program, uses, program.instructions.size() - 1);
  const std::span<const Operand> layer = match.take(Operand::in(program.outputs.front()), kLinear);
  const auto has_axes = [&](const Operand& operand, int64_t axes) {
    return variant.state.contains(operand.slot()) && variant.state.at(operand.slot()).tensor.dim() == axes;
  };
  const bool has_bias = layer[2].slot() != kNoSlot;
  if (!match.fits() || program.instructions.back().mode != pt2::Mode() || layer[0].slot() == kNoSlot ||
      !has_axes(layer[1], 2) || (has_bias && !has_axes(layer[2], 1)) || layer[3].number() != 0) {
    return;
  }
  program.outputs.front() = layer[0].slot();
  program.outputs.push_back(layer[1].slot());
  // A new slot is never written, and so holds None.
  program.outputs.push_back(has_bias ? layer[2].slot() : program.slots++);
  program.instructions.erase(program.instructions.begin() + static_cast<int64_t>(match.taken().front()));
  variant.has_head = true;
}

void ExportedModel::finish(bool takes_head_off) {
  for (Variant* variant : {&training_, &evaluation_}) {
    std::set<Slot> masks;
    for (size_t i = 0; i < variant->arguments.size(); ++i) {
      if (arguments_.sources()[i].part == Arguments::Source::Part::mask) masks.insert(variant->arguments[i]);
    }
    use_own_attention(variant->program, masks);
    if (takes_head_off) take_head_off(*variant);
  }
  if (!recompute_.empty()) recompute_blocks(training_.program, training_.state, recompute_);
  training_.program.plan_memory();
  evaluation_.program.plan_memory();
}

void ExportedModel::take_in_order(std::span<const InputForm> inputs) {
  naming_the_file([&] { arguments_.take_in_order(inputs); });
  if (training_.returns_loss()) throw InputError("{} returns a loss of its own. Give --task script.", file());
  finish(/*takes_head_off=*/true);
}

void ExportedModel::take_images(size_t evaluated) {
  naming_the_file([&] { arguments_.take_in_order(std::array{InputForm{.name = "input"}}); });
  std::vector<Slot>& outputs = evaluation_.program.outputs;
  outputs.erase(outputs.begin(), outputs.end() - static_cast<int64_t>(evaluated));
  evaluation_.program.drop_unused();
  finish(/*takes_head_off=*/false);
}

std::vector<at::Tensor> ExportedModel::forward_all(const at::Tensor& images, Dropout& dropout) {
  const Program& program = current().program;
  return naming_the_file([&] {
    Frame frame = frame_for(arguments_.make(std::array{ModelInput{.values = images}}), dropout);
    program.run(frame);
    return c10::fmap(program.outputs, [&](Slot slot) { return frame.values[slot].toTensor(); });
  });
}

void ExportedModel::take_by_name(std::span<const InputForm> inputs) {
  if (!training_.returns_loss()) {
    throw InputError(
        "{} returns {}, but task script needs a dict with 'loss', summed over the batch, and 'count', how "
        "many things "
        "that is a sum over. For a model that returns logits or values, give another task.",
        file(),
        join_abbreviated(c10::fmap(training_.outputs, [](const pt2::Output& one) { return one.name; })));
  }
  naming_the_file([&] { arguments_.take_by_name(inputs); });
  finish(/*takes_head_off=*/false);
}

Frame ExportedModel::frame_for(const std::vector<at::Tensor>& arguments, Dropout& dropout) {
  Variant& variant = current();
  arguments_.check(arguments, variant.conditions);
  Frame frame{
      .values = Values(variant.program.slots), .dropout = &dropout, .device = arguments.front().device()};
  for (size_t i = 0; i < arguments.size(); ++i) {
    const at::Tensor given = keeps_layout_ ? arguments[i].contiguous() : arguments[i];
    frame.values[variant.arguments[i]] = variant.changes_arguments ? given.clone() : given;
  }
  // A buffer that is written to must not become a part of this pass's autograd graph for good.
  for (const auto& [slot, input] : variant.state) {
    frame.values[slot] = input.is_parameter ? input.tensor : input.tensor.detach();
  }
  for (auto& [slot, constant] : variant.constants) frame.values[slot] = constant = constant.to(frame.device);
  return frame;
}

std::set<Slot> ExportedModel::slots_of(size_t input, const Variant& variant) const {
  std::set<Slot> slots;
  for (size_t i = 0; i < variant.arguments.size(); ++i) {
    if (arguments_.sources()[i].input == input) slots.insert(variant.arguments[i]);
  }
  return slots;
}

ModelOutput ExportedModel::forward(std::span<const ModelInput> inputs, Dropout& dropout, Reusable* reusable) {
  const Variant& variant = current();
  return naming_the_file([&] {
    Frame frame = frame_for(arguments_.make(inputs), dropout);
    if (reusable == nullptr || is_training()) {
      variant.program.run(frame);
    } else {
      const std::set<Slot> varying = slots_of(inputs.size() - 1, variant);
      if (!split_) split_ = split_by_dependence(variant.program, varying);
      if (reusable->values.empty()) {
        split_->fixed.run(frame);
        reusable->values = frame.values;
      }
      for (const Slot slot : split_->fixed.outputs) {
        if (!varying.contains(slot)) frame.values[slot] = reusable->values[slot];
      }
      split_->varying.run(frame);
    }
    const auto output = [&](size_t index) {
      return tensor_or_none(frame.values[variant.program.outputs[index]]);
    };
    const size_t named = variant.outputs.size();
    return ModelOutput{.features = output(0),
                       .weight = variant.has_head ? output(named) : at::Tensor(),
                       .bias = variant.has_head ? output(named + 1) : at::Tensor(),
                       .lengths = named > 1 ? output(1) : at::Tensor()};
  });
}

NamedTensors ExportedModel::forward_by_name(std::span<const ModelInput> inputs, Dropout& dropout) {
  const Variant& variant = current();
  return naming_the_file([&] {
    std::vector<at::Tensor> arguments = arguments_.make(inputs);
    // The outputs that depend on a missing field's values are left out.
    std::set<Slot> missing;
    for (size_t i = 0; i < arguments.size(); ++i) {
      if (!arguments[i].defined()) missing.insert(variant.arguments[i]);
    }
    std::vector<bool> is_void(variant.program.slots);
    if (!missing.empty()) {
      arguments_.fill_missing(arguments, variant.conditions);
      is_void = variant.program.dependants(
          missing, [](const Instruction& one) { return one.name == "aten::sym_size.int"; });
    }
    Frame frame = frame_for(arguments, dropout);
    variant.program.run(frame);
    NamedTensors outputs;
    for (size_t i = 0; i < variant.outputs.size(); ++i) {
      const Slot slot = variant.program.outputs[i];
      if (!is_void[slot]) outputs.emplace_back(variant.outputs[i].name, frame.values[slot].toTensor());
    }
    return outputs;
  });
}

NamedTensors ExportedModel::predict_by_name(std::span<const ModelInput> inputs) {
  Dropout none;
  return forward_by_name(inputs, none);
}

std::optional<std::string> ExportedModel::capture_obstacle() const {
  if (reads_values_) return "the model reads a tensor's values on the host";
  const auto replays_draws = [](const Instruction& one) { return one.name == kRecompute && one.draws; };
  if (std::ranges::none_of(training_.program.instructions, replays_draws)) return std::nullopt;
  return "a block in model.recompute draws from LibTorch's generator, which a graph cannot wind back";
}

std::optional<int64_t> ExportedModel::known_ids(size_t input) const {
  const std::vector<Slot> owners = evaluation_.program.memory_owners();
  const std::set<Slot> slots = slots_of(input, evaluation_);
  for (const Instruction& instruction : evaluation_.program.instructions) {
    if (instruction.name != "aten::embedding" || instruction.operands[1].slot() == kNoSlot) continue;
    const auto table = evaluation_.state.find(instruction.operands[0].slot());
    const bool is_table = table != evaluation_.state.end() && table->second.tensor.dim() == 2;
    if (is_table && slots.contains(owners[instruction.operands[1].slot()])) {
      return table->second.tensor.size(0);
    }
  }
  return std::nullopt;
}

LengthLimit ExportedModel::length_limit(size_t input) const {
  LengthLimit found;
  for (const pt2::Condition& condition : evaluation_.conditions) {
    const std::vector<pt2::Condition::Axis> axes = condition.axes();
    if (condition.formula.size() != 3 || axes.size() != 1 || axes[0].axis != 1 ||
        arguments_.sources()[axes[0].argument].input != input) {
      continue;
    }
    const auto* limit = std::get_if<int64_t>(&condition.formula[1]);
    const auto* relation = std::get_if<std::string>(&condition.formula[2]);
    if (limit == nullptr || relation == nullptr || *limit < 1) continue;
    if (*relation == "eq") return {.longest = *limit, .is_fixed = true};
    if (*relation == "le") found.longest = std::min(*limit, found.longest);
  }
  return found;
}

std::optional<int64_t> ExportedModel::fixed_size(size_t axis) const {
  for (const Variant* variant : {&training_, &evaluation_}) {
    for (const pt2::Condition& condition : variant->conditions) {
      const std::vector<pt2::Condition::Axis> axes = condition.axes();
      const auto* relation = std::get_if<std::string>(&condition.formula.back());
      if (condition.formula.size() == 3 && axes.size() == 1 && axes[0].argument == 0 &&
          axes[0].axis == axis && relation != nullptr && *relation == "eq") {
        return examples().front().shape.at(axis);
      }
    }
  }
  return std::nullopt;
}

void ExportedModel::read_parameters(const fs::path& file) {
  const std::unique_ptr<pt2::Archive> archive = pt2::Archive::open(file);
  if (!archive) return;
  const auto by_name = named_parameters();
  std::set<std::string> done;
  for (const pt2::StoredTensor& stored : stored_) {
    if (stored.is_parameter && done.insert(stored.record).second) {
      const at::Tensor parameter = by_name[stored.name].detach();
      const at::Tensor in_order = parameter.contiguous();
      archive->read_into(stored.record, bytes_of(in_order));
      parameter.copy_(in_order);
    }
  }
}

void ExportedModel::check_has_parameters() const {
  std::vector<std::string> empty;
  for (const auto& parameter : named_parameters()) {
    if (parameter.value().isnan().any().item<bool>()) empty.push_back(parameter.key());
  }
  if (empty.empty()) return;
  throw InputError(
      "{} has no initial values, or NaN, for {}. A checkpoint keeps an exported model's graph, but not the "
      "weights that "
      "it began with: give the .pt2 in model.file, or give the checkpoint in model.init too.",
      file(), join_abbreviated(empty));
}

}  // namespace dtrain::models::exported
