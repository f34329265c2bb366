#include "cpu/operations.hpp"
#include "dtrain/ops/record.hpp"
#include "ops/aten.hpp"

namespace dtrain::ops {

at::Tensor embedding(const at::Tensor& table, const at::Tensor& ids, int64_t padding_id) {
  record_reads(table, ids);
  if (auto y = cpu::embedding(table, ids, padding_id)) return *std::move(y);
  return at::embedding(table, ids, padding_id);
}

}  // namespace dtrain::ops
