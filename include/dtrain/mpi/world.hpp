#pragma once

#include <cstddef>
#include <cstdint>
#include <exception>
#include <functional>
#include <memory>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

namespace dtrain {

/// A failure that every rank knows of and throws, so that one prints it and all exit in good order.
class SharedError : public std::runtime_error {
 public:
  SharedError(const std::string& message, int status) : std::runtime_error(message), status_(status) {}
  [[nodiscard]] int status() const { return status_; }

 private:
  int status_;
};

/// Runs `work`, and returns what it threw, if anything.
std::exception_ptr attempt(const std::function<void()>& work);

/// A set of ranks with a channel of its own. Every collective must be called by all of them in the
/// same order, from the main thread, and throws Error if it has not ended by the deadline.
class Group {
 public:
  Group(Group&&) noexcept;
  Group& operator=(Group&&) noexcept;
  ~Group();

  [[nodiscard]] int rank() const;
  [[nodiscard]] int size() const;
  [[nodiscard]] bool is_root() const { return rank() == 0; }

  [[nodiscard]] double timeout() const;
  void set_timeout(double seconds);
  /// The same ranks on a new channel, whose messages never meet this one's.
  [[nodiscard]] Group duplicate() const;

  void sum(std::span<float> values) const;
  void sum(std::span<double> values) const;
  void sum(std::span<int64_t> values) const;
  void max(std::span<int64_t> values) const;
  [[nodiscard]] int64_t max(int64_t value) const;
  void broadcast(std::span<std::byte> bytes, int from = 0) const;
  [[nodiscard]] std::string broadcast(std::string text, int from = 0) const;
  /// Every rank's values, end to end in rank order.
  [[nodiscard]] std::vector<int64_t> gather(std::span<const int64_t> values) const;

  /// Runs work that has no collective in it. If it fails on any rank, all throw the same SharedError.
  void together(const std::function<void()>& work) const;
  /// The same for work that only rank 0 does.
  void on_root(const std::function<void()>& work) const;
  /// Throws SharedError on every rank if any rank brings a failure: that of the lowest.
  void share_failure(const std::exception_ptr& failure) const;

 private:
  friend class World;
  struct Channel;
  explicit Group(std::unique_ptr<Channel> channel);

  std::unique_ptr<Channel> channel_;
};

/// MPI from start to end. There is one in a process.
class World {
 public:
  World();
  World(const World&) = delete;
  World& operator=(const World&) = delete;
  ~World();

  [[nodiscard]] const Group& all() const { return *all_; }
  /// The ranks on this rank's node.
  [[nodiscard]] const Group& node() const { return *node_; }
  [[nodiscard]] int nodes() const { return nodes_; }
  /// This rank's share of the cores it may run on: a core that n ranks may use counts 1/n.
  [[nodiscard]] double cores() const { return cores_; }

  void set_timeout(double seconds);
  /// Ends every rank, for a failure that the others cannot be told of.
  [[noreturn]] static void abort(int status);
  static std::string library_version();

 private:
  std::unique_ptr<Group> all_;
  std::unique_ptr<Group> node_;
  int nodes_ = 1;
  double cores_ = 1;
};

}  // namespace dtrain
