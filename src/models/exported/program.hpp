#pragma once

#include <ATen/ATen.h>

#include <map>
#include <set>

#include "dtrain/models/model.hpp"
#include "dtrain/pt2/graph.hpp"

/// Runs the graphs of `dtrain.export`, one node after another, through the dispatcher and under ordinary
/// autograd. So arenas, hooks, autocast and CUDA graphs work as they do for a built-in model.
namespace dtrain::models::exported {

using pt2::kNoSlot;
using pt2::Slot;
using Values = std::vector<c10::IValue>;

/// The state of one forward pass.
struct Frame {
  /// The value in each slot. A tensor is dropped after its last use, and a number stays.
  Values values;
  Dropout* dropout = nullptr;
  c10::Device device = c10::kCPU;
  /// The last attention mask that was examined, with its version, and what it came to.
  at::Tensor last_mask;
  int64_t last_mask_version = 0;
  std::optional<ops::AttentionMask> last_visibility;
};

/// One argument of an instruction.
struct Operand {
  /// What the operator wants, where a value may need converting to that.
  enum class Form : uint8_t {
    any,
    tensor,
    real,
    device,
    integers,
    reals,
    booleans,
    tensors,
    optional_tensors,
    list
  };

  struct Item {
    Slot slot = kNoSlot;
    c10::IValue constant;
  };

  Form form = Form::any;
  /// Exactly one, unless the form is a list's.
  std::vector<Item> items;

  static Operand in(Slot slot) { return {.items = {{.slot = slot}}}; }
  static Operand of(c10::IValue constant) { return {.items = {{.constant = std::move(constant)}}}; }

  [[nodiscard]] c10::IValue value(const Frame& frame) const;
  /// The slot, or the constant, if the operand is a single one of that kind.
  [[nodiscard]] Slot slot() const { return form < Form::integers ? items.front().slot : kNoSlot; }
  [[nodiscard]] std::optional<c10::IValue> constant() const;
  /// The operand's value if it is a constant number or truth value.
  [[nodiscard]] std::optional<double> number() const;
};

struct Instruction {
  /// Replaces the operands' values with the results.
  using Kernel = std::function<void(Frame&, Values&)>;

  /// The operator, such as "aten::mul.Tensor".
  std::string name;
  /// In the order of the operator's schema, with the defaults filled in.
  std::vector<Operand> operands;
  std::vector<Slot> outputs;
  Kernel kernel;
  pt2::Mode mode;
  std::string line;
  std::vector<std::string> modules;

  /// Whether it writes to an operand, whether it may return its first operand's memory, whether it draws
  /// from Torch's generator, and whether it gives a plain number.
  bool writes = false;
  bool aliases = false;
  bool draws = false;
  bool gives_number = false;
  /// The slots whose last use this is.
  std::vector<Slot> last_uses;

  /// All the slots that it reads.
  [[nodiscard]] std::vector<Slot> inputs() const;
  /// The slots that it may write to, among those that it reads.
  [[nodiscard]] std::vector<Slot> written() const;
};

/// Instructions in order. Nodes that change buffers have no users, so in training none is dropped as unused.
struct Program {
  int64_t slots = 0;
  std::vector<Instruction> instructions;
  std::vector<Slot> outputs;

  /// Drops the instructions that the outputs do not depend on, unless they write to an input.
  void drop_unused();
  /// Call this after the last change, and before `run`.
  void plan_memory();
  /// Runs on a frame that has the inputs, and leaves the outputs in it. An operator's failure is thrown as an
  /// InputError with the model's line.
  void run(Frame& frame) const;

  /// The slots that are read or returned, but not computed here.
  [[nodiscard]] std::set<Slot> inputs() const;
  /// For each slot, the one whose memory it may be a view of, or else itself.
  [[nodiscard]] std::vector<Slot> memory_owners() const;
  /// For each slot, whether its value depends on those in `sources`. `blocks` names the instructions that do
  /// not pass that on.
  [[nodiscard]] std::vector<bool> dependants(const std::set<Slot>& sources,
                                             const std::function<bool(const Instruction&)>& blocks) const;
};

/// Sets autocast on this thread for a while, with float32 for off.
class AutocastScope {
 public:
  AutocastScope(c10::Device device, at::ScalarType type);
  AutocastScope(const AutocastScope&) = delete;
  AutocastScope& operator=(const AutocastScope&) = delete;
  ~AutocastScope();

 private:
  c10::DeviceType device_;
  bool was_on_;
  bool was_caching_;
  at::ScalarType was_type_;
};

at::ScalarType scalar_type_of(pt2::Type type);

/// Returns an undefined tensor for None.
inline at::Tensor tensor_or_none(const c10::IValue& value) {
  return value.isNone() ? at::Tensor() : value.toTensor();
}

}  // namespace dtrain::models::exported
