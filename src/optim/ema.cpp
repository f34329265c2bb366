#include "dtrain/optim/ema.hpp"

#include <ATen/ATen.h>

#include "dtrain/core/error.hpp"

namespace dtrain {

Ema::Ema(double decay, const std::vector<const Arena*>& arenas)
    : decay_(decay), mass_(at::zeros({}, arenas.at(0)->flat().options())) {
  for (const Arena* arena : arenas) averages_.emplace_back(arena, arena->flat().clone());
}

void Ema::restart() {
  mass_.zero_();
  for (const auto& [arena, average] : averages_) average.copy_(arena->flat());
}

void Ema::update(const at::Tensor& applied) {
  mass_.copy_(at::where(applied, (mass_ * decay_) + 1, mass_));
  const at::Tensor weight = at::where(applied, mass_.reciprocal(), 0);
  for (const auto& [arena, average] : averages_) average.lerp_(arena->flat(), weight);
}

void Ema::lend(const std::function<void()>& work) const {
  std::vector<at::Tensor> own;
  for (const auto& [arena, average] : averages_) {
    own.push_back(arena->flat().clone());
    arena->flat().copy_(average);
  }
  const std::exception_ptr failure = attempt(work);
  for (size_t i = 0; i < own.size(); ++i) averages_[i].first->flat().copy_(own[i]);
  if (failure) std::rethrow_exception(failure);
}

NamedTensors Ema::averages() const {
  NamedTensors views;
  for (const auto& [arena, average] : averages_) append(views, arena->views_of(average));
  return views;
}

}  // namespace dtrain
