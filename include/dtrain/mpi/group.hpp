#pragma once

#include <cstddef>
#include <cstdint>
#include <exception>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "dtrain/core/error.hpp"
#include "dtrain/mpi/rank_status.hpp"

namespace dtrain::mpi {

/// An error that all ranks throw together, so that only one prints it and all shut down cleanly.
class SharedError : public Error {
 public:
  SharedError(const std::string& message, Blame blame) : Error("{}", message), blame_(blame) {}
  [[nodiscard]] Blame blame() const override { return blame_; }

 private:
  Blame blame_;
};

/// A set of ranks with its own MPI communicator. All of its ranks must call each collective, in the same
/// order, from one thread: the main one, unless the group is `for_thread`. If a rank never arrives, the
/// watchdog of `World` aborts the job.
class Group {
 public:
  struct Communicator;
  explicit Group(std::unique_ptr<Communicator> communicator);
  /// A group of this process alone, which works without starting MPI. It supports every method except
  /// `duplicate` and `run_until_stopped`. `status` must outlive the group.
  static Group single_process(RankStatus& status);
  Group(Group&&) noexcept;
  Group& operator=(Group&&) noexcept;
  ~Group();

  [[nodiscard]] int rank() const;
  [[nodiscard]] int size() const;
  [[nodiscard]] bool is_root() const { return rank() == 0; }
  [[nodiscard]] RankStatus& rank_status() const;

  /// Returns the same ranks on a new communicator, whose messages cannot be confused with this group's.
  [[nodiscard]] Group duplicate() const;
  /// Returns a duplicate for a background thread, whose waits sleep, and show in `status` and not in the
  /// rank's heartbeats. `status` must outlive the group.
  [[nodiscard]] Group for_thread(RankStatus& status) const;

  void all_reduce_sum(std::span<double> values) const;
  void all_reduce_sum(std::span<int64_t> values) const;
  void all_reduce_max(std::span<int64_t> values) const;
  [[nodiscard]] int64_t all_reduce_max(int64_t value) const;
  void all_reduce_xor(std::span<int64_t> values) const;
  /// Returns the lowest rank that passed true, or nullopt if no rank did.
  [[nodiscard]] std::optional<int> first_rank_where(bool condition) const;
  void broadcast(std::span<std::byte> bytes, int from = 0) const;
  [[nodiscard]] std::string broadcast(std::string text, int from = 0) const;
  /// Rank `to` must receive as many bytes as are sent. Only those two ranks block.
  void send(std::span<const std::byte> bytes, int to) const;
  void receive(std::span<std::byte> bytes, int from) const;
  /// Whether rank `from` has begun to send. It does not block.
  [[nodiscard]] bool has_message_from(int from) const;
  /// Returns rank `from`'s `bytes` on rank 0, and "" on every other rank. Only those two ranks block.
  [[nodiscard]] std::string send_to_root(const std::string& bytes, int from) const;
  /// Returns all ranks' values, concatenated in rank order. Ranks may give different numbers of values.
  [[nodiscard]] std::vector<int64_t> all_gather(std::span<const int64_t> values) const;
  [[nodiscard]] std::vector<std::string> all_gather(const std::string& text) const;
  /// Polls `is_done` until it is true. Meanwhile, the watchdog counts this rank as waiting for other ranks.
  void wait_until(const std::function<bool()>& is_done) const;

  /// Runs `work`, which must call no collective. If it throws on any rank, all throw the same SharedError.
  void run_on_all(const std::function<void()>& work) const;
  /// Runs `work` on rank 0 only, while the other ranks wait. If it throws, all throw the same SharedError.
  void run_on_root(const std::function<void()>& work) const;
  /// Calls `run_job(i)` for each i below this rank's `job_count`. All ranks stop soon after any rank wants to
  /// stop or fails; a failure becomes a SharedError. Returns whether every rank finished all its jobs.
  bool run_until_stopped(const std::function<bool()>& wants_to_stop, int64_t job_count,
                         const std::function<void(int64_t)>& run_job) const;
  /// If any rank passes an exception, all ranks throw a SharedError with that of the lowest such rank.
  void share_failure(const std::exception_ptr& failure) const;

 private:
  friend class AsyncCollectives;

  std::unique_ptr<Communicator> communicator_;
};

}  // namespace dtrain::mpi
