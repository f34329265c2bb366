#include "run/data/statistics.hpp"

#include <cmath>

#include "run/data/blocks.hpp"

namespace dtrain::run {
namespace {

constexpr int64_t kMaxMeasuredBytes = 64 << 20;

/// The running mean and variance of some numbers, by Welford's method, and their range.
struct Moments {
  double count = 0;
  double mean = 0;
  double squares = 0;
  double low = std::numeric_limits<double>::infinity();
  double high = -low;
  bool is_flag = true;

  void add(double number, double weight) {
    const double difference = weight * (number - mean);
    count += weight;
    mean += difference / count;
    squares += difference * (number - mean);
    low = std::min(low, number);
    high = std::max(high, number);
    is_flag &= number == 0 || number == 1;
  }

  /// A constant that differs only by float32's rounding is not magnified into noise.
  [[nodiscard]] double deviation(ElementType element) const {
    const double rounding = element == ElementType::float32 ? 0x1p-22 * std::abs(mean) : 0;
    return high - low > rounding && squares > 0 ? std::sqrt(squares / count) : 1;
  }
};

/// Whether an array has the shape of an image, and values that fill much of 0 to 1, or of -1 to 1.
bool is_scaled_image(const std::vector<int64_t>& shape, std::span<const Moments> groups) {
  constexpr int64_t kLeastSide = 4;
  const double low = std::ranges::min(groups, {}, &Moments::low).low;
  const double high = std::ranges::max(groups, {}, &Moments::high).high;
  return std::ranges::count_if(shape, [](int64_t side) { return side >= kLeastSide; }) >= 2 && low >= -1 &&
         high <= 1 && high - low >= 0.5;
}

/// `numbers` are those of some `samples` from `first` on.
void check_none_missing(const Sample& first, size_t field, int64_t samples, std::span<const double> numbers) {
  const std::optional<h5::MissingValues>& missing = first.shard->missing(field);
  if (!missing || std::ranges::none_of(numbers, [&](double number) { return missing->contains(number); })) {
    return;
  }
  // Reading the samples one by one names the first that has missing data.
  for (int64_t i = 0; i < samples; ++i) std::ignore = first.shard->read(field, first.index + i);
}

/// Adds the values of the samples at the positions `block` to `groups`.
void measure_block(const Dataset& data, Range block, double weight, const tasks::Standardization& wanted,
                   const FieldSpec& field, std::span<Moments> groups) {
  while (block.size() > 0) {
    const Sample first = data.at(block.begin);
    const int64_t samples = std::min(block.size(), first.shard->size() - first.index);
    const std::vector<double> numbers =
        first.shard->read_range(wanted.field, {.begin = first.index, .end = first.index + samples}).numbers();
    check_none_missing(first, wanted.field, samples, numbers);
    for (int64_t i = 0; i < std::ssize(numbers); ++i) {
      if (std::isfinite(numbers[i])) {
        groups[(i / wanted.run) % wanted.groups].add(numbers[i], weight);
      } else if (wanted.is_asked_for && !field.layout.ragged) {
        throw InputError("{} has {} in its {}, so that cannot be normalised. Correct the data.",
                         first.shard->place(first.index + (i / product(field.layout.shape))), numbers[i],
                         field.name);
      }
    }
    block.begin += samples;
  }
}

}  // namespace

void measure_field(const DatasetInfo& train, const tasks::Standardization& wanted, DataSpec& spec,
                   const ProgressCallback& on_progress) {
  FieldSpec& field = spec.fields.at(wanted.field);
  std::vector<Moments> groups(wanted.groups);
  for (const DatasetPart& part : train.parts) {
    const int64_t size = part.positions.size();
    const std::vector<Range> blocks =
        blocks_to_read(size, part.field_bytes.at(wanted.field), kMaxMeasuredBytes);
    int64_t read = 0;
    for (const Range block : blocks) read += block.size();
    // A part counts by its share of an epoch, however much of it is read.
    const double weight =
        train.parts.size() == 1 ? 1 : part.weight * static_cast<double>(size) / static_cast<double>(read);
    for (const Range block : blocks) {
      measure_block(*train.data, block.moved_by(part.positions.begin), weight, wanted, field, groups);
      on_progress();
    }
  }

  const bool is_input = !spec.is_target(wanted.field);
  if (is_input && !wanted.is_asked_for &&
      (std::ranges::all_of(groups, &Moments::is_flag) || is_scaled_image(field.layout.shape, groups))) {
    return;
  }
  for (const Moments& group : groups) {
    // A rare category of a one-hot column would become a huge number.
    const bool stays = is_input && group.is_flag;
    field.mean.insert(field.mean.end(), wanted.run, stays ? 0 : group.mean);
    field.deviation.insert(field.deviation.end(), wanted.run,
                           stays ? 1 : group.deviation(field.layout.element));
  }
}

}  // namespace dtrain::run
