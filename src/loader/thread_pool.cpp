#include "dtrain/loader/thread_pool.hpp"

namespace dtrain::loader {
namespace {

thread_local int32_t index_in_pool = 0;

}  // namespace

int32_t ThreadPool::thread_index() { return index_in_pool; }

ThreadPool::ThreadPool(int64_t count) {
  for (int32_t i = 0; i < count; ++i) {
    threads_.emplace_back([this, i](const std::stop_token& stop) { work(i, stop); });
  }
}

void ThreadPool::enqueue(std::function<void()> job) {
  {
    const std::scoped_lock lock(mutex_);
    jobs_.push_back(std::move(job));
  }
  changed_.notify_one();
}

void ThreadPool::work(int32_t index, const std::stop_token& stop) {
  index_in_pool = index;
  std::unique_lock lock(mutex_);
  while (changed_.wait(lock, stop, [&] { return !jobs_.empty(); }) && !stop.stop_requested()) {
    const std::function<void()> job = std::move(jobs_.front());
    jobs_.pop_front();
    lock.unlock();
    job();
    lock.lock();
  }
}

}  // namespace dtrain::loader
