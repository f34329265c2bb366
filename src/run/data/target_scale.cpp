#include <algorithm>
#include <cmath>

#include "dtrain/core/error.hpp"
#include "dtrain/run/dataset_info.hpp"

namespace dtrain {

void measure_targets(const Dataset& data, FieldSpec& target, const Group& group) {
  constexpr int64_t kBlockBytes = 4 << 20;
  const int64_t targets = target.targets();
  const int64_t values = product(target.layout.shape);
  // Sum the differences from the first sample, so that a large mean does not swamp a small variance.
  std::vector<double> origin;
  group.together([&] { origin = data.at(0).read(kTarget).numbers(); });
  std::vector<double> sums(data.shards() * targets * 2);
  for_my_shards(data, group, [&](const std::shared_ptr<const Shard>& shard, int64_t index) {
    const int64_t block = ceil_div(kBlockBytes, shard->layout(kTarget).row_bytes());
    for (int64_t first = 0; first < shard->size(); first += block) {
      const std::vector<double> numbers =
          shard->read_range(kTarget, {.begin = first, .end = std::min(first + block, shard->size())})
              .numbers();
      for (int64_t i = 0; i < std::ssize(numbers); ++i) {
        if (!std::isfinite(numbers[i])) {
          throw InputError("{} has {} in its target, so targets cannot be normalised. Correct the data.",
                           shard->place(first + (i / values)), numbers[i]);
        }
        const double difference = numbers[i] - origin[i % targets];
        const int64_t at = 2 * ((index * targets) + (i % targets));
        sums[at] += difference;
        sums[at + 1] += difference * difference;
      }
      group.activity().pulse();
    }
  });
  group.sum(sums);

  const int64_t each = data.size() * (values / targets);
  for (int64_t t = 0; t < targets; ++t) {
    double mean = 0;
    double square = 0;
    for (int64_t index = 0; index < data.shards(); ++index) {
      mean += sums[2 * ((index * targets) + t)] / static_cast<double>(each);
      square += sums[(2 * ((index * targets) + t)) + 1] / static_cast<double>(each);
    }
    const double variance = square - (mean * mean);
    target.mean.push_back(origin[t] + mean);
    target.deviation.push_back(variance > 0 ? std::sqrt(variance) : 1);
  }
}

}  // namespace dtrain
