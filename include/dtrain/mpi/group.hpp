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
#include "dtrain/mpi/activity.hpp"

namespace dtrain {

/// A failure that every rank knows of and throws, so that one prints it and all exit in good order.
class SharedError : public Error {
 public:
  SharedError(const std::string& message, Blame blame) : Error("{}", message), blame_(blame) {}
  [[nodiscard]] Blame blame() const override { return blame_; }

 private:
  Blame blame_;
};

/// A set of ranks with a channel of its own. Every collective must be called by all of them in the
/// same order, from the main thread. If one never comes, the world's watchdog ends the job.
class Group {
 public:
  struct Channel;
  explicit Group(std::unique_ptr<Channel> channel);
  /// This process on its own, for which MPI need not be started: it serves all but `duplicate` and
  /// `together_until`. The activity must outlive it.
  static Group alone(Activity& activity);
  Group(Group&&) noexcept;
  Group& operator=(Group&&) noexcept;
  ~Group();

  [[nodiscard]] int rank() const;
  [[nodiscard]] int size() const;
  [[nodiscard]] bool is_root() const { return rank() == 0; }
  /// What this rank's heartbeat says of it.
  [[nodiscard]] Activity& activity() const;

  /// The same ranks on a new channel, whose messages never meet this one's.
  [[nodiscard]] Group duplicate() const;

  void sum(std::span<double> values) const;
  void sum(std::span<int64_t> values) const;
  void max(std::span<int64_t> values) const;
  [[nodiscard]] int64_t max(int64_t value) const;
  /// The lowest rank on which it holds.
  [[nodiscard]] std::optional<int> first_where(bool holds) const;
  void broadcast(std::span<std::byte> bytes, int from = 0) const;
  [[nodiscard]] std::string broadcast(std::string text, int from = 0) const;
  /// Rank 0 gets the bytes of rank `from`; the others get none. Only those two wait.
  [[nodiscard]] std::string send_to_root(const std::string& bytes, int from) const;
  /// Every rank's values, end to end in rank order.
  [[nodiscard]] std::vector<int64_t> gather(std::span<const int64_t> values) const;
  [[nodiscard]] std::vector<std::string> gather(const std::string& text) const;
  /// Polls for the end of work that needs the other ranks, under the same watch.
  void wait_until(const std::function<bool()>& ended) const;

  /// Runs work that has no collective in it. If it fails on any rank, all throw the same SharedError.
  void together(const std::function<void()>& work) const;
  /// The same for work that only rank 0 does.
  void on_root(const std::function<void()>& work) const;
  /// The same for long work: each rank runs its `pieces` at its own pace, and all leave off soon after one
  /// fails or wants to stop. Says whether every rank ran all of its own.
  bool together_until(const std::function<bool()>& wants_to_stop, int64_t pieces,
                      const std::function<void(int64_t)>& piece) const;
  /// Throws SharedError on every rank if any rank brings a failure: that of the lowest.
  void share_failure(const std::exception_ptr& failure) const;

 private:
  friend class RunningSums;

  std::unique_ptr<Channel> channel_;
};

}  // namespace dtrain
