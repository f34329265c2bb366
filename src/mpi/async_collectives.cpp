#include "dtrain/mpi/async_collectives.hpp"

#include <array>
#include <bit>
#include <cmath>
#include <deque>

#include "communicator.hpp"
#include "mpi/exchanges.hpp"
#include "progress.hpp"

namespace dtrain::mpi {
namespace {

/// This many stripes are in flight at once, so that the others' data travels while one is being added.
constexpr int kSlots = 8;
/// The most that an exchange carries each way. Each slot has a buffer of this size, and needs no other.
constexpr int64_t kExchangeBytes = int64_t{480} << 10;
/// Over TCP, Open MPI sends a message of 64 KiB or more only once the receiver has answered. That answer
/// queues behind the receiver's own data, and the link idles. So an exchange travels as shorter messages.
constexpr int64_t kMessageBytes = int64_t{60} << 10;
constexpr int kRequestsInSlot = 2 * ceil_div(kExchangeBytes, kMessageBytes);
constexpr int kRequests = kSlots * kRequestsInSlot;
/// With smaller parts than this, the ring's many rounds would take longer than its data.
constexpr int64_t kLeastRingPartBytes = int64_t{64} << 10;
/// An all-reduce up to this size is all latency, which MPI's own may cut with the network's hardware.
constexpr size_t kTinyBytes = 2048;

float to_float(Bfloat16 half) { return std::bit_cast<float>(static_cast<uint32_t>(half) << 16); }

/// Rounds to the nearest bfloat16, with ties to even.
Bfloat16 to_bfloat16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  return static_cast<Bfloat16>(std::isnan(value) ? 0x7fc0 : (bits + 0x7fff + ((bits >> 16) & 1)) >> 16);
}

float plus(float a, float b) { return a + b; }
Bfloat16 plus(Bfloat16 a, Bfloat16 b) { return to_bfloat16(to_float(a) + to_float(b)); }
/// Wraps on overflow, which is undefined for signed numbers.
int64_t plus(int64_t a, int64_t b) {
  return static_cast<int64_t>(static_cast<uint64_t>(a) + static_cast<uint64_t>(b));
}

template <class T>
void add_into(std::span<T> totals, const std::byte* terms) {
  const auto* term = reinterpret_cast<const T*>(terms);
  for (T& total : totals) total = plus(total, *term++);
}

std::span<std::byte> bytes_in(const AsyncCollectives::Values& values, Range range) {
  return std::visit([&](auto all) { return std::as_writable_bytes(all.subspan(range.begin, range.size())); },
                    values);
}

template <class Action>
void for_each_message(std::span<std::byte> bytes, Action action) {
  for (int64_t at = 0; at < std::ssize(bytes); at += kMessageBytes) {
    action(bytes.data() + at, static_cast<int>(std::min(kMessageBytes, std::ssize(bytes) - at)));
  }
}

template <class T>
Algorithm algorithm_for(Collective collective, std::span<T> values, int ranks) {
  // A ring rounds a sum N - 1 times in a row, which is too often for bfloat16's eight bits of precision.
  if (std::is_same_v<T, Bfloat16> && collective != Collective::all_gather) return Algorithm::halving;
  const auto part_bytes = static_cast<int64_t>(values.size_bytes()) / ranks;
  return part_bytes < kLeastRingPartBytes ? Algorithm::halving : Algorithm::ring;
}

}  // namespace

/// Runs the stripes of all collectives, kSlots at a time. Every rank gives its n-th stripe to slot n modulo
/// kSlots, and a slot's number is the tag of its messages. The oldest unfinished stripe therefore has its
/// slot on every rank, so the ranks cannot deadlock.
class AsyncCollectives::Pipeline {
 public:
  explicit Pipeline(const Group::Communicator& communicator) : communicator_(communicator) {
    requests_.fill(MPI_REQUEST_NULL);
  }
  Pipeline(const Pipeline&) = delete;
  Pipeline& operator=(const Pipeline&) = delete;

  ~Pipeline() {
    // Leak the buffers of abandoned stripes, since MPI may still write to them.
    if (unfinished_stripes_ > 0) std::ignore = buffers_.release();
  }

  template <class T>
  void start(Collective collective, std::span<T> values) {
    if (communicator_.size == 1) return;
    ++started_;
    if constexpr (!std::is_same_v<T, Bfloat16>) {
      if (collective == Collective::all_reduce && values.size_bytes() <= kTinyBytes) {
        return start_tiny(values);
      }
    }
    if (!buffers_) buffers_ = std::make_unique<Buffers>();
    Stripe stripe{.collective = collective,
                  .algorithm = algorithm_for(collective, values, communicator_.size),
                  .count = std::ssize(values),
                  .width = kExchangeBytes / int64_t{sizeof(T)}};
    for (; stripe.offset < ceil_div(stripe.count, communicator_.size); stripe.offset += stripe.width) {
      slots_.at(next_slot_).queue.push_back({.stripe = stripe, .values = values, .number = started_});
      next_slot_ = (next_slot_ + 1) % kSlots;
      ++unfinished_stripes_;
    }
    advance_slots();
  }

  bool poll() {
    // Open MPI reports what one test has moved only at the next, so it takes two idle tests to end a poll.
    for (int idle_tests = 0; unfinished_stripes_ > 0 && idle_tests < 2;) {
      idle_tests = test_messages() ? 0 : idle_tests + 1;
      advance_slots();
    }
    while (!tiny_requests_.empty() && test_request(tiny_requests_.front())) {
      tiny_requests_.pop_front();
      communicator_.status.report_progress();
    }
    return unfinished_stripes_ == 0 && tiny_requests_.empty();
  }

  /// Whether nothing is left but stripes of the last `count` collectives.
  [[nodiscard]] bool has_only_last(int64_t count) const {
    return tiny_requests_.empty() && std::ranges::all_of(slots_, [&](const Slot& slot) {
             return slot.queue.empty() || slot.queue.front().number > started_ - count;
           });
  }

 private:
  using Buffers = std::array<std::array<std::byte, kExchangeBytes>, kSlots>;

  struct QueuedStripe {
    Stripe stripe;
    Values values;
    /// The collective that it is part of, counted from 1.
    int64_t number = 0;
  };

  struct Slot {
    /// The first stripe is the one in flight.
    std::deque<QueuedStripe> queue;
    /// The exchanges that are left of that stripe, in reverse: the last is the one in flight.
    std::vector<Exchange> exchanges;
  };

  template <class T>
  void start_tiny(std::span<T> values) {
    MPI_Datatype type = std::is_same_v<T, float> ? MPI_FLOAT : MPI_INT64_T;
    communicator_.for_each_block(values, [&](T* first, int count) {
      tiny_requests_.push_back(Group::Communicator::start([&](MPI_Request* request) {
        return MPI_Iallreduce(MPI_IN_PLACE, first, count, type, MPI_SUM, communicator_.comm, request);
      }));
    });
  }

  std::span<MPI_Request> requests_of(int slot) {
    return std::span(requests_).subspan(static_cast<size_t>(slot) * kRequestsInSlot, kRequestsInSlot);
  }

  /// Returns whether any message has arrived or left since the last call.
  bool test_messages() {
    std::array<int, kRequests> indices{};
    int ended = 0;
    const auto lock = lock_mpi();
    check_mpi(MPI_Testsome(kRequests, requests_.data(), &ended, indices.data(), MPI_STATUSES_IGNORE));
    return ended != MPI_UNDEFINED && ended > 0;
  }

  void advance_slots() {
    // Begin with the slot that was filled longest ago, so that older stripes tend to be sent first.
    for (int i = 0; i < kSlots; ++i) {
      const int index = (next_slot_ + i) % kSlots;
      if (std::ranges::count(requests_of(index), MPI_REQUEST_NULL) < kRequestsInSlot) continue;
      Slot& slot = slots_.at(index);
      if (!slot.exchanges.empty()) end_exchange(index);
      if (slot.exchanges.empty()) begin_stripe(slot);
      if (!slot.exchanges.empty()) begin_exchange(index);
    }
  }

  void begin_stripe(Slot& slot) {
    while (!slot.queue.empty()) {
      slot.exchanges = exchanges_of(slot.queue.front().stripe, communicator_.rank, communicator_.size);
      std::ranges::reverse(slot.exchanges);
      if (!slot.exchanges.empty()) return;
      end_stripe(slot);
    }
  }

  void end_stripe(Slot& slot) {
    slot.queue.pop_front();
    --unfinished_stripes_;
  }

  void begin_exchange(int index) {
    const Slot& slot = slots_.at(index);
    const Exchange& exchange = slot.exchanges.back();
    std::span<std::byte> in = bytes_in(slot.queue.front().values, exchange.received);
    if (exchange.adds) in = std::span(buffers_->at(index)).first(in.size());
    MPI_Request* request = requests_of(index).data();
    const auto lock = lock_mpi();
    for_each_message(in, [&](std::byte* first, int count) {
      check_mpi(MPI_Irecv(first, count, MPI_BYTE, exchange.from, index, communicator_.comm, request++));
    });
    const std::span<std::byte> out = bytes_in(slot.queue.front().values, exchange.sent);
    for_each_message(out, [&](std::byte* first, int count) {
      // One synchronous send keeps this rank from running ahead, and piling data up inside the receiver's
      // MPI.
      const auto send = first == out.data() && std::ssize(out) > kMessageBytes ? MPI_Issend : MPI_Isend;
      check_mpi(send(first, count, MPI_BYTE, exchange.to, index, communicator_.comm, request++));
    });
  }

  void end_exchange(int index) {
    Slot& slot = slots_.at(index);
    if (const Exchange& exchange = slot.exchanges.back(); exchange.adds) {
      const Range range = exchange.received;
      std::visit(
          [&](auto all) { add_into(all.subspan(range.begin, range.size()), buffers_->at(index).data()); },
          slot.queue.front().values);
    }
    slot.exchanges.pop_back();
    if (slot.exchanges.empty()) end_stripe(slot);
    communicator_.status.report_progress();
  }

  const Group::Communicator& communicator_;
  std::array<Slot, kSlots> slots_;
  std::array<MPI_Request, kRequests> requests_{};
  /// Where each slot receives the values that it adds.
  std::unique_ptr<Buffers> buffers_;
  int next_slot_ = 0;
  int64_t started_ = 0;
  int64_t unfinished_stripes_ = 0;
  std::deque<MPI_Request> tiny_requests_;
  ProgressHook hook_{[this] { return !poll(); }};
};

AsyncCollectives::AsyncCollectives(const Group& group)
    : group_(group.duplicate()), pipeline_(std::make_unique<Pipeline>(*group_.communicator_)) {}

AsyncCollectives::~AsyncCollectives() = default;

void AsyncCollectives::start_all_reduce(Values values) {
  std::visit([&](auto all) { pipeline_->start(Collective::all_reduce, all); }, values);
}

void AsyncCollectives::start_reduce_scatter(Values values) {
  std::visit([&](auto all) { pipeline_->start(Collective::reduce_scatter, all); }, values);
}

void AsyncCollectives::start_all_gather(Values values) {
  std::visit([&](auto all) { pipeline_->start(Collective::all_gather, all); }, values);
}

bool AsyncCollectives::poll() { return pipeline_->poll(); }

void AsyncCollectives::wait() {
  group_.wait_until([&] { return poll(); });
}

void AsyncCollectives::wait_until_left(int64_t count) {
  group_.wait_until([&] { return pipeline_->has_only_last(count) || poll(); });
}

}  // namespace dtrain::mpi
