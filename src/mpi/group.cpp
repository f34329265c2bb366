#include "dtrain/mpi/group.hpp"

#include <numeric>

#include "communicator.hpp"
#include "dtrain/core/units.hpp"
#include "progress.hpp"

namespace dtrain::mpi {
namespace {

using Communicator = Group::Communicator;

constexpr size_t kLongTransfer = size_t{1} << 16;
/// A wait spins for this long, since waking from sleep is slow. After that it sleeps, to free the core.
constexpr double kSpinSeconds = 0.02;
constexpr std::chrono::microseconds kPollInterval{100};
constexpr std::chrono::microseconds kThreadPollInterval{500};

/// Runs the MPI call `call(first, count, request)` on each block of `values`, waiting for each in turn.
template <class T, class Call>
void run_in_blocks(const Communicator& communicator, std::span<T> values, Call call) {
  communicator.for_each_block(values, [&](T* first, int count) {
    communicator.run([&](MPI_Request* request) { return call(first, count, request); },
                     /*spin=*/values.size_bytes() > kLongTransfer);
  });
  communicator.status.block_if_aborted();
  communicator.status.report_progress();
}

template <class T>
void all_reduce(const Communicator& communicator, std::span<T> values, MPI_Datatype type, MPI_Op operation) {
  run_in_blocks(communicator, values, [&](T* first, int count, MPI_Request* request) {
    return MPI_Iallreduce(MPI_IN_PLACE, first, count, type, operation, communicator.comm, request);
  });
}

/// Returns all ranks' values end to end, and the offset of each rank's values followed by the total.
template <class T>
std::pair<std::vector<T>, std::vector<int>> gather_values(const Communicator& communicator,
                                                          std::span<const T> values, MPI_Datatype type) {
  const int count = static_cast<int>(values.size());
  if (communicator.size == 1) return {std::vector<T>(values.begin(), values.end()), std::vector{0, count}};
  std::vector<int> counts(communicator.size);
  communicator.run([&](MPI_Request* request) {
    return MPI_Iallgather(&count, 1, MPI_INT, counts.data(), 1, MPI_INT, communicator.comm, request);
  });
  std::vector<int> starts(communicator.size + 1);
  std::partial_sum(counts.begin(), counts.end(), starts.begin() + 1);
  std::vector<T> all(starts.back());
  communicator.run([&](MPI_Request* request) {
    return MPI_Iallgatherv(values.data(), count, type, all.data(), counts.data(), starts.data(), type,
                           communicator.comm, request);
  });
  return {std::move(all), std::move(starts)};
}

}  // namespace

Communicator::Communicator(MPI_Comm owned, RankStatus& own_status) : comm(owned), status(own_status) {
  if (comm == MPI_COMM_NULL) return;
  const auto lock = lock_mpi();
  MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
  MPI_Comm_rank(comm, &rank);
  MPI_Comm_size(comm, &size);
}

Communicator::~Communicator() {
  // MPI_Comm_free is collective, so skip it during an exception: the other ranks may never call it.
  if (comm == MPI_COMM_WORLD || comm == MPI_COMM_NULL || std::uncaught_exceptions() > 0) return;
  const auto lock = lock_mpi();
  MPI_Comm_free(&comm);
}

void Communicator::wait_until(const std::function<bool()>& is_done, bool spin) const {
  status.set_waiting(true);
  for (const Stopwatch waited; !is_done();) {
    status.block_if_aborted();
    if (ProgressHook::run_all() || spin || (!is_for_thread && waited.seconds() < kSpinSeconds)) {
      std::this_thread::yield();
    } else {
      std::this_thread::sleep_for(is_for_thread ? kThreadPollInterval : kPollInterval);
    }
  }
  status.set_waiting(false);
  status.report_progress();
}

Group::Group(std::unique_ptr<Communicator> communicator) : communicator_(std::move(communicator)) {}
Group Group::single_process(RankStatus& status) {
  return Group(std::make_unique<Communicator>(MPI_COMM_NULL, status));
}
Group::Group(Group&&) noexcept = default;
Group& Group::operator=(Group&&) noexcept = default;
Group::~Group() = default;

int Group::rank() const { return communicator_->rank; }
int Group::size() const { return communicator_->size; }
RankStatus& Group::rank_status() const { return communicator_->status; }

Group Group::duplicate() const {
  MPI_Comm copy = MPI_COMM_NULL;
  communicator_->run(
      [&](MPI_Request* request) { return MPI_Comm_idup(communicator_->comm, &copy, request); });
  return Group(std::make_unique<Communicator>(copy, rank_status()));
}

Group Group::for_thread(RankStatus& status) const {
  const Group copy = duplicate();
  auto moved = std::make_unique<Communicator>(std::exchange(copy.communicator_->comm, MPI_COMM_NULL), status);
  moved->is_for_thread = true;
  return Group(std::move(moved));
}

void Group::all_reduce_sum(std::span<double> values) const {
  all_reduce(*communicator_, values, MPI_DOUBLE, MPI_SUM);
}
void Group::all_reduce_sum(std::span<int64_t> values) const {
  all_reduce(*communicator_, values, MPI_INT64_T, MPI_SUM);
}
void Group::all_reduce_max(std::span<int64_t> values) const {
  all_reduce(*communicator_, values, MPI_INT64_T, MPI_MAX);
}

void Group::all_reduce_xor(std::span<int64_t> values) const {
  all_reduce(*communicator_, values, MPI_INT64_T, MPI_BXOR);
}

int64_t Group::all_reduce_max(int64_t value) const {
  all_reduce_max(std::span(&value, 1));
  return value;
}

std::optional<int> Group::first_rank_where(bool condition) const {
  const auto from_end = static_cast<int>(all_reduce_max(condition ? size() - rank() : 0));
  return from_end == 0 ? std::nullopt : std::optional(size() - from_end);
}

void Group::broadcast(std::span<std::byte> bytes, int from) const {
  run_in_blocks(*communicator_, bytes, [&](std::byte* first, int count, MPI_Request* request) {
    return MPI_Ibcast(first, count, MPI_BYTE, from, communicator_->comm, request);
  });
}

std::string Group::broadcast(std::string text, int from) const {
  text.resize(all_reduce_max(rank() == from ? std::ssize(text) : 0));
  broadcast(std::as_writable_bytes(std::span(text)), from);
  return text;
}

void Group::send(std::span<const std::byte> bytes, int to) const {
  run_in_blocks(*communicator_, bytes, [&](const std::byte* first, int count, MPI_Request* request) {
    return MPI_Isend(first, count, MPI_BYTE, to, 0, communicator_->comm, request);
  });
}

void Group::receive(std::span<std::byte> bytes, int from) const {
  run_in_blocks(*communicator_, bytes, [&](std::byte* first, int count, MPI_Request* request) {
    return MPI_Irecv(first, count, MPI_BYTE, from, 0, communicator_->comm, request);
  });
}

bool Group::has_message_from(int from) const {
  const auto lock = lock_mpi();
  int found = 0;
  check_mpi(MPI_Iprobe(from, 0, communicator_->comm, &found, MPI_STATUS_IGNORE));
  return found != 0;
}

std::string Group::send_to_root(const std::string& bytes, int from) const {
  if (from == 0) return is_root() ? bytes : "";
  auto length = static_cast<int64_t>(bytes.size());
  if (rank() == from) {
    // A synchronous send completes only when received, so many senders' data cannot pile up on the receiver.
    communicator_->run([&](MPI_Request* request) {
      return MPI_Issend(&length, sizeof(length), MPI_BYTE, 0, 0, communicator_->comm, request);
    });
    send(std::as_bytes(std::span(bytes)), 0);
  }
  if (!is_root()) return "";
  receive(std::as_writable_bytes(std::span(&length, 1)), from);
  std::string received(static_cast<size_t>(length), '\0');
  receive(std::as_writable_bytes(std::span(received)), from);
  return received;
}

std::vector<int64_t> Group::all_gather(std::span<const int64_t> values) const {
  return gather_values(*communicator_, values, MPI_INT64_T).first;
}

std::vector<std::string> Group::all_gather(const std::string& text) const {
  const auto [bytes, starts] = gather_values(*communicator_, std::span(text), MPI_BYTE);
  std::vector<std::string> texts(size());
  for (int i = 0; i < size(); ++i) texts[i].assign(bytes.begin() + starts[i], bytes.begin() + starts[i + 1]);
  return texts;
}

void Group::wait_until(const std::function<bool()>& is_done) const {
  communicator_->wait_until(is_done, /*spin=*/true);
}

void Group::run_on_all(const std::function<void()>& work) const { share_failure(catch_exception(work)); }

void Group::run_on_root(const std::function<void()>& work) const {
  share_failure(is_root() ? catch_exception(work) : nullptr);
}

bool Group::run_until_stopped(const std::function<bool()>& wants_to_stop, int64_t job_count,
                              const std::function<void(int64_t)>& run_job) const {
  int64_t done = 0;
  std::exception_ptr failure;
  // The ranks all-reduce two flags: whether any wants to stop, and whether any has jobs left.
  std::array<int, 2> vote{};
  do {
    // Jobs keep running during the all-reduce, so a rank waits for others only when it has no jobs left.
    vote = {failure || wants_to_stop() ? 1 : 0, done < job_count ? 1 : 0};
    MPI_Request voting = Communicator::start([&](MPI_Request* request) {
      return MPI_Iallreduce(MPI_IN_PLACE, vote.data(), 2, MPI_INT, MPI_MAX, communicator_->comm, request);
    });
    for (bool vote_is_in = false; !vote_is_in && !failure && done < job_count;
         vote_is_in = test_request(voting)) {
      failure = catch_exception([&] { run_job(done++); });
      rank_status().report_progress();
      ProgressHook::run_all();
    }
    communicator_->wait_until([&] { return test_request(voting); }, /*spin=*/false);
  } while (vote[0] == 0 && vote[1] != 0);
  share_failure(failure);
  return all_reduce_max(job_count - done) == 0;
}

void Group::share_failure(const std::exception_ptr& failure) const {
  const std::optional<int> failed = first_rank_where(failure != nullptr);
  if (!failed) return;
  const int first = *failed;
  std::string message;
  int64_t blame = 0;
  try {
    if (rank() == first) std::rethrow_exception(failure);
  } catch (const std::exception& error) {
    blame = static_cast<int64_t>(blame_of(error));
    message = (first == 0 ? "" : fmt::format("on rank {}: ", first)) + message_of(error);
  }
  message = broadcast(message, first);
  blame = all_reduce_max(blame);
  Communicator::failure_is_shared = true;
  throw SharedError(message, static_cast<Blame>(blame));
}

}  // namespace dtrain::mpi
