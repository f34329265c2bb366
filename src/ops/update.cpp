#include "dtrain/ops/update.hpp"

#include "cuda/operations.hpp"

namespace dtrain::ops {

Update::Update(const UpdateRule& rule, UpdateState state)
    : rule_(rule), state_(std::move(state)), group_table_(cuda::prepare_update(rule_, state_)) {}

UpdateOutcome Update::operator()(const UpdateArguments& arguments) {
  if (auto outcome = cuda::update(rule_, state_, group_table_, arguments)) return *std::move(outcome);
  return aten::update(rule_, state_, arguments);
}

}  // namespace dtrain::ops
