#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <future>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

namespace dtrain::loader {

/// The threads that read and collate batches. Jobs start in the order submitted. The destructor drops the
/// jobs that have not started, and waits for the rest.
class ThreadPool {
 public:
  explicit ThreadPool(int64_t count);

  /// Returns the calling thread's index within its pool, from 0.
  static int32_t thread_index();

  /// Queues a job, and returns a future that holds its result or its exception.
  template <class Job>
  auto submit(Job job) {
    auto task = std::make_shared<std::packaged_task<std::invoke_result_t<Job>()>>(std::move(job));
    auto result = task->get_future();
    enqueue([task] { (*task)(); });
    return result;
  }

 private:
  void enqueue(std::function<void()> job);
  void work(int32_t index, const std::stop_token& stop);

  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::deque<std::function<void()>> jobs_;
  std::vector<std::jthread> threads_;
};

}  // namespace dtrain::loader
