#include "dtrain/mpi/async_all_reduce.hpp"

#include <bit>
#include <cmath>
#include <deque>

#include "communicator.hpp"

namespace dtrain::mpi {
namespace {

float to_float(uint16_t half) { return std::bit_cast<float>(uint32_t{half} << 16); }

/// Rounds to the nearest bfloat16, with ties to even.
uint16_t to_bfloat16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  return std::isnan(value) ? 0x7fc0 : (bits + 0x7fff + ((bits >> 16) & 1)) >> 16;
}

// NOLINTNEXTLINE(readability-non-const-parameter): MPI sets the signature.
void add_bfloat16(void* terms, void* totals, int* count, MPI_Datatype* /*type*/) {
  const auto* term = static_cast<const uint16_t*>(terms);
  for (uint16_t& total : std::span(static_cast<uint16_t*>(totals), *count)) {
    total = to_bfloat16(to_float(total) + to_float(*term++));
  }
}

/// The MPI operation that adds bfloat16 numbers. It is created once and never freed.
MPI_Op bfloat16_sum() {
  static MPI_Op operation = [] {
    MPI_Op made = MPI_OP_NULL;
    const auto lock = lock_mpi();
    check_mpi(MPI_Op_create(add_bfloat16, /*commute=*/1, &made));
    return made;
  }();
  return operation;
}

}  // namespace

struct AsyncAllReduce::Requests {
  const Group::Communicator& communicator;
  std::deque<MPI_Request> open;

  template <class T>
  void start(std::span<T> values, MPI_Datatype type, MPI_Op operation) {
    communicator.for_each_block(values, [&](T* first, int count) {
      open.push_back(Group::Communicator::start([&](MPI_Request* request) {
        return MPI_Iallreduce(MPI_IN_PLACE, first, count, type, operation, communicator.comm, request);
      }));
    });
  }
};

AsyncAllReduce::AsyncAllReduce(const Group& group)
    : group_(group.duplicate()),
      requests_(std::make_unique<Requests>(Requests{.communicator = *group_.communicator_})) {}

AsyncAllReduce::~AsyncAllReduce() = default;

void AsyncAllReduce::start(std::span<float> values) { requests_->start(values, MPI_FLOAT, MPI_SUM); }
void AsyncAllReduce::start(std::span<int64_t> values) { requests_->start(values, MPI_INT64_T, MPI_SUM); }
void AsyncAllReduce::start(std::span<Bfloat16> values) {
  requests_->start(values, MPI_UINT16_T, bfloat16_sum());
}

bool AsyncAllReduce::poll() {
  std::deque<MPI_Request>& open = requests_->open;
  while (!open.empty() && test_request(open.front())) {
    open.pop_front();
    group_.rank_status().report_progress();
  }
  return open.empty();
}

void AsyncAllReduce::wait() {
  group_.wait_until([&] { return poll(); });
}

}  // namespace dtrain::mpi
