#include "dtrain/loader/loading_rate.hpp"

#include "dtrain/core/units.hpp"
#include "dtrain/loader/detection.hpp"

namespace dtrain::loader {

std::optional<double> measure_loading_rate(const Dataset& data, const LoadingBenchmark& benchmark,
                                           const ProgressCallback& on_progress) {
  const Sample first = data.at(0);
  std::vector<size_t> fields;
  for (size_t field = 0; field < first.shard->field_count(); ++field) {
    if (first.shard->layout(field).encoded) fields.push_back(field);
  }
  if (fields.empty()) return std::nullopt;
  const int64_t side = benchmark.image.side(/*training=*/true);
  std::vector<uint8_t> pixels(side * side * images::kChannels);
  const auto measure = [&](const auto& load) {
    RandomGenerator random(benchmark.key);
    int64_t samples = 0;
    const Stopwatch watch;
    for (; samples == 0 || watch.seconds() < benchmark.seconds; ++samples) {
      load(data.at(random.below(data.size())), benchmark.key.with(samples));
      on_progress();
    }
    return static_cast<double>(samples) / watch.seconds();
  };
  if (benchmark.for_detection) {
    const detection::LayoutBuilder builder(benchmark.image, benchmark.augment);
    return measure([&](const Sample& sample, RandomKey key) {
      const detection::FrameLayout layout = builder.augmented(sample, data, key, /*may_mosaic=*/true);
      pixels.assign(layout.frame.bytes(), detection::kPadValue);
      detection::render(layout, nullptr,
                        {.pixels = pixels.data(), .stride = layout.frame.width * images::kChannels});
    });
  }
  const ImageLoader loader(benchmark.image, benchmark.augment);
  return measure([&](const Sample& sample, RandomKey key) {
    for (const size_t field : fields) loader.load(sample, field, key, nullptr, pixels);
  });
}

}  // namespace dtrain::loader
