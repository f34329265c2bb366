#pragma once

#include <algorithm>
#include <atomic>

#include "dtrain/mpi/group.hpp"
#include "library.hpp"

namespace dtrain::mpi {

/// Owns an MPI communicator, and waits for its non-blocking calls.
struct Group::Communicator {
  Communicator(MPI_Comm owned, RankStatus& own_status);
  Communicator(const Communicator&) = delete;
  Communicator& operator=(const Communicator&) = delete;
  ~Communicator();

  /// Starts the non-blocking MPI call `call(&request)` under the MPI lock, and returns the request.
  template <class Call>
  static MPI_Request start(Call call) {
    MPI_Request request = MPI_REQUEST_NULL;
    const auto lock = lock_mpi();
    check_mpi(call(&request));
    return request;
  }

  /// Calls `action(first, count)` for each block of `values`. Does nothing if the group has only one rank.
  template <class T, class Action>
  void for_each_block(std::span<T> values, Action action) const {
    // MPI counts elements, and in some places bytes, in an `int`, so large arrays are split into blocks.
    constexpr size_t kMaxElements = size_t{1} << 24;
    for (size_t at = 0; size > 1 && at < values.size(); at += kMaxElements) {
      action(values.data() + at, static_cast<int>(std::min(kMaxElements, values.size() - at)));
    }
  }

  /// Polls `is_done`. With `spin` it never sleeps, since a large transfer advances only while it is polled.
  void wait_until(const std::function<bool()>& is_done, bool spin) const;
  /// Starts `call` as `start` does, and waits for it to complete.
  template <class Call>
  void run(Call call, bool spin = false) const {
    MPI_Request request = start(call);
    wait_until([&] { return test_request(request); }, spin);
  }

  /// Whether a SharedError has been thrown on any communicator. Rank 0 then prints it for all ranks.
  static inline std::atomic<bool> failure_is_shared = false;

  MPI_Comm comm;
  RankStatus& status;
  int rank = 0;
  int size = 1;
  /// Whether a background thread uses it, whose waits must leave the core to training.
  bool is_for_thread = false;
};

}  // namespace dtrain::mpi
