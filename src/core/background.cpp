#include "dtrain/core/background.hpp"

#include <future>
#include <utility>

namespace dtrain {

void run_with_timeout(std::chrono::seconds limit, std::function<void()> work) {
  std::packaged_task<void()> task(std::move(work));
  const std::future<void> ended = task.get_future();
  std::thread(std::move(task)).detach();
  ended.wait_for(limit);
}

PeriodicThread::PeriodicThread(std::function<double()> tick)
    : thread_([this, tick = std::move(tick)](const std::stop_token& stop) {
        while (!stop.stop_requested()) {
          const std::chrono::duration<double> pause(tick());
          std::unique_lock lock(mutex_);
          changed_.wait_for(lock, stop, pause, [&] { return std::exchange(woken_, false); });
        }
      }) {}

void PeriodicThread::wake() {
  const std::scoped_lock lock(mutex_);
  woken_ = true;
  changed_.notify_one();
}

}  // namespace dtrain
