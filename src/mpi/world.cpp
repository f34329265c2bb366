#include "dtrain/mpi/world.hpp"

#include <fmt/ranges.h>

#include <cstdlib>
#include <thread>

#include "communicator.hpp"
#include "dtrain/core/text.hpp"
#include "dtrain/mpi/launch.hpp"
#include "heartbeat.hpp"

namespace dtrain::mpi {
namespace {

/// The World for `on_terminate` to use. It is global, since a `std::terminate` handler takes no argument.
World* current_world = nullptr;
std::terminate_handler previous_handler = nullptr;

/// Returns a communicator of this node's ranks. Host names are not used: containers share or invent them.
MPI_Comm split_by_node(int rank) {
  MPI_Comm node = MPI_COMM_NULL;
  // Under srun, use Slurm's node index, since Open MPI 5 treats each unbound task as a node of its own.
  if (const auto number = LaunchEnvironment::of_this_process().node()) {
    check_mpi(MPI_Comm_split(MPI_COMM_WORLD, static_cast<int>(*number), rank, &node));
  } else {
    check_mpi(MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, rank, MPI_INFO_NULL, &node));
  }
  return node;
}

/// Returns when no rank polls MPI any more. MPICH 4.0 on UCX otherwise hangs in MPI_Finalize: a rank that
/// still polls answers its peer's disconnect, and that peer then stops answering (pmodels/mpich 6596).
void fall_silent_together(const Group& all) {
  catch_exception([&] { all.run_on_all([] {}); });
  std::this_thread::sleep_for(std::chrono::milliseconds(300));
}

}  // namespace

World::World(double timeout, AbortHandler on_abort)
    : status_(LaunchEnvironment::of_this_process().host()),
      handlers_{std::move(on_abort)},
      watchdog_(std::make_unique<Watchdog>(status_, timeout,
                                           [this](const ClusterError& error) { abort_job(error); })) {
  int provided = 0;
  check_mpi(MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &provided));
  if (provided < MPI_THREAD_SERIALIZED) {
    throw Error("this MPI does not support MPI_THREAD_SERIALIZED, which dtrain needs. Build with another.");
  }
  // Make all blocking MPI calls before the heartbeat thread starts, since they would hold it up.
  all_ = std::make_unique<Group>(std::make_unique<Group::Communicator>(MPI_COMM_WORLD, status_));
  node_ =
      std::make_unique<Group>(std::make_unique<Group::Communicator>(split_by_node(all_->rank()), status_));
  int64_t leaders = node_->is_root() ? 1 : 0;
  all_->all_reduce_sum(std::span(&leaders, 1));
  nodes_ = static_cast<int>(leaders);
  binding_ = CpuBinding::of_this_rank(*node_);
  heartbeat_ = std::make_unique<Heartbeat>(status_, *watchdog_);
  current_world = this;
  previous_handler = std::set_terminate(on_terminate);
}

World::~World() {
  std::set_terminate(previous_handler);
  status_.enter_phase("shutdown");
  status_.set_waiting(true);
  heartbeat_.reset();
  if (all_->size() > 1 && library_version().starts_with("MPICH")) fall_silent_together(*all_);
  node_.reset();
  all_.reset();
  MPI_Finalize();
  watchdog_.reset();
}

void World::set_timeout(double seconds) {
  watchdog_->set_timeout(seconds);
  heartbeat_->send_now();
}

void World::add_abort_handler(AbortHandler on_abort) {
  const std::scoped_lock lock(handlers_mutex_);
  handlers_.push_back(std::move(on_abort));
}

// Reports errors that reach std::terminate. For example, after a GPU fault, the destructor of a tensor that
// two streams have used throws.
void World::on_terminate() {
  const Group& all = current_world->all();
  if (Group::Communicator::failure_is_shared && !all.is_root()) {
    // Join the barrier that rank 0 enters after printing the error, so that this abort cannot cut it off.
    catch_exception([&] { all.run_on_all([] {}); });
    abort(1);
  }
  const std::string where = fmt::format("on rank {}: ", all.rank());
  try {
    if (const std::exception_ptr cause = std::current_exception()) std::rethrow_exception(cause);
    throw Error(
        "a library failed where its error cannot be caught, as LibTorch does after a fault of the GPU.");
  } catch (const std::exception& error) {
    current_world->abort_job(SharedError(where + message_of(error), blame_of(error)));
  }
}

void World::abort_job(const Error& error) {
  status_.mark_aborted();
  const std::scoped_lock lock(handlers_mutex_);
  for (const AbortHandler& handler : handlers_) {
    run_with_timeout(std::chrono::seconds(2), [&] { handler(error); });
  }
  abort(exit_status(error));
}

void World::abort(int status) {
  run_with_timeout(std::chrono::seconds(3), [status] {
    const auto lock = lock_mpi();
    int started = 0;
    int size = 1;
    MPI_Initialized(&started);
    if (started != 0) MPI_Comm_size(MPI_COMM_WORLD, &size);
    if (size > 1) MPI_Abort(MPI_COMM_WORLD, status);
  });
  std::_Exit(status);
}

std::string World::library_version() {
  std::array<char, MPI_MAX_LIBRARY_VERSION_STRING> text{};
  int length = 0;
  MPI_Get_library_version(text.data(), &length);
  // MPICH aligns the version with spaces and a tab.
  return fmt::format("{}", fmt::join(split(split(text.data(), ",\n").at(0), " \t"), " "));
}

}  // namespace dtrain::mpi
