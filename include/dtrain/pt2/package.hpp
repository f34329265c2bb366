#pragma once

#include "dtrain/pt2/archive.hpp"
#include "dtrain/pt2/condition.hpp"
#include "dtrain/pt2/graph.hpp"

namespace dtrain::pt2 {

/// A contiguous tensor whose values are a record of the archive. Tied tensors have the same record.
struct StoredTensor {
  std::string name;
  std::string record;
  Type type = Type::float32;
  std::vector<int64_t> shape;
  bool is_parameter = false;
  bool requires_grad = false;
};

struct Output {
  std::string name;
  /// Its shape for the example's sizes, apart from the batch's. It is empty if the file does not say.
  std::vector<int64_t> shape;
};

/// The model in one of its two modes.
struct Variant {
  Graph graph;
  std::vector<StoredTensor> constants;
  std::vector<Output> outputs;
  std::vector<Condition> conditions;
};

/// All that a .pt2 file holds, except for its tensors' values.
struct Package {
  struct Example {
    std::string name;
    std::vector<int64_t> shape;
  };

  /// The name of each of the graphs' arguments, and its shape in the example.
  std::vector<Example> arguments;
  /// The parameters and buffers, in the model's order.
  std::vector<StoredTensor> state;
  std::set<std::string> non_persistent;
  /// The ids of "pad", "start" and "end", as far as the model's config had them.
  std::map<std::string, int64_t> tokens;
  Variant training;
  Variant evaluation;

  /// Throws InputError, with a remedy, for any file that `dtrain.export` did not write or that is damaged.
  static Package read(const Archive& archive);
};

/// Returns a copy of the archive without its parameters' values, which is what a checkpoint keeps.
std::string without_parameters(const Archive& archive);

}  // namespace dtrain::pt2
