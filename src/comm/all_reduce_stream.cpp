#include "comm/all_reduce_stream.hpp"

#include <algorithm>

namespace dtrain::comm {

void AllReduceStream::begin_round() {
  if (rounds_.size() < kMostRounds) {
    rounds_.emplace_front(stream().device_type());
    return;
  }
  rounds_.push_front(std::move(rounds_.back()));
  rounds_.pop_back();
  rounds_.front().awaited = false;
}

void AllReduceStream::wait_for_compute() {
  const std::scoped_lock lock(mutex_);
  if (rounds_.empty() || rounds_.front().awaited) begin_round();
  side_.wait_for_compute(rounds_.front().inputs_ready);
}

void AllReduceStream::make_compute_wait() {
  const std::scoped_lock lock(mutex_);
  Round& round = rounds_.at(0);
  side_.make_compute_wait(round.ended);
  round.awaited = true;
}

void AllReduceStream::mark(size_t number) {
  while (marks_.size() <= number) marks_.emplace_back(stream().device_type());
  marks_[number].record(stream());
}

void AllReduceStream::make_compute_wait_for(size_t number) {
  marks_.at(number).block(device::compute_stream(stream().device()));
}

bool AllReduceStream::is_reducing() const {
  const std::scoped_lock lock(mutex_);
  const auto reached =
      std::ranges::find_if(rounds_, [](const Round& round) { return round.inputs_ready.query(); });
  // If the GPU has reached none of the kept rounds, it may be in an older one whose events were reused.
  if (reached == rounds_.end()) return rounds_.size() == kMostRounds;
  return reached->awaited ? !reached->ended.query() : !stream().query();
}

}  // namespace dtrain::comm
