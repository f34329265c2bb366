#include "run/data/blocks.hpp"

#include <algorithm>

#include "dtrain/core/random.hpp"

namespace dtrain::run {

// Checkpoints hold a hash of the blocks that this function chooses, so its choice must never change.
std::vector<Range> blocks_to_read(int64_t samples, int64_t bytes, int64_t budget) {
  constexpr int64_t kBlockBytes = 256 << 10;
  constexpr int64_t kMaxParts = 256;
  const int64_t sample_bytes = std::max<int64_t>(bytes / samples, 1);
  const int64_t block = std::max<int64_t>(kBlockBytes / sample_bytes, 1);
  std::vector<Range> blocks;
  if (bytes <= budget) {
    for (int64_t first = 0; first < samples; first += block) {
      blocks.push_back({.begin = first, .end = std::min(first + block, samples)});
    }
    return blocks;
  }
  const int64_t parts = std::clamp<int64_t>(budget / (block * sample_bytes), 1, std::min(kMaxParts, samples));
  RandomGenerator random(RandomKey().with("blocks"));
  for (int64_t i = 0; i < parts; ++i) {
    const Range part = split_range(samples, i, parts);
    const int64_t size = std::min(block, part.size());
    const int64_t first = part.begin + random.below(part.size() - size + 1);
    blocks.push_back({.begin = first, .end = first + size});
  }
  return blocks;
}

}  // namespace dtrain::run
