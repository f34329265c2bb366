#include "sequences.hpp"

#include <fmt/ranges.h>

namespace dtrain {

Ids to_vector(const at::Tensor& ids) {
  const at::Tensor host = ids.cpu().contiguous();
  return {host.const_data_ptr<int64_t>(), host.const_data_ptr<int64_t>() + host.numel()};
}

std::string spell(const FieldSpec& field, std::span<const int64_t> ids) {
  const std::optional<Vocabulary>& vocabulary = field.legend.vocabulary;
  return vocabulary ? vocabulary->decode(ids) : fmt::format("{}", fmt::join(ids, " "));
}

std::string reference_of(const Sample& sample, const FieldSpec& target, std::span<const int64_t> ids) {
  const std::string wording = sample.shard->wording(sample.index);
  return wording.empty() ? spell(target, ids) : wording;
}

}  // namespace dtrain
