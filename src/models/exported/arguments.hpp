#pragma once

#include <deque>

#include "dtrain/models/user_model.hpp"
#include "dtrain/pt2/package.hpp"

namespace dtrain::models::exported {

/// Which of a batch's fields each of a graph's arguments is made from. Errors are thrown as InputErrors
/// without the file's name.
class Arguments {
 public:
  struct Source {
    enum class Part : uint8_t { values, lengths, mask, zeros };

    size_t input = 0;
    Part part = Part::values;
  };

  Arguments(std::vector<pt2::Package::Example> examples, std::vector<at::ScalarType> types)
      : examples_(std::move(examples)), types_(std::move(types)) {}

  /// Whether dtrain makes the argument of this name from lengths, unless the data has a field of that name.
  static bool is_mask(std::string_view name) {
    return name == "attention_mask" || name == "decoder_attention_mask";
  }

  void take_in_order(std::span<const InputForm> inputs);
  void take_by_name(std::span<const InputForm> inputs);
  [[nodiscard]] std::span<const pt2::Package::Example> examples() const { return examples_; }
  [[nodiscard]] const std::vector<Source>& sources() const { return sources_; }
  /// The input of the first argument that is no mask.
  [[nodiscard]] size_t main_input() const {
    const auto first = std::ranges::find_if_not(examples_, is_mask, &pt2::Package::Example::name);
    return first == examples_.end() ? 0 : sources_.at(first - examples_.begin()).input;
  }

  /// Returns a tensor for each argument, in the example's type. One whose field is missing is undefined.
  [[nodiscard]] std::vector<at::Tensor> make(std::span<const ModelInput> inputs) const;
  /// Fills in zeros of a fitting shape for the arguments that are undefined.
  void fill_missing(std::vector<at::Tensor>& arguments, std::span<const pt2::Condition> conditions) const;
  /// Throws InputError that names the argument if the shapes break a condition.
  void check(std::span<const at::Tensor> arguments, std::span<const pt2::Condition> conditions) const;

 private:
  /// The inputs that are not masks which go to the arguments of their names.
  [[nodiscard]] std::deque<size_t> inputs_in_order() const;
  [[nodiscard]] Source source_of_mask(std::string_view name, const std::deque<size_t>& in_order) const;
  /// Whether the argument could hold each sample's length.
  [[nodiscard]] bool is_list_of_integers(size_t argument) const;
  [[nodiscard]] at::Tensor converted(size_t argument, const ModelInput& input) const;
  [[nodiscard]] std::string signature() const;

  std::vector<pt2::Package::Example> examples_;
  std::vector<at::ScalarType> types_;
  std::vector<InputForm> inputs_;
  std::vector<Source> sources_;
};

}  // namespace dtrain::models::exported
