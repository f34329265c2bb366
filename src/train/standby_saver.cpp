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
    : checkpointer_(checkpointer),
      group_(group),
      writers_(checkpointer.group_of_writers(thread_status_)),
      weights_(replica.model().weights().flat()) {
  if (!checkpointer.is_writer() || !replica.device().torch.is_cpu()) return;
  values_ = checkpointer.live();
  for (const at::Tensor& flat : replica.model().changing_buffers()) {
    const at::Tensor before = buffers_.emplace_back(flat, flat.clone()).second;
    for (at::Tensor& values : values_) {
      if (!values.is_alias_of(flat)) continue;
      values = before.as_strided(values.sizes(), values.strides(),
                                 values.storage_offset() - flat.storage_offset());
    }
  }
  thread_.emplace([this] { return tick(); });
}

void StandbySaver::remember_state(bool swaps_weights) {
  for (const auto& [flat, before] : buffers_) before.copy_(flat);
  if (!swaps_weights) return;
  unswapped_ = c10::fmap(values_, [&](const at::Tensor& values) {
    return values.is_alias_of(weights_) ? values.clone() : values;
  });
}

void StandbySaver::cover(run::Progress& progress, bool swaps_weights, const std::function<void()>& work) {
  if (!thread_) return work();
  {
    const std::scoped_lock lock(mutex_);
    remember_state(swaps_weights);
    unsaved_ = progress;
    ticks_ = 0;
  }
  const std::exception_ptr failure = catch_exception(work);
  {
    const std::scoped_lock lock(mutex_);
    if (!unsaved_) checkpointer_.record_save(progress);
    unsaved_.reset();
    unswapped_.clear();
  }
  try {
    if (failure) std::rethrow_exception(failure);
  } catch (const mpi::SharedError&) {
    // No rank may end its thread while rank 0 could still call for it.
    if (writers_.size() > 1) group_.run_on_all([] {});
    throw;
  }
}

bool StandbySaver::is_called() {
  std::array<std::byte, 1> call{};
  if (!writers_.is_root()) {
    if (!writers_.has_message_from(0)) return false;
    writers_.receive(call, 0);
    return true;
  }
  if (!unsaved_ || ++ticks_ < kSlowStepTicks || !mpi::job::has_early_notice()) return false;
  for (int rank = 1; rank < writers_.size(); ++rank) writers_.send(call, rank);
  return true;
}

double StandbySaver::tick() {
  const std::scoped_lock lock(mutex_);
  if (!is_called()) return kTickSeconds;
  // The ranks' shares make a checkpoint only if all are of one step. If not, the notice stays for later.
  const int64_t step = unsaved_ ? unsaved_->position.step : -1;
  std::array<int64_t, 2> extremes = {step, -step};
  writers_.all_reduce_max(extremes);
  if (!unsaved_ || extremes[0] != -extremes[1]) return kTickSeconds;
  mpi::job::take_early_notice();
  checkpointer_.save_from(*unsaved_, unswapped_.empty() ? values_ : unswapped_, writers_);
  unsaved_.reset();
  return kTickSeconds;
}

}  // namespace dtrain::train
