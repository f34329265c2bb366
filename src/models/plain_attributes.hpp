#pragma once

#include <torch/csrc/jit/api/module.h>

#include <set>
#include <string>
#include <vector>

namespace dtrain::models {

/// A copy of the attributes of a TorchScript module and its parts, other than parameters, buffers and
/// modules.
class PlainAttributes {
 public:
  explicit PlainAttributes(const torch::jit::Module& module);

  /// The paths of the attributes whose values now differ from the copy.
  [[nodiscard]] std::vector<std::string> changed() const;
  /// Gives those attributes the copy's values again.
  void restore() const;

 private:
  struct Attribute {
    std::string path;
    c10::intrusive_ptr<c10::ivalue::Object> owner;
    size_t slot = 0;
    c10::IValue value;
  };

  [[nodiscard]] c10::IValue copy_of(const c10::IValue& value) const;

  /// The parameters and buffers. A list may hold them, as an LSTM's does, and must go on holding the very
  /// same.
  std::set<const void*> registered_;
  std::vector<Attribute> attributes_;
};

/// Compares numbers, tensors, and the lists, tuples and dicts of them. On a GPU, it allows for rounding.
bool have_same_values(const c10::IValue& a, const c10::IValue& b);

}  // namespace dtrain::models
