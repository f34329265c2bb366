#pragma once

#include "dtrain/tasks/fields.hpp"

namespace dtrain {

/// The model of classify or regress: a built-in one, a plug-in's or a user's TorchScript.
class Network {
 public:
  virtual ~Network() = default;

  [[nodiscard]] virtual torch::nn::Module& module() = 0;
  [[nodiscard]] virtual std::optional<std::string> capture_obstacle() const = 0;
  virtual at::Tensor forward(const std::vector<FieldReader::Field>& inputs, Dropout& dropout) = 0;
};

/// Throws InputError if the model that `setup` names cannot take the inputs.
std::unique_ptr<Network> make_network(const TaskSetup& setup, const FieldReader& reader, int64_t outputs);

}  // namespace dtrain
