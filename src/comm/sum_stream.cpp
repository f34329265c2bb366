#include "dtrain/comm/sum_stream.hpp"

#include <algorithm>

namespace dtrain {
namespace {

/// The rounds to keep. The host runs at most two steps ahead, and SyncBatchNorm adds two per layer and step.
constexpr size_t kMostRounds = 1024;

}  // namespace

void SumStream::begin_round() {
  if (rounds_.size() < kMostRounds) {
    rounds_.emplace_front(stream().device_type());
    return;
  }
  rounds_.push_front(std::move(rounds_.back()));
  rounds_.pop_back();
  rounds_.front().joined = false;
}

void SumStream::follow_compute() {
  const std::scoped_lock lock(mutex_);
  if (rounds_.empty() || rounds_.front().joined) begin_round();
  side_.follow_compute(rounds_.front().inputs_ready);
}

void SumStream::precede_compute() {
  const std::scoped_lock lock(mutex_);
  Round& round = rounds_.at(0);
  side_.precede_compute(round.ended);
  round.joined = true;
}

bool SumStream::is_summing() const {
  const std::scoped_lock lock(mutex_);
  const auto reached =
      std::ranges::find_if(rounds_, [](const Round& round) { return round.inputs_ready.query(); });
  // If the GPU has reached none of the kept rounds, it may be in an older one whose events were reused.
  if (reached == rounds_.end()) return rounds_.size() == kMostRounds;
  return reached->joined ? !reached->ended.query() : !stream().query();
}

}  // namespace dtrain
