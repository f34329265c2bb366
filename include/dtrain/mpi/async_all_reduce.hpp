#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include "dtrain/mpi/group.hpp"

namespace dtrain::mpi {

/// The bits of a bfloat16 number, which are the upper 16 bits of a float32.
enum class Bfloat16 : uint16_t {};

/// In-place all-reduce sums that run on their own communicator while the main thread does other work. All
/// ranks must start the same all-reduces in the same order, and not touch the values until `wait` returns.
class AsyncAllReduce {
 public:
  /// Collective: all ranks must call it.
  explicit AsyncAllReduce(const Group& group);
  ~AsyncAllReduce();

  void start(std::span<float> values);
  void start(std::span<int64_t> values);
  void start(std::span<Bfloat16> values);
  /// Returns whether all started all-reduces are done. Call it often: MPI moves data only inside MPI calls.
  bool poll();
  void wait();

 private:
  struct Requests;

  Group group_;
  std::unique_ptr<Requests> requests_;
};

}  // namespace dtrain::mpi
