#include "dtrain/loader/loading_rate.hpp"

#include "dtrain/core/units.hpp"
#include "dtrain/loader/scenes.hpp"

namespace dtrain {

std::optional<double> picture_loading_rate(const Dataset& data, const LoadingTrial& benchmark,
                                           const Pulse& pulse) {
  const Sample first = data.at(0);
  std::vector<size_t> fields;
  for (size_t field = 0; field < first.shard->field_count(); ++field) {
    if (first.shard->layout(field).encoded) fields.push_back(field);
  }
  if (fields.empty()) return std::nullopt;
  std::vector<uint8_t> pixels(benchmark.image.size * benchmark.image.size * images::kChannels);
  const auto measure = [&](const auto& load) {
    Generator random(benchmark.key);
    int64_t samples = 0;
    const Stopwatch watch;
    for (; samples == 0 || watch.seconds() < benchmark.seconds; ++samples) {
      load(data.at(random.below(data.size())), benchmark.key.with(samples));
      pulse();
    }
    return static_cast<double>(samples) / watch.seconds();
  };
  if (benchmark.scenes) {
    const scenes::Composer builder(benchmark.image, benchmark.augment);
    return measure([&](const Sample& sample, RandomKey key) {
      const scenes::Scene layout = builder.augmented(sample, data, key, /*may_mosaic=*/true);
      pixels.assign(layout.frame.bytes(), scenes::kGrey);
      scenes::paint(layout, nullptr,
                    {.pixels = pixels.data(), .stride = layout.frame.width * images::kChannels});
    });
  }
  const PictureLoader loader(benchmark.image, benchmark.augment);
  return measure([&](const Sample& sample, RandomKey key) {
    for (const size_t field : fields) loader.load(sample, field, key, nullptr, pixels);
  });
}

}  // namespace dtrain
