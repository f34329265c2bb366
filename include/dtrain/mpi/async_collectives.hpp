#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <variant>

#include "dtrain/mpi/group.hpp"

namespace dtrain::mpi {

/// The bits of a bfloat16 number, which are the upper 16 bits of a float32.
enum class Bfloat16 : uint16_t {};

/// In-place collectives that run on their own communicator while the thread does other work. All ranks must
/// start the same ones in the same order, and not touch the values until `wait` returns.
///
/// Only the thread that constructs the object may use and destroy it. The collectives advance in `poll` and
/// `wait`, and whenever that thread waits in any Group.
class AsyncCollectives {
 public:
  using Values = std::variant<std::span<float>, std::span<int64_t>, std::span<Bfloat16>>;

  /// Collective: all ranks must call it.
  explicit AsyncCollectives(const Group& group);
  /// Abandons unfinished collectives. MPI may still write to their values until the process exits.
  ~AsyncCollectives();

  /// Gives every rank the sum, with the same bits.
  void start_all_reduce(Values values);
  /// Gives rank r the sum of part r, as `split_range` cuts the values. Its other parts become garbage.
  void start_reduce_scatter(Values values);
  /// Gives every rank part r of rank r. A rank's own part is only read.
  void start_all_gather(Values values);
  /// Moves all the data that can move without waiting, and returns whether all collectives are done.
  bool poll();
  void wait();
  /// Waits for all but the `count` collectives that were started last.
  void wait_until_left(int64_t count);

 private:
  class Pipeline;

  Group group_;
  std::unique_ptr<Pipeline> pipeline_;
};

}  // namespace dtrain::mpi
