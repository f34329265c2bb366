#include "dtrain/core/parallel.hpp"

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <map>
#include <mutex>
#include <thread>
#include <vector>

#include "dtrain/core/error.hpp"

namespace dtrain {

int64_t usable_cores() {
  cpu_set_t mask;
  if (sched_getaffinity(0, sizeof mask, &mask) == 0) return CPU_COUNT(&mask);
  return std::max(std::thread::hardware_concurrency(), 1U);
}

void for_each_in_parallel(int64_t count, int64_t threads, const std::function<void(int64_t)>& work) {
  std::atomic<int64_t> next = 0;
  std::mutex mutex;
  std::map<int64_t, std::exception_ptr> failures;
  const auto run_jobs = [&] {
    for (int64_t number = next++; number < count; number = next++) {
      if (const std::exception_ptr failure = catch_exception([&] { work(number); })) {
        next = count;
        const std::scoped_lock lock(mutex);
        failures[number] = failure;
      }
    }
  };
  std::vector<std::jthread> workers;
  // A login node may refuse to start some threads. The threads that did start then do all the work.
  catch_exception([&] {
    while (std::ssize(workers) + 1 < std::min(threads, count)) workers.emplace_back(run_jobs);
  });
  run_jobs();
  workers.clear();
  if (!failures.empty()) std::rethrow_exception(failures.begin()->second);
}

}  // namespace dtrain
