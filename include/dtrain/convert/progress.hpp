#pragma once

#include <atomic>
#include <mutex>
#include <string>

namespace dtrain::convert {

/// Records how far a conversion has come, so that another thread can draw a progress bar.
class ConversionProgress {
 public:
  struct Snapshot {
    std::string stage;
    int64_t done = 0;
    /// The total is 0 if the amount of work in this stage is unknown.
    int64_t total = 0;
  };

  void begin(std::string stage, int64_t total = 0) {
    const std::scoped_lock lock(mutex_);
    stage_ = std::move(stage);
    total_ = total;
    done_ = 0;
  }

  void advance(int64_t more = 1) { done_ += more; }

  [[nodiscard]] Snapshot snapshot() const {
    const std::scoped_lock lock(mutex_);
    return {.stage = stage_, .done = done_, .total = total_};
  }

 private:
  mutable std::mutex mutex_;
  std::string stage_;
  int64_t total_ = 0;
  std::atomic<int64_t> done_ = 0;
};

}  // namespace dtrain::convert
