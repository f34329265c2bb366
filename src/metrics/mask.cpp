#include "dtrain/metrics/mask.hpp"

#include <algorithm>

#include "dtrain/metrics/detection.hpp"

namespace dtrain::metrics {
namespace {

/// Each character is '0' plus five bits of a signed number, lowest first, plus 32 if more bits follow.
void append_run_length(int64_t number, std::string& text) {
  constexpr int64_t kMore = 32;
  for (; number < -kMore / 2 || number >= kMore / 2; number >>= 5) {
    text += static_cast<char>('0' + kMore + (number & (kMore - 1)));
  }
  text += static_cast<char>('0' + (number & (kMore - 1)));
}

}  // namespace

Mask::Mask(int64_t height, int64_t width, std::vector<Range> runs) : height_(height), width_(width) {
  std::ranges::sort(runs, {}, &Range::begin);
  for (const Range run : runs) add(run.within({.end = height * width}));
}

void Mask::add(Range run) {
  if (run.size() <= 0) return;
  if (runs_.empty() || runs_.back().end < run.begin) runs_.push_back({.begin = run.begin, .end = run.begin});
  const int64_t more = std::max<int64_t>(run.end - runs_.back().end, 0);
  runs_.back().end += more;
  area_ += more;
}

void Mask::append(int64_t column, int64_t top, std::span<const uint8_t> pixels) {
  for (auto end = pixels.begin(); end != pixels.end();) {
    const auto begin = std::find_if(end, pixels.end(), [](uint8_t pixel) { return pixel != 0; });
    end = std::find(begin, pixels.end(), 0);
    add(Range{.begin = begin - pixels.begin(), .end = end - pixels.begin()}.moved_by((column * height_) +
                                                                                     top));
  }
}

double Mask::iou(const Mask& truth, bool crowd) const {
  int64_t shared = 0;
  for (auto own = runs_.begin(), other = truth.runs_.begin();
       own != runs_.end() && other != truth.runs_.end(); ++(own->end < other->end ? own : other)) {
    shared += own->within(*other).size();
  }
  return metrics::iou(static_cast<double>(shared), static_cast<double>(area_),
                      static_cast<double>(truth.area_), crowd);
}

std::string Mask::counts() const {
  // Runs of background and of the object alternate, and the first is of background even if it is empty.
  std::vector<int64_t> lengths;
  int64_t done = 0;
  for (const Range run : runs_) {
    lengths.insert(lengths.end(), {run.begin - done, run.size()});
    done = run.end;
  }
  if (done < height_ * width_) lengths.push_back((height_ * width_) - done);
  std::string text;
  // From the fourth run on, the number is the difference from the run two places before.
  for (size_t i = 0; i < lengths.size(); ++i) {
    append_run_length(lengths[i] - (i > 2 ? lengths[i - 2] : 0), text);
  }
  return text;
}

}  // namespace dtrain::metrics
