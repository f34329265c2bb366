#include "dtrain/optim/ema.hpp"

#include <ATen/ATen.h>

#include "dtrain/core/error.hpp"

namespace dtrain::optim {

Ema::Ema(double decay, const Arena& weights, const Arena& statistics)
    : decay_(decay),
      averages_{{&weights, weights.flat().clone()}, {&statistics, statistics.flat().clone()}},
      total_weight_(at::zeros({}, weights.flat().options())) {}

void Ema::restart() {
  total_weight_.zero_();
  for (const auto& [arena, average] : averages_) average.copy_(arena->flat());
}

void Ema::update_statistics(const at::Tensor& applied) {
  const auto& [arena, average] = averages_.back();
  if (arena->size() > 0) average.lerp_(arena->flat(), at::where(applied, total_weight_.reciprocal(), 0));
}

void Ema::with_averages(const std::function<void()>& work) const {
  std::vector<at::Tensor> live;
  for (const auto& [arena, average] : averages_) {
    live.push_back(arena->flat().clone());
    arena->flat().copy_(average);
  }
  const std::exception_ptr failure = catch_exception(work);
  for (size_t i = 0; i < live.size(); ++i) averages_[i].first->flat().copy_(live[i]);
  if (failure) std::rethrow_exception(failure);
}

NamedTensors Ema::state_dict() const {
  NamedTensors views;
  for (const auto& [arena, average] : averages_) append(views, in_group("ema", arena->views_of(average)));
  views.emplace_back("optimizer/ema_mass", total_weight_);
  return views;
}

void Ema::load_state_dict(const device::SavedState& saved) {
  if (!saved.has("optimizer/ema_mass")) return restart();
  saved.read_into(state_dict());
}

}  // namespace dtrain::optim
