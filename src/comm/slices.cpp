#include "dtrain/comm/slices.hpp"

namespace dtrain::comm {

GradientSlices::GradientSlices(std::span<const Range> tensors, int64_t size, int64_t least, int64_t grain)
    : slices_{{.range = {.begin = size, .end = size}}}, slice_of_(tensors.size()) {
  for (size_t i = tensors.size(); i-- > 0;) {
    if (const Range full = slices_.back().range; full.size() >= least) {
      slices_.push_back({.range = {.begin = full.begin, .end = full.begin}});
    }
    slices_.back().range.begin = round_up(tensors[i].begin, grain);
    ++slices_.back().tensors;
    slice_of_[i] = slices_.size() - 1;
  }
}

std::vector<Range> GradientSlices::ranges() const {
  std::vector<Range> ranges;
  for (const Slice& slice : slices_) ranges.insert(ranges.begin(), slice.range);
  return ranges;
}

void GradientSlices::begin_step() {
  next_ = 0;
  for (Slice& slice : slices_) slice.ready_tensors = 0;
}

void GradientSlices::mark_ready(size_t tensor) { ++slices_[slice_of_[tensor]].ready_tensors; }

std::optional<Range> GradientSlices::next_ready() {
  return slices_[next_].ready_tensors == slices_[next_].tensors ? next() : std::nullopt;
}

std::optional<Range> GradientSlices::next() {
  return next_ + 1 < slices_.size() ? std::optional(slices_[next_++].range) : std::nullopt;
}

}  // namespace dtrain::comm
