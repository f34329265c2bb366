// all-reduce-time METHOD FLOATS REPEATS: prints the slowest rank's seconds for each all-reduce but a first,
// which opens the connections. METHOD is dtrain, or MPI_Iallreduce for MPI's own in-place all-reduce.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "dtrain/core/text.hpp"
#include "dtrain/core/units.hpp"
#include "dtrain/mpi/async_collectives.hpp"
#include "dtrain/mpi/world.hpp"
#include "mpi/library.hpp"

namespace dtrain::mpi {
namespace {

void sum_with_mpi(std::span<float> values, const Group& group) {
  MPI_Request request = MPI_REQUEST_NULL;
  {
    const auto lock = lock_mpi();
    check_mpi(MPI_Iallreduce(MPI_IN_PLACE, values.data(), static_cast<int>(values.size()), MPI_FLOAT, MPI_SUM,
                             MPI_COMM_WORLD, &request));
  }
  group.wait_until([&] { return test_request(request); });
}

void time_sums(bool with_dtrain, int64_t floats, int64_t repeats) {
  const World world;
  const Group& group = world.all();
  AsyncCollectives collectives(group);
  std::vector<float> values(floats);
  for (int64_t repeat = 0; repeat <= repeats; ++repeat) {
    group.run_on_all([&] { std::ranges::fill(values, 1); });
    const Stopwatch watch;
    if (with_dtrain) {
      collectives.start_all_reduce(std::span(values));
      collectives.wait();
    } else {
      sum_with_mpi(values, group);
    }
    const int64_t nanoseconds = group.all_reduce_max(std::llround(watch.seconds() * 1e9));
    group.run_on_all([&] {
      if (std::ranges::count(values, static_cast<float>(group.size())) != floats) {
        throw Error("the sum is wrong.");
      }
    });
    if (group.is_root() && repeat > 0) fmt::print("seconds {}\n", static_cast<double>(nanoseconds) / 1e9);
  }
}

}  // namespace
}  // namespace dtrain::mpi

int main(int argc, char** argv) try {
  using namespace dtrain;
  const std::vector<std::string> words(argv + 1, argv + argc);
  mpi::time_sums(words.at(0) == "dtrain", parse_integer(words.at(1)).value_or(0),
                 parse_integer(words.at(2)).value_or(0));
  return 0;
} catch (const std::exception& error) {
  std::fputs(error.what(), stderr);
  return 1;
}
