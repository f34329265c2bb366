#include "dtrain/core/ticker.hpp"

#include <utility>

namespace dtrain {

Ticker::Ticker(std::function<double()> tick)
    : thread_([this, tick = std::move(tick)](const std::stop_token& stop) {
        while (!stop.stop_requested()) {
          const std::chrono::duration<double> pause(tick());
          std::unique_lock lock(mutex_);
          changed_.wait_for(lock, stop, pause, [&] { return std::exchange(woken_, false); });
        }
      }) {}

void Ticker::wake() {
  const std::scoped_lock lock(mutex_);
  woken_ = true;
  changed_.notify_one();
}

}  // namespace dtrain
