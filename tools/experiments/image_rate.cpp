// The dtrain loader that the image-loading experiment times against others. It loads as for ImageNet, by
// configs/resnet50.ini, or with --v2 by configs/resnet50-v2.ini.
#include <ATen/ATen.h>
#include <ATen/Parallel.h>

#include <numeric>

#include "common/trials.hpp"
#include "tasks/arrays/mixing.hpp"

namespace dtrain {
namespace {

/// Images are written to their slots in a batch, so that as in training the output does not stay in cache.
constexpr int64_t kBatch = 32;

/// `Number` is float for the normalised pixels that a CPU run gets, or uint8_t for the bytes that a GPU gets.
/// A GPU erases and mixes its images itself, so only floats are erased and mixed here.
template <class Number, bool IsV2>
void serve(const fs::path& shards) {
  at::set_num_threads(1);
  const auto data = Dataset::open(shards, {"input"});
  const int64_t side = IsV2 ? 176 : 224;
  const loader::ImageLoader loader(
      {.train_size = side},
      {.flip = true, .area = 0.08, .policy = IsV2 ? "trivial" : "none", .erase = IsV2 ? 0.1 : 0});
  const tasks::Mixing mixing{.mixup = 0.2, .cutmix = 1, .image = {.width = side, .height = side}};
  const at::Tensor batch = at::empty({kBatch, side, side, 3}, c10::CppTypeToScalarType<Number>::value);
  run_trials(*data, [&](int64_t position, RandomKey key, loader::ImageCache* cache) {
    const int64_t slot = position % kBatch;
    loader.load(data->at(position), 0, key, cache,
                std::span(batch.data_ptr<Number>() + (slot * batch.stride(0)), batch.stride(0)));
    if (!IsV2 || !batch.is_floating_point() || (slot + 1 < kBatch && position + 1 < data->size())) return;
    std::vector<int64_t> positions(slot + 1);
    std::iota(positions.begin(), positions.end(), position - slot);
    std::ignore = mixing.apply(batch.slice(0, 0, slot + 1), 1, mixing.draw(key, positions));
  });
}

}  // namespace
}  // namespace dtrain

int main(int argc, char** argv) {
  std::vector<char*> arguments(argv, argv + argc);
  const auto take = [&](std::string_view flag) { return std::erase(arguments, flag) > 0; };
  const bool as_bytes = take("--bytes");
  const bool is_v2 = take("--v2");
  using dtrain::serve;
  if (is_v2) return dtrain::serve_folder(arguments, as_bytes ? serve<uint8_t, true> : serve<float, true>);
  return dtrain::serve_folder(arguments, as_bytes ? serve<uint8_t, false> : serve<float, false>);
}
