#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "dtrain/mpi/group.hpp"

namespace dtrain::mpi {

class Heartbeat;
class Watchdog;

constexpr double kDefaultTimeout = 600;

/// The CPUs that the launcher lets a rank run on.
struct CpuBinding {
  int64_t cpus = 1;
  /// This rank's fair share of its CPUs: a CPU that n ranks may use counts as 1/n.
  double share = 1;
  /// Whether all of this rank's CPUs are hardware threads of a single core.
  bool one_core = false;
  /// How many of the node's CPUs no rank may use.
  int64_t unused = 0;

  /// Collective: all ranks of `node` must call it.
  static CpuBinding of_this_rank(const Group& node);
};

/// Initialises and finalises MPI, and runs a watchdog that aborts a hung job. A process has only one World.
class World {
 public:
  using AbortHandler = std::function<void(const Error&)>;

  /// `on_abort` is the first abort handler. Handlers are called on another thread when this rank aborts the
  /// job, either because the watchdog found a hang or for an error that the main thread cannot catch.
  explicit World(double timeout = kDefaultTimeout, AbortHandler on_abort = [](const Error&) {});
  ~World();

  [[nodiscard]] const Group& all() const { return *all_; }
  /// The ranks on this rank's node.
  [[nodiscard]] const Group& node() const { return *node_; }
  [[nodiscard]] int nodes() const { return nodes_; }
  [[nodiscard]] const CpuBinding& binding() const { return binding_; }

  void set_timeout(double seconds);
  /// Adds a handler to call after the earlier ones. It must own all that it uses, and gets two seconds.
  void add_abort_handler(AbortHandler on_abort);
  /// Calls the abort handlers, and then ends every rank. Any thread may call this.
  [[noreturn]] void abort_job(const Error& error);
  /// Ends every rank with MPI_Abort, for a failure that cannot be shared with the other ranks.
  [[noreturn]] static void abort(int status);
  static std::string library_version();

 private:
  [[noreturn]] static void on_terminate();

  RankStatus status_;
  std::mutex handlers_mutex_;
  std::vector<AbortHandler> handlers_;
  std::unique_ptr<Watchdog> watchdog_;
  std::unique_ptr<Heartbeat> heartbeat_;
  std::unique_ptr<Group> all_;
  std::unique_ptr<Group> node_;
  int nodes_ = 1;
  CpuBinding binding_;
};

}  // namespace dtrain::mpi
