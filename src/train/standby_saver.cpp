#include "train/standby_saver.hpp"

#include "dtrain/mpi/job.hpp"

namespace dtrain::train {
namespace {

/// A step that lasts fewer ticks is left to end, after which the training loop answers the notice. A clock
/// would also count the time for which the process was suspended.
constexpr int64_t kSlowStepTicks = 5;
constexpr double kTickSeconds = 0.1;

}  // namespace

StandbySaver::StandbySaver(Checkpointer& checkpointer, const Replica& replica, const mpi::Group& group)
    : checkpointer_(checkpointer) {
  if (!group.is_root() || !replica.device().torch.is_cpu()) return;
  for (const at::Tensor& flat : replica.model().changing_buffers()) earlier_.emplace_back(flat, flat.clone());
  earlier_.emplace_back(replica.model().weights().flat(), at::Tensor());
  for (const auto& [name, tensor] : replica.state_dict()) state_.emplace_back(name, tensor.detach());
  thread_.emplace([this] { return tick(); });
}

void StandbySaver::cover(run::Progress& progress, bool swaps_weights, const std::function<void()>& work) {
  if (!thread_) return work();
  {
    const std::scoped_lock lock(mutex_);
    for (const auto& [flat, before] : earlier_) {
      if (before.defined()) before.copy_(flat);
    }
    if (swaps_weights) earlier_.back().second = earlier_.back().first.clone();
    unsaved_ = progress;
    ticks_ = 0;
  }
  const std::exception_ptr failure = catch_exception(work);
  const std::scoped_lock lock(mutex_);
  if (!unsaved_) checkpointer_.record_save(progress);
  unsaved_.reset();
  earlier_.back().second.reset();
  if (failure) std::rethrow_exception(failure);
}

NamedTensors StandbySaver::state_before() const {
  NamedTensors state = state_;
  for (auto& [name, tensor] : state) {
    for (const auto& [flat, before] : earlier_) {
      if (!before.defined() || !tensor.is_alias_of(flat)) continue;
      tensor = before.as_strided(tensor.sizes(), tensor.strides(),
                                 tensor.storage_offset() - flat.storage_offset());
    }
  }
  return state;
}

double StandbySaver::tick() {
  const std::scoped_lock lock(mutex_);
  if (unsaved_ && ++ticks_ >= kSlowStepTicks && mpi::job::take_early_notice()) {
    checkpointer_.save_alone(*unsaved_, state_before());
    unsaved_.reset();
  }
  return kTickSeconds;
}

}  // namespace dtrain::train
