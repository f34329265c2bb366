// LoRA (Hu et al. 2021). A weight W stays frozen, and its layer computes as if it were W + B A.
#include "dtrain/core/error.hpp"
#include "dtrain/core/patterns.hpp"
#include "dtrain/models/layers.hpp"
#include "dtrain/models/user_model.hpp"
#include "passes.hpp"

namespace dtrain::models {
namespace {

constexpr const char* kFactorA = "_lora_A";
constexpr const char* kFactorB = "_lora_B";

}  // namespace

bool is_adapter(std::string_view name) { return name.ends_with(kFactorA) || name.ends_with(kFactorB); }

NamedTensors with_adapters_merged(const NamedTensors& tensors) {
  const at::NoGradGuard no_grad;
  const std::map<std::string, at::Tensor> by_name(tensors.begin(), tensors.end());
  NamedTensors merged;
  for (const auto& [name, tensor] : tensors) {
    if (is_adapter(name) && by_name.contains(name.substr(0, name.size() - std::strlen(kFactorA)))) continue;
    const auto a = by_name.find(name + kFactorA);
    const auto b = by_name.find(name + kFactorB);
    const bool is_adapted = a != by_name.end() && b != by_name.end();
    merged.emplace_back(name,
                        is_adapted ? (tensor + b->second.mm(a->second)).to(tensor.scalar_type()) : tensor);
  }
  return merged;
}

namespace exported {
namespace {

using Programs = std::span<const std::pair<Program*, StateInputs*>>;

struct Adaptable {
  StateInput weight;
  /// Whether the weight is [inputs, outputs].
  bool is_transposed = false;
  at::Tensor a, b;
};

/// Finds the weights that only linear layers read. Merging an adapter into any other, such as an output
/// layer's that is tied to the embedding, would change more than the layer that was trained.
std::map<std::string, Adaptable> adaptable_weights(Programs programs, const NamedTensors& parameters) {
  std::map<const void*, int64_t> names;
  for (const auto& [name, tensor] : parameters) ++names[tensor.unsafeGetTensorImpl()];
  std::map<std::string, Adaptable> found;
  std::set<std::string> read_otherwise;
  for (const auto& [program, state] : programs) {
    for (const Instruction& instruction : program->instructions) {
      for (const Slot slot : instruction.inputs()) {
        const auto input = state->find(slot);
        if (input == state->end() || !input->second.is_parameter || instruction.gives_number) continue;
        const StateInput& weight = input->second;
        const bool is_linear =
            instruction.name == kLinear && instruction.operands[1].slot() == slot && weight.tensor.dim() == 2;
        const bool is_transposed = is_linear && instruction.operands[3].number() == 1;
        const Adaptable& known =
            found.try_emplace(weight.name, Adaptable{.weight = weight, .is_transposed = is_transposed})
                .first->second;
        if (!is_linear || known.is_transposed != is_transposed ||
            names[weight.tensor.unsafeGetTensorImpl()] > 1) {
          read_otherwise.insert(weight.name);
        }
      }
    }
  }
  std::erase_if(found, [&](const auto& entry) { return read_otherwise.contains(entry.first); });
  return found;
}

/// Keeps the weights that a pattern selects. As in PEFT, a layer's last name, such as q_proj, selects it too.
void keep_selected(std::map<std::string, Adaptable>& weights, std::span<const std::string> patterns) {
  std::set<std::string> selected;
  std::set<std::string> layers;
  for (const std::string& pattern : patterns) {
    bool selects = false;
    for (const auto& [name, weight] : weights) {
      const std::vector<std::string_view> parts = split(name, ".");
      layers.emplace(parts[parts.size() > 1 ? parts.size() - 2 : 0]);
      if (!matches_pattern(pattern, name) && !matches_pattern("*." + pattern, name)) continue;
      selected.insert(name);
      selects = true;
    }
    if (selects) continue;
    throw InputError(
        "model.lora: {} matches no linear layer that can take an adapter, which one with a tied weight "
        "cannot. The "
        "model's are named: {}. Correct the pattern.",
        excerpt(pattern), join_abbreviated(std::vector(layers.begin(), layers.end())));
  }
  std::erase_if(weights, [&](const auto& entry) { return !selected.contains(entry.first); });
}

/// The factor that the input meets first is random and the other is 0, so that the model starts unchanged.
void make_factors(Adaptable& layer, int64_t rank, at::Generator& random) {
  const at::IntArrayRef shape = layer.weight.tensor.sizes();
  const std::array a_shape = {rank, shape[1]};
  const std::array b_shape = {shape[0], rank};
  const std::string name = layer.weight.name.substr(layer.weight.name.rfind('.') + 1);
  layer.a = layer.weight.owner->register_parameter(
      name + kFactorA,
      layer.is_transposed ? at::zeros(a_shape) : layers::initial_weights(a_shape, shape[1], random));
  layer.b = layer.weight.owner->register_parameter(
      name + kFactorB,
      layer.is_transposed ? layers::initial_weights(b_shape, shape[0], random) : at::zeros(b_shape));
}

at::Tensor add_low_rank(Frame& /*frame*/, const Values& in) {
  const at::Tensor& x = in[1].toTensor();
  const at::Tensor& a = in[2].toTensor();
  const at::Tensor& b = in[3].toTensor();
  return in[0].toTensor() + (in[4].toBool() ? x.matmul(b).matmul(a) : at::linear(at::linear(x, a), b));
}

void rewrite_layers(Program& program, StateInputs& state, const std::map<std::string, Adaptable>& layers) {
  for (Instruction& instruction : std::exchange(program.instructions, {})) {
    const auto weight =
        instruction.name == kLinear ? state.find(instruction.operands[1].slot()) : state.end();
    const auto layer = weight == state.end() ? layers.end() : layers.find(weight->second.name);
    if (layer == layers.end()) {
      program.instructions.push_back(std::move(instruction));
      continue;
    }
    const auto input_of = [&](const char* suffix, const at::Tensor& factor) {
      state[program.slots] = {.name = layer->first + suffix,
                              .tensor = factor,
                              .owner = weight->second.owner,
                              .is_parameter = true};
      return Operand::in(program.slots++);
    };
    const Slot frozen_output = program.slots++;
    Instruction adapter =
        like(instruction, "dtrain::lora",
             {Operand::in(frozen_output), instruction.operands[0], input_of(kFactorA, layer->second.a),
              input_of(kFactorB, layer->second.b), instruction.operands[3]},
             add_low_rank);
    instruction.outputs = {frozen_output};
    program.instructions.push_back(std::move(instruction));
    program.instructions.push_back(std::move(adapter));
  }
}

}  // namespace

void add_adapters(Programs programs, const NamedTensors& parameters, const ModelConfig& config,
                  int64_t seed) {
  std::map<std::string, Adaptable> layers = adaptable_weights(programs, parameters);
  keep_selected(layers, config.lora);
  check_patterns("model.lora_train", config.lora_train, names_of(parameters));
  for (const auto& [name, tensor] : parameters) tensor.set_requires_grad(false);
  for (const auto& [name, tensor] : parameters) {
    if (!matches_any_pattern(config.lora_train, name) || tensor.scalar_type() != at::kFloat) continue;
    tensor.set_requires_grad(true);
    layers.erase(name);
  }
  at::Generator random = weight_generator(seed);
  for (auto& [name, layer] : layers) make_factors(layer, config.lora_rank, random);
  for (const auto& [program, state] : programs) rewrite_layers(*program, *state, layers);
}

}  // namespace exported
}  // namespace dtrain::models
