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
  for (const at::Tensor& flat : replica.changing_buffers()) {
    if (flat.numel() > 0) buffers_.emplace_back(flat, flat.clone());
  }
  for (const auto& [name, tensor] : replica.state_dict()) {
    at::Tensor& source = state_.emplace_back(name, tensor.detach()).second;
    for (const auto& [flat, before] : buffers_) {
      if (!source.is_alias_of(flat)) continue;
      source = before.as_strided(source.sizes(), source.strides(),
                                 source.storage_offset() - flat.storage_offset());
    }
  }
  thread_.emplace([this] { return tick(); });
}

void StandbySaver::cover(run::Progress& progress, const std::function<void()>& work) {
  if (!thread_) return work();
  {
    const std::scoped_lock lock(mutex_);
    for (const auto& [flat, before] : buffers_) before.copy_(flat);
    unsaved_ = progress;
    ticks_ = 0;
  }
  const std::exception_ptr failure = catch_exception(work);
  const std::scoped_lock lock(mutex_);
  if (!unsaved_) checkpointer_.record_save(progress);
  unsaved_.reset();
  if (failure) std::rethrow_exception(failure);
}

double StandbySaver::tick() {
  const std::scoped_lock lock(mutex_);
  if (unsaved_ && ++ticks_ >= kSlowStepTicks && mpi::job::take_early_notice()) {
    checkpointer_.save_alone(*unsaved_, state_);
    unsaved_.reset();
  }
  return kTickSeconds;
}

}  // namespace dtrain::train
