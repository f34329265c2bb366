#include "dtrain/mpi/world.hpp"

#include <mpi.h>
#include <sched.h>

#include <array>
#include <cstdlib>
#include <numeric>
#include <thread>

#include "dtrain/core/error.hpp"
#include "dtrain/core/text.hpp"
#include "dtrain/core/units.hpp"
#include "dtrain/mpi/launch.hpp"

namespace dtrain {
namespace {

/// MPI counts in `int`, and holds a second copy of what it reduces.
constexpr size_t kMostElements = size_t{1} << 24;
/// A short wait is spun through, since waking takes longer. A long one leaves the core to others.
constexpr double kSpinSeconds = 0.02;
constexpr std::chrono::microseconds kNap{100};

void check(int status) {
  if (status == MPI_SUCCESS) return;
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  MPI_Error_string(status, text.data(), &length);
  throw Error("MPI failed: {}. A rank or a link may have gone down.", text.data());
}

/// Not by host name, which containers and emulated nodes share or invent.
MPI_Comm split_by_node(int rank) {
  MPI_Comm node = MPI_COMM_NULL;
  // Under srun, Open MPI 5 takes each unbound task for a node of its own. Slurm knows better.
  if (const auto number = Launch::of_this_process().node()) {
    check(MPI_Comm_split(MPI_COMM_WORLD, static_cast<int>(*number), rank, &node));
  } else {
    check(MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, rank, MPI_INFO_NULL, &node));
  }
  return node;
}

double share_of_cores(const Group& node) {
  cpu_set_t mask;
  CPU_ZERO(&mask);
  sched_getaffinity(0, sizeof mask, &mask);
  std::vector<int64_t> users(CPU_SETSIZE);
  for (size_t core = 0; core < users.size(); ++core) users[core] = CPU_ISSET(core, &mask) ? 1 : 0;
  node.sum(users);
  double cores = 0;
  for (size_t core = 0; core < users.size(); ++core) {
    if (CPU_ISSET(core, &mask)) cores += 1.0 / static_cast<double>(users[core]);
  }
  return cores;
}

}  // namespace

struct Group::Channel {
  explicit Channel(MPI_Comm owned) : comm(owned) {
    MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
    MPI_Comm_rank(comm, &rank);
    MPI_Comm_size(comm, &size);
  }
  Channel(const Channel&) = delete;
  Channel& operator=(const Channel&) = delete;
  ~Channel() {
    // Freeing is a collective, and after a timeout the others may never join it.
    if (comm != MPI_COMM_WORLD && std::uncaught_exceptions() == 0) MPI_Comm_free(&comm);
  }

  /// Starts a non-blocking call, and polls it to its end or to the deadline.
  template <class Start>
  void run(Start start) const {
    MPI_Request request = MPI_REQUEST_NULL;
    check(start(&request));
    const Stopwatch waited;
    for (int done = 0; check(MPI_Test(&request, &done, MPI_STATUS_IGNORE)), done == 0;) {
      const double seconds = waited.seconds();
      if (seconds > timeout) {
        throw Error(
            "waited {} for the other ranks. One of them is frozen, cut off or very slow; if it is only "
            "slow, raise run.timeout.",
            duration_text(seconds));
      }
      // A long transfer moves only while it is polled, so naps are for waits on a peer alone.
      if (seconds < kSpinSeconds || transferring) {
        std::this_thread::yield();
      } else {
        std::this_thread::sleep_for(kNap);
      }
    }
  }

  /// Calls `start(first, count, request)` for each piece that MPI can count.
  template <class T, class Start>
  void in_pieces(std::span<T> values, Start start) {
    transferring = values.size_bytes() > (size_t{1} << 16);
    for (size_t at = 0; size > 1 && at < values.size(); at += kMostElements) {
      const int count = static_cast<int>(std::min(kMostElements, values.size() - at));
      run([&](MPI_Request* request) { return start(values.data() + at, count, request); });
    }
    transferring = false;
  }

  template <class T>
  void reduce(std::span<T> values, MPI_Datatype type, MPI_Op operation) {
    in_pieces(values, [&](T* first, int count, MPI_Request* request) {
      return MPI_Iallreduce(MPI_IN_PLACE, first, count, type, operation, comm, request);
    });
  }

  MPI_Comm comm;
  int rank = 0;
  int size = 1;
  double timeout = 600;
  bool transferring = false;
};

std::exception_ptr attempt(const std::function<void()>& work) {
  try {
    work();
    return nullptr;
  } catch (const std::exception&) {
    return std::current_exception();
  }
}

Group::Group(std::unique_ptr<Channel> channel) : channel_(std::move(channel)) {}
Group::Group(Group&&) noexcept = default;
Group& Group::operator=(Group&&) noexcept = default;
Group::~Group() = default;

int Group::rank() const { return channel_->rank; }
int Group::size() const { return channel_->size; }
double Group::timeout() const { return channel_->timeout; }
void Group::set_timeout(double seconds) { channel_->timeout = seconds; }

Group Group::duplicate() const {
  MPI_Comm copy = MPI_COMM_NULL;
  channel_->run([&](MPI_Request* request) { return MPI_Comm_idup(channel_->comm, &copy, request); });
  Group group(std::make_unique<Channel>(copy));
  group.set_timeout(timeout());
  return group;
}

void Group::sum(std::span<float> values) const { channel_->reduce(values, MPI_FLOAT, MPI_SUM); }
void Group::sum(std::span<double> values) const { channel_->reduce(values, MPI_DOUBLE, MPI_SUM); }
void Group::sum(std::span<int64_t> values) const { channel_->reduce(values, MPI_INT64_T, MPI_SUM); }
void Group::max(std::span<int64_t> values) const { channel_->reduce(values, MPI_INT64_T, MPI_MAX); }

int64_t Group::max(int64_t value) const {
  max(std::span(&value, 1));
  return value;
}

void Group::broadcast(std::span<std::byte> bytes, int from) const {
  channel_->in_pieces(bytes, [&](std::byte* first, int count, MPI_Request* request) {
    return MPI_Ibcast(first, count, MPI_BYTE, from, channel_->comm, request);
  });
}

std::string Group::broadcast(std::string text, int from) const {
  text.resize(max(rank() == from ? std::ssize(text) : 0));
  broadcast(std::as_writable_bytes(std::span(text)), from);
  return text;
}

std::vector<int64_t> Group::gather(std::span<const int64_t> values) const {
  const int mine = static_cast<int>(values.size());
  std::vector<int> counts(size());
  channel_->run([&](MPI_Request* request) {
    return MPI_Iallgather(&mine, 1, MPI_INT, counts.data(), 1, MPI_INT, channel_->comm, request);
  });
  std::vector<int> starts(size());
  std::exclusive_scan(counts.begin(), counts.end(), starts.begin(), 0);
  std::vector<int64_t> all(starts.back() + counts.back());
  channel_->run([&](MPI_Request* request) {
    return MPI_Iallgatherv(values.data(), mine, MPI_INT64_T, all.data(), counts.data(), starts.data(),
                           MPI_INT64_T, channel_->comm, request);
  });
  return all;
}

void Group::together(const std::function<void()>& work) const { share_failure(attempt(work)); }

void Group::on_root(const std::function<void()>& work) const {
  share_failure(is_root() ? attempt(work) : nullptr);
}

void Group::share_failure(const std::exception_ptr& failure) const {
  int first = 0;
  // If the others never come, this rank's own failure says more than the timeout does.
  if (const auto lost =
          attempt([&] { first = size() - static_cast<int>(max(failure ? size() - rank() : 0)); })) {
    std::rethrow_exception(failure ? failure : lost);
  }
  if (first == size()) return;
  std::string message;
  int status = 0;
  try {
    if (rank() == first) std::rethrow_exception(failure);
  } catch (const std::exception& error) {
    status = exit_status(error);
    message = (first == 0 ? "" : fmt::format("on rank {}: ", first)) + message_of(error);
  }
  message = broadcast(message, first);
  throw SharedError(message, static_cast<int>(max(status)));
}

World::World() {
  int provided = 0;
  check(MPI_Init_thread(nullptr, nullptr, MPI_THREAD_FUNNELED, &provided));
  all_ = std::make_unique<Group>(Group(std::make_unique<Group::Channel>(MPI_COMM_WORLD)));
  node_ = std::make_unique<Group>(Group(std::make_unique<Group::Channel>(split_by_node(all_->rank()))));
  int64_t leaders = node_->is_root() ? 1 : 0;
  all_->sum(std::span(&leaders, 1));
  nodes_ = static_cast<int>(leaders);
  cores_ = share_of_cores(*node_);
}

World::~World() {
  node_.reset();
  all_.reset();
  MPI_Finalize();
}

void World::set_timeout(double seconds) {
  all_->set_timeout(seconds);
  node_->set_timeout(seconds);
}

void World::abort(int status) {
  MPI_Abort(MPI_COMM_WORLD, status);
  std::_Exit(status);
}

std::string World::library_version() {
  std::array<char, MPI_MAX_LIBRARY_VERSION_STRING> text{};
  int length = 0;
  MPI_Get_library_version(text.data(), &length);
  return std::string(split(text.data(), ",\n").at(0));
}

}  // namespace dtrain
