#include "dtrain/mpi/group.hpp"

#include <array>
#include <numeric>
#include <thread>

#include "channel.hpp"
#include "dtrain/core/units.hpp"

namespace dtrain {
namespace {

using Channel = Group::Channel;

constexpr size_t kLongTransfer = size_t{1} << 16;
/// A short wait is spun through, since waking takes longer. A long one leaves the core to others.
constexpr double kSpinSeconds = 0.02;
constexpr std::chrono::microseconds kNap{100};

/// Runs `call(first, count, request)` for each piece that MPI can count.
template <class T, class Call>
void in_pieces(const Channel& channel, std::span<T> values, Call call) {
  channel.for_pieces(values, [&](T* first, int count) {
    channel.wait(Channel::start([&](MPI_Request* request) { return call(first, count, request); }),
                 /*spin=*/values.size_bytes() > kLongTransfer);
  });
  channel.activity.hold_if_given_up();
  channel.activity.pulse();
}

template <class T>
void reduce(const Channel& channel, std::span<T> values, MPI_Datatype type, MPI_Op operation) {
  in_pieces(channel, values, [&](T* first, int count, MPI_Request* request) {
    return MPI_Iallreduce(MPI_IN_PLACE, first, count, type, operation, channel.comm, request);
  });
}

void send_to(const Channel& channel, int to, std::span<const char> bytes) {
  const auto length = static_cast<int64_t>(bytes.size());
  // This ends only once it is received, so the bytes of many senders do not pile up at one rank.
  channel.wait(Channel::start([&](MPI_Request* request) {
    return MPI_Issend(&length, 1, MPI_INT64_T, to, 0, channel.comm, request);
  }));
  in_pieces(channel, bytes, [&](const char* first, int count, MPI_Request* request) {
    return MPI_Isend(first, count, MPI_BYTE, to, 0, channel.comm, request);
  });
}

std::string receive_from(const Channel& channel, int from) {
  int64_t length = 0;
  channel.wait(Channel::start([&](MPI_Request* request) {
    return MPI_Irecv(&length, 1, MPI_INT64_T, from, 0, channel.comm, request);
  }));
  std::string bytes(static_cast<size_t>(length), '\0');
  in_pieces(channel, std::span(bytes), [&](char* first, int count, MPI_Request* request) {
    return MPI_Irecv(first, count, MPI_BYTE, from, 0, channel.comm, request);
  });
  return bytes;
}

}  // namespace

Channel::Channel(MPI_Comm owned, Activity& own_activity) : comm(owned), activity(own_activity) {
  if (comm == MPI_COMM_NULL) return;
  const auto lock = lock_mpi();
  MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
  MPI_Comm_rank(comm, &rank);
  MPI_Comm_size(comm, &size);
}

Channel::~Channel() {
  // Freeing is a collective, and after a failure the others may never join it.
  if (comm == MPI_COMM_WORLD || comm == MPI_COMM_NULL || std::uncaught_exceptions() > 0) return;
  const auto lock = lock_mpi();
  MPI_Comm_free(&comm);
}

void Channel::wait_until(const std::function<bool()>& ended, bool spin) const {
  activity.set_waiting(true);
  for (const Stopwatch waited; !ended();) {
    activity.hold_if_given_up();
    if (spin || waited.seconds() < kSpinSeconds) {
      std::this_thread::yield();
    } else {
      std::this_thread::sleep_for(kNap);
    }
  }
  activity.set_waiting(false);
  activity.pulse();
}

Group::Group(std::unique_ptr<Channel> channel) : channel_(std::move(channel)) {}
Group Group::alone(Activity& activity) { return Group(std::make_unique<Channel>(MPI_COMM_NULL, activity)); }
Group::Group(Group&&) noexcept = default;
Group& Group::operator=(Group&&) noexcept = default;
Group::~Group() = default;

int Group::rank() const { return channel_->rank; }
int Group::size() const { return channel_->size; }
Activity& Group::activity() const { return channel_->activity; }

Group Group::duplicate() const {
  MPI_Comm copy = MPI_COMM_NULL;
  channel_->wait(
      Channel::start([&](MPI_Request* request) { return MPI_Comm_idup(channel_->comm, &copy, request); }));
  return Group(std::make_unique<Channel>(copy, activity()));
}

void Group::sum(std::span<double> values) const { reduce(*channel_, values, MPI_DOUBLE, MPI_SUM); }
void Group::sum(std::span<int64_t> values) const { reduce(*channel_, values, MPI_INT64_T, MPI_SUM); }
void Group::max(std::span<int64_t> values) const { reduce(*channel_, values, MPI_INT64_T, MPI_MAX); }

int64_t Group::max(int64_t value) const {
  max(std::span(&value, 1));
  return value;
}

std::optional<int> Group::first_where(bool holds) const {
  const auto from_end = static_cast<int>(max(holds ? size() - rank() : 0));
  return from_end == 0 ? std::nullopt : std::optional(size() - from_end);
}

void Group::broadcast(std::span<std::byte> bytes, int from) const {
  in_pieces(*channel_, bytes, [&](std::byte* first, int count, MPI_Request* request) {
    return MPI_Ibcast(first, count, MPI_BYTE, from, channel_->comm, request);
  });
}

std::string Group::broadcast(std::string text, int from) const {
  text.resize(max(rank() == from ? std::ssize(text) : 0));
  broadcast(std::as_writable_bytes(std::span(text)), from);
  return text;
}

std::string Group::send_to_root(const std::string& bytes, int from) const {
  if (from == 0) return is_root() ? bytes : "";
  if (is_root()) return receive_from(*channel_, from);
  if (rank() == from) send_to(*channel_, 0, bytes);
  return "";
}

std::vector<int64_t> Group::gather(std::span<const int64_t> values) const {
  if (size() == 1) return {values.begin(), values.end()};
  const int mine = static_cast<int>(values.size());
  std::vector<int> counts(size());
  channel_->wait(Channel::start([&](MPI_Request* request) {
    return MPI_Iallgather(&mine, 1, MPI_INT, counts.data(), 1, MPI_INT, channel_->comm, request);
  }));
  std::vector<int> starts(size());
  std::exclusive_scan(counts.begin(), counts.end(), starts.begin(), 0);
  std::vector<int64_t> all(starts.back() + counts.back());
  channel_->wait(Channel::start([&](MPI_Request* request) {
    return MPI_Iallgatherv(values.data(), mine, MPI_INT64_T, all.data(), counts.data(), starts.data(),
                           MPI_INT64_T, channel_->comm, request);
  }));
  return all;
}

std::vector<std::string> Group::gather(const std::string& text) const {
  constexpr int64_t kEnd = -1;
  std::vector<int64_t> mine;
  for (const unsigned char byte : text) mine.push_back(byte);
  mine.push_back(kEnd);
  std::vector<std::string> texts(size());
  auto next = texts.begin();
  for (const int64_t byte : gather(mine)) {
    if (byte == kEnd) {
      ++next;
    } else {
      *next += static_cast<char>(byte);
    }
  }
  return texts;
}

void Group::wait_until(const std::function<bool()>& ended) const {
  channel_->wait_until(ended, /*spin=*/true);
}

void Group::together(const std::function<void()>& work) const { share_failure(attempt(work)); }

void Group::on_root(const std::function<void()>& work) const {
  share_failure(is_root() ? attempt(work) : nullptr);
}

bool Group::together_until(const std::function<bool()>& wants_to_stop, int64_t pieces,
                           const std::function<void(int64_t)>& piece) const {
  int64_t done = 0;
  std::exception_ptr failure;
  // Whether any rank wants to stop, and whether any has work left.
  std::array<int, 2> vote{};
  do {
    // Work goes on while a vote is counted, so no rank waits for another until it has none left.
    vote = {failure || wants_to_stop() ? 1 : 0, done < pieces ? 1 : 0};
    MPI_Request counting = Channel::start([&](MPI_Request* request) {
      return MPI_Iallreduce(MPI_IN_PLACE, vote.data(), 2, MPI_INT, MPI_MAX, channel_->comm, request);
    });
    for (bool counted = false; !counted && !failure && done < pieces; counted = has_ended(counting)) {
      failure = attempt([&] { piece(done++); });
      activity().pulse();
    }
    channel_->wait(counting);
  } while (vote[0] == 0 && vote[1] != 0);
  share_failure(failure);
  return max(pieces - done) == 0;
}

void Group::share_failure(const std::exception_ptr& failure) const {
  const std::optional<int> failed = first_where(failure != nullptr);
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
  blame = max(blame);
  Channel::failure_is_shared = true;
  throw SharedError(message, static_cast<Blame>(blame));
}

}  // namespace dtrain
