#pragma once

#include <ATen/core/Tensor.h>

#include "dtrain/tasks/data_spec.hpp"

/// What the tasks that put out tokens share.
namespace dtrain {

/// Token ids as the data has them.
using Ids = std::vector<int64_t>;

/// Its values in order, on the host.
Ids to_vector(const at::Tensor& ids);

/// As text, or with no vocabulary as numbers.
std::string spell(const FieldSpec& field, std::span<const int64_t> ids);

/// What an output is scored against: the target as it was written, whose tokens are `ids`.
std::string reference_of(const Sample& sample, const FieldSpec& target, std::span<const int64_t> ids);

}  // namespace dtrain
