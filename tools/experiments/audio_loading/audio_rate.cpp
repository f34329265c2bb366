// The dtrain loader that the audio-loading experiment times against Lhotse's. Each line of standard input,
// "EPOCH NOISE_SHARE SPEC_AUGMENT", asks for one pass over FOLDER/speech, whose CPU seconds are printed.
#include <malloc.h>

#include "../common/trials.hpp"
#include "dtrain/loader/audio_loader.hpp"

namespace dtrain {
namespace {

constexpr int64_t kUtterancesInBatch = 8;

void load_batch(const loader::AudioLoader& loader, const Dataset& data, int64_t first, int64_t epoch,
                std::vector<float>& batch) {
  std::vector<std::vector<float>> rows;
  size_t longest = 0;
  for (int64_t i = first; i < std::min(first + kUtterancesInBatch, data.size()); ++i) {
    longest =
        std::max(longest, rows.emplace_back(loader.load(data.at(i), 0, RandomKey(epoch).with(i))).size());
  }
  batch.assign(rows.size() * longest, 0);
  for (size_t i = 0; i < rows.size(); ++i) std::ranges::copy(rows[i], &batch[i * longest]);
}

void serve_audio(const fs::path& folder) {
  // dtrain gives malloc these settings when it opens its device.
  mallopt(M_MMAP_THRESHOLD, 32 << 20);
  mallopt(M_TRIM_THRESHOLD, 1 << 30);
  const auto speech = Dataset::open(folder / "speech", {"input"});
  const auto noise = std::make_shared<loader::NoiseSet>(
      loader::NoiseSet{.data = Dataset::open(folder / "noise", {"input"})});
  loader::AugmentConfig augment{.speeds = {0.9, 1, 1.1}, .noise = "noise"};
  std::vector<float> batch;
  bool has_spec_augment = false;
  for (int64_t epoch = 0; std::cin >> epoch >> augment.noise_share >> has_spec_augment;) {
    augment.time_warp = has_spec_augment ? 80 : 0;
    augment.freq_masks = has_spec_augment ? 2 : 0;
    augment.time_masks = has_spec_augment ? 10 : 0;
    const loader::AudioLoader loader({.augment = augment, .noise = noise, .bins = 80});
    const double start = thread_seconds();
    for (int64_t first = 0; first < speech->size(); first += kUtterancesInBatch) {
      load_batch(loader, *speech, first, epoch, batch);
    }
    std::cout << thread_seconds() - start << '\n' << std::flush;
  }
}

}  // namespace
}  // namespace dtrain

int main(int argc, char** argv) { return dtrain::serve_folder(std::span(argv, argc), dtrain::serve_audio); }
