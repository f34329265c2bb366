#include "program.hpp"

#include <ATen/ScalarOps.h>
#include <ATen/autocast_mode.h>

#include <ranges>

#include "dtrain/core/error.hpp"
#include "dtrain/core/units.hpp"

namespace dtrain::models::exported {
namespace {

using Form = Operand::Form;

template <class Element, class Convert>
c10::List<Element> list_from(const Values& values, Convert convert) {
  // NOLINTNEXTLINE(misc-const-correctness): a List changes through its const methods.
  c10::List<Element> list;
  list.reserve(values.size());
  for (const c10::IValue& value : values) list.push_back(convert(value));
  return list;
}

c10::IValue as_list(Form form, const Values& values) {
  using Value = const c10::IValue&;
  switch (form) {
    case Form::integers:
      return list_from<int64_t>(values, [](Value value) { return value.toScalar().toLong(); });
    case Form::reals:
      return list_from<double>(values, [](Value value) { return value.toScalar().toDouble(); });
    case Form::booleans:
      return list_from<bool>(values, [](Value value) { return value.toScalar().toBool(); });
    case Form::tensors:
      return list_from<at::Tensor>(values, [](Value value) { return value.toTensor(); });
    case Form::optional_tensors:
      return list_from<std::optional<at::Tensor>>(values,
                                                  [](Value value) { return value.toOptional<at::Tensor>(); });
    default:
      // NOLINTNEXTLINE(misc-const-correctness): as above.
      c10::impl::GenericList list(c10::AnyType::get());
      for (Value value : values) list.push_back(value);
      return list;
  }
}

void store_results(const Instruction& instruction, Values& results, Frame& frame) {
  if (std::ranges::any_of(results, &c10::IValue::isList)) {
    Values flat;
    for (const c10::IValue& result : results) {
      std::ranges::copy(result.isList() ? result.toListRef() : c10::ArrayRef(result),
                        std::back_inserter(flat));
    }
    results = std::move(flat);
  }
  const std::vector<Slot>& outputs = instruction.outputs;
  if (std::ranges::count(outputs, kNoSlot) == std::ssize(outputs)) return;
  // A split along an axis whose size varies may give more parts than the model's code was traced with.
  TORCH_CHECK(results.size() == outputs.size(), "it gives ", results.size(), " results, but gave ",
              outputs.size(), " for the example");
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (outputs[i] != kNoSlot) frame.values[outputs[i]] = std::move(results[i]);
  }
}

void execute(const Instruction& instruction, Frame& frame, Values& stack) {
  const pt2::Mode& mode = instruction.mode;
  if (mode.condition != kNoSlot) {
    const c10::IValue& condition = frame.values[mode.condition];
    if (!condition.isBool() || !condition.toBool()) return;
  }
  std::optional<at::NoGradGuard> no_grad;
  std::optional<AutocastScope> autocast;
  if (mode.no_grad) no_grad.emplace();
  if (mode.autocast) autocast.emplace(frame.device, scalar_type_of(*mode.autocast));
  for (const Operand& operand : instruction.operands) stack.push_back(operand.value(frame));
  instruction.kernel(frame, stack);
  store_results(instruction, stack, frame);
  stack.clear();
}

InputError failure_of(const Instruction& instruction, const Frame& frame, const std::exception& error) {
  std::vector<std::string> shapes;
  for (const Slot slot : instruction.inputs()) {
    const c10::IValue& value = frame.values[slot];
    if (value.isTensor() && value.toTensor().defined()) {
      shapes.push_back(shape_text(value.toTensor().sizes()));
    }
  }
  const std::string message = lacks_deterministic_kernel(error) ? message_of(error) : bare_message_of(error);
  const char* remedy = instruction.name == "aten::embedding"
                           ? "Check that the model has a row for each token id, and for each position"
                           : "Check that the data has the shapes and values that the model takes";
  return InputError("failed in {} on {}: {}\n{}.{}{}", instruction.name,
                    shapes.empty() ? "sizes" : join_abbreviated(shapes), printable(trim(message)), remedy,
                    instruction.line.empty() ? "" : "\n  ", instruction.line);
}

}  // namespace

c10::IValue Operand::value(const Frame& frame) const {
  const auto of_item = [&](const Item& item) -> const c10::IValue& {
    return item.slot == kNoSlot ? item.constant : frame.values[item.slot];
  };
  if (form >= Form::integers) {
    return as_list(form, c10::fmap(items, [&](const Item& item) -> c10::IValue { return of_item(item); }));
  }
  if (form == Form::device) return frame.device;
  const c10::IValue& given = of_item(items.front());
  if (!given.isScalar()) return given;
  // A wrapped number does not take part in type promotion as a tensor would.
  if (form == Form::tensor) return at::native::wrapped_scalar_tensor(given.toScalar());
  return form == Form::real ? given.toScalar().toDouble() : given;
}

std::optional<c10::IValue> Operand::constant() const {
  if (form >= Form::integers || form == Form::device || slot() != kNoSlot) return std::nullopt;
  return items.front().constant;
}

std::optional<double> Operand::number() const {
  const std::optional<c10::IValue> fixed = constant();
  if (!fixed || !(fixed->isInt() || fixed->isDouble() || fixed->isBool())) return std::nullopt;
  return fixed->toScalar().toDouble();
}

std::vector<Slot> Instruction::inputs() const {
  std::vector<Slot> slots = {mode.condition};
  for (const Operand& operand : operands) {
    for (const Operand::Item& item : operand.items) slots.push_back(item.slot);
  }
  std::erase(slots, kNoSlot);
  return slots;
}

std::vector<Slot> Instruction::written() const {
  if (!writes) return {};
  // An operator that does not return its first operand, such as one with `out=`, may write to any.
  const Slot first = aliases ? operands.front().slot() : kNoSlot;
  return first == kNoSlot ? inputs() : std::vector{first};
}

void Program::drop_unused() {
  const std::vector<Slot> owners = memory_owners();
  std::set<Slot> needed = inputs();
  needed.insert(outputs.begin(), outputs.end());
  std::set<Slot> needed_memory;
  for (const Slot slot : needed) needed_memory.insert(owners[slot]);
  for (Instruction& instruction : std::views::reverse(instructions)) {
    const std::vector<Slot> read = instruction.inputs();
    const auto is_needed = [&](Slot slot) { return needed.contains(slot); };
    const auto is_in_needed_memory = [&](Slot slot) { return needed_memory.contains(owners[slot]); };
    if (std::ranges::none_of(instruction.outputs, is_needed) &&
        !(instruction.writes && std::ranges::any_of(read, is_in_needed_memory))) {
      instruction.kernel = nullptr;
      continue;
    }
    for (const Slot slot : read) {
      needed.insert(slot);
      needed_memory.insert(owners[slot]);
    }
  }
  std::erase_if(instructions, [](const Instruction& instruction) { return !instruction.kernel; });
}

void Program::plan_memory() {
  std::set<Slot> used_later(outputs.begin(), outputs.end());
  used_later.insert(kNoSlot);
  for (Instruction& instruction : std::views::reverse(instructions)) {
    instruction.last_uses.clear();
    for (const std::vector<Slot>& group : {instruction.outputs, instruction.inputs()}) {
      for (const Slot slot : group) {
        if (used_later.insert(slot).second) instruction.last_uses.push_back(slot);
      }
    }
  }
}

void Program::run(Frame& frame) const {
  Values stack;
  for (const Instruction& instruction : instructions) {
    try {
      execute(instruction, frame, stack);
    } catch (const Error&) {
      throw;
    } catch (const std::exception& error) {
      if (blame_of(error) == Blame::cluster || is_out_of_memory(error)) throw;
      throw failure_of(instruction, frame, error);
    }
    for (const Slot slot : instruction.last_uses) {
      if (frame.values[slot].isTensor()) frame.values[slot] = c10::IValue();
    }
  }
}

std::set<Slot> Program::inputs() const {
  std::set<Slot> read(outputs.begin(), outputs.end());
  for (const Instruction& instruction : instructions) {
    std::ranges::copy(instruction.inputs(), std::inserter(read, read.end()));
  }
  for (const Instruction& instruction : instructions) {
    for (const Slot slot : instruction.outputs) read.erase(slot);
  }
  return read;
}

std::vector<Slot> Program::memory_owners() const {
  std::vector<Slot> owners(slots);
  std::iota(owners.begin(), owners.end(), 0);
  for (const Instruction& instruction : instructions) {
    if (!instruction.aliases || instruction.operands.front().slot() == kNoSlot) continue;
    for (const Slot slot : instruction.outputs) {
      if (slot != kNoSlot) owners[slot] = owners[instruction.operands.front().slot()];
    }
  }
  return owners;
}

std::vector<bool> Program::dependants(const std::set<Slot>& sources,
                                      const std::function<bool(const Instruction&)>& blocks) const {
  const std::vector<Slot> owners = memory_owners();
  std::vector<bool> depends(slots);
  for (const Slot slot : sources) depends[slot] = true;
  for (const Instruction& instruction : instructions) {
    const auto is_dependant = [&](Slot slot) { return depends[slot] || depends[owners[slot]]; };
    if (blocks(instruction) || std::ranges::none_of(instruction.inputs(), is_dependant)) continue;
    for (const Slot slot : instruction.outputs) {
      if (slot == kNoSlot) continue;
      depends[slot] = true;
      if (instruction.writes) depends[owners[slot]] = true;
    }
  }
  for (Slot slot = 0; slot < slots; ++slot) depends[slot] = depends[slot] || depends[owners[slot]];
  return depends;
}

AutocastScope::AutocastScope(c10::Device device, at::ScalarType type)
    : device_(device.type()),
      was_on_(at::autocast::is_autocast_enabled(device_)),
      was_caching_(at::autocast::is_autocast_cache_enabled()),
      was_type_(at::autocast::get_autocast_dtype(device_)) {
  at::autocast::set_autocast_enabled(device_, type != at::kFloat);
  if (type != at::kFloat) at::autocast::set_autocast_dtype(device_, type);
  // Nothing would clear the cached copies of the weights in a run that has no autocast of its own.
  at::autocast::set_autocast_cache_enabled(false);
}

AutocastScope::~AutocastScope() {
  at::autocast::set_autocast_enabled(device_, was_on_);
  at::autocast::set_autocast_dtype(device_, was_type_);
  at::autocast::set_autocast_cache_enabled(was_caching_);
}

at::ScalarType scalar_type_of(pt2::Type type) {
  constexpr std::array kTypes = {at::kByte,        at::kChar,         at::kShort,         at::kInt,
                                 at::kLong,        at::kHalf,         at::kFloat,         at::kDouble,
                                 at::kComplexHalf, at::kComplexFloat, at::kComplexDouble, at::kBool,
                                 at::kBFloat16};
  return kTypes.at(static_cast<size_t>(type) - 1);
}

}  // namespace dtrain::models::exported
