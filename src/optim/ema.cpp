#include "dtrain/optim/ema.hpp"

#include <ATen/ATen.h>

#include "dtrain/core/error.hpp"

namespace dtrain::optim {

Ema::Ema(double decay, const Arena& weights, const Arena& statistics)
    : decay_(decay),
      averages_{{&weights, weights.share().own_copy(weights.flat())},
                {&statistics, statistics.flat().clone()}},
      total_weight_(at::zeros({}, weights.flat().options())) {}

void Ema::restart() {
  total_weight_.zero_();
  for (const auto& [arena, average] : averages_) {
    arena->share().for_each_piece(arena->flat(), average,
                                  [](const auto& live, const auto& own) { own.copy_(live); });
  }
}

void Ema::update_statistics(const at::Tensor& applied) {
  const auto& [arena, average] = averages_.back();
  if (arena->size() > 0) average.lerp_(arena->flat(), at::where(applied, total_weight_.reciprocal(), 0));
}

void Ema::with_averages(const at::Tensor& spare, const std::function<void()>& work) const {
  const std::array live = {spare.copy_(averages_.front().first->flat()),
                           averages_.back().first->flat().clone()};
  for (const auto& [arena, average] : averages_) {
    arena->share().for_each_piece(arena->flat(), average,
                                  [](const auto& in_use, const auto& own) { in_use.copy_(own); });
    arena->share().gather(arena->flat(), {.end = arena->size()});
  }
  const std::exception_ptr failure = catch_exception(work);
  for (size_t i = 0; i < live.size(); ++i) averages_[i].first->flat().copy_(live.at(i));
  spare.zero_();
  if (failure) std::rethrow_exception(failure);
}

device::StateDict Ema::state_dict() const {
  device::StateDict state;
  for (const auto& [arena, average] : averages_) append(state, arena->state_of("ema", average));
  state.push_back({.path = "optimizer/ema_mass", .whole = total_weight_});
  return state;
}

void Ema::load_state_dict(const device::SavedState& saved) {
  if (!saved.has("optimizer/ema_mass")) return restart();
  saved.read_into(state_dict());
}

}  // namespace dtrain::optim
