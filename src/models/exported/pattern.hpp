#pragma once

#include "program.hpp"

namespace dtrain::models::exported {

/// Which instruction computes each slot of a program, and how often the slot is read.
struct Uses {
  explicit Uses(const Program& program) : producers(program.slots, kNone), counts(program.slots) {
    for (const Slot slot : program.outputs) ++counts[slot];
    for (size_t i = 0; i < program.instructions.size(); ++i) {
      for (const Slot slot : program.instructions[i].inputs()) ++counts[slot];
      for (const Slot slot : program.instructions[i].outputs) {
        if (slot != kNoSlot) producers[slot] = i;
      }
    }
  }

  static constexpr size_t kNone = SIZE_MAX;
  std::vector<size_t> producers;
  std::vector<int64_t> counts;
};

/// One attempt to match the instructions that lead to the instruction `last`. It goes backwards from there,
/// and fails for good at the first step that does not fit.
class Match {
 public:
  Match(const Program& program, const Uses& uses, size_t last)
      : program_(program), uses_(uses), last_(last) {}

  /// Whether `operand` is the result of a `name` that nothing else reads, and that may move to the end.
  [[nodiscard]] bool comes_from(const Operand& operand, std::string_view name) const {
    if (operand.slot() == kNoSlot || uses_.counts[operand.slot()] != 1) return false;
    const size_t index = uses_.producers[operand.slot()];
    if (index == Uses::kNone) return false;
    const std::span<const Instruction> span =
        std::span(program_.instructions).subspan(index, last_ - index + 1);
    return span.front().name == name && span.front().mode == span.back().mode &&
           std::ranges::none_of(span, &Instruction::writes);
  }

  /// Takes the instruction that computes `operand` into the match, and returns its operands.
  std::span<const Operand> take(const Operand& operand, std::string_view name) {
    static const std::vector<Operand> nothing(8, Operand::of({}));
    if (!require(comes_from(operand, name))) return nothing;
    return program_.instructions[taken_.emplace_back(uses_.producers[operand.slot()])].operands;
  }

  /// Takes an addition or a multiplication of something and a number that is about `number`, and returns that
  /// something.
  const Operand& take_with(const Operand& operand, std::string_view name, double number) {
    const std::span<const Operand> operands = take(operand, name);
    require(std::abs(operands[1].number().value_or(NAN) - number) <= 1e-7 * std::abs(number));
    require(name != "aten::add.Tensor" || operands[2].number() == 1);
    return operands[0];
  }

  bool require(bool condition) { return fits_ = fits_ && condition; }
  [[nodiscard]] bool fits() const { return fits_; }
  [[nodiscard]] const std::vector<size_t>& taken() const { return taken_; }

 private:
  const Program& program_;
  const Uses& uses_;
  size_t last_;
  bool fits_ = true;
  std::vector<size_t> taken_;
};

}  // namespace dtrain::models::exported
