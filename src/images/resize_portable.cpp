#include <algorithm>
#include <vector>

#include "resize_kernel.hpp"

namespace dtrain::images {
namespace {

using Job = ResizeJob;

int32_t weight_of(const Job::Axis& axis, int64_t pixel, int64_t tap) {
  const int64_t pair = (pixel / Job::kGroup * axis.pairs) + (tap / 2);
  return axis.weights[(((pair * Job::kGroup) + (pixel % Job::kGroup)) * 2) + (tap % 2)];
}

void filter_vertically(const Job& job, int64_t y, std::vector<int32_t>& sums) {
  constexpr int kDropped = Job::kWeightBits - Job::kLevelBits;
  std::ranges::fill(sums, 1 << (kDropped - 1));
  for (int64_t tap = 0; tap < 2 * job.vertical.pairs; ++tap) {
    const int32_t weight = weight_of(job.vertical, y, tap);
    if (weight == 0) continue;
    const uint8_t* row = job.in + ((job.vertical.starts[y] + tap) * job.stride);
    for (size_t i = 0; i < sums.size(); ++i) sums[i] += weight * row[i];
  }
  std::ranges::transform(sums, job.wide, [](int32_t sum) { return static_cast<int16_t>(sum >> kDropped); });
}

void filter_horizontally(const Job& job) {
  constexpr int kDropped = Job::kWeightBits + Job::kLevelBits;
  for (int64_t i = 0; i < 3 * job.horizontal.count; ++i) {
    const int16_t* levels = job.wide + (3 * job.horizontal.starts[i / 3]) + (i % 3);
    int32_t sum = 1 << (kDropped - 1);
    for (int64_t tap = 0; tap < 2 * job.horizontal.pairs; ++tap) {
      sum += weight_of(job.horizontal, i / 3, tap) * levels[3 * tap];
    }
    job.narrow[i] = static_cast<uint8_t>(sum >> kDropped);
  }
}

uint8_t jittered(const Job& job, int64_t i) {
  int32_t eighths = Job::kColorRounding;
  for (int64_t n = 0; n <= 2 * Job::kReach; ++n) {
    const int32_t level = job.narrow[i + n - Job::kReach] << Job::kLevelBits;
    eighths += (level * job.color_weights[(n * ((3 * job.horizontal.count) + Job::kPadding)) + i]) >> 16;
  }
  return static_cast<uint8_t>(std::clamp(eighths >> 3, 0, 255));
}

}  // namespace

// The vertical pass comes first: it works on whole rows, and leaves fewer for the slower horizontal pass.
void resize_portable(const ResizeJob& job) {
  std::vector<int32_t> sums(3 * job.width);
  for (int64_t y = 0; y < job.vertical.count; ++y) {
    filter_vertically(job, y, sums);
    filter_horizontally(job);
    uint8_t* out = job.out + (y * job.out_stride);
    for (int64_t i = 0; i < 3 * job.horizontal.count; ++i) {
      out[i] = job.color_weights == nullptr ? job.narrow[i] : jittered(job, i);
    }
  }
}

}  // namespace dtrain::images
