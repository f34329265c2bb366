// reader-rate DATASET COUNT: prints the seconds that one thread takes to read COUNT random samples.
#include <fmt/format.h>

#include "dtrain/core/random.hpp"
#include "dtrain/core/text.hpp"
#include "dtrain/shards/dataset.hpp"

int main(int argc, char** argv) try {
  using namespace dtrain;
  const std::vector<std::string> words(argv + 1, argv + argc);
  const auto data = Dataset::open(words.at(0), {"input", "target"});
  const int64_t count = parse_integer(words.at(1)).value_or(0);
  for (int64_t shard = 0; shard < data->shards(); ++shard) static_cast<void>(data->shard(shard));
  RandomGenerator random(RandomKey().with("reading"));
  size_t bytes = 0;
  const Stopwatch watch;
  for (int64_t i = 0; i < count; ++i) {
    const Sample sample = data->at(random.below(data->size()));
    bytes += sample.read(0).bytes.size() + sample.read(1).bytes.size();
  }
  fmt::print("{} {}\n", watch.seconds(), bytes);
  return 0;
} catch (const std::exception& error) {
  std::fputs(error.what(), stderr);
  return 1;
}
