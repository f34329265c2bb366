#include "dtrain/loader/image_loader.hpp"

#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "dtrain/core/parallel.hpp"
#include "dtrain/images/codec.hpp"
#include "dtrain/loader/detection.hpp"
#include "images/noise.hpp"
#include "shards/write.hpp"
#include "support.hpp"

namespace dtrain::loader {
namespace {

using images::noise;

constexpr int64_t kSamples = 24;
constexpr int64_t kSide = 16;
constexpr images::Size kSmall{.width = 10, .height = 10};

/// A shard of JPEGs of many sizes.
class Images : public testing::Test {
 protected:
  Images() {
    std::vector<std::vector<std::byte>> files(kSamples);
    for (int64_t i = 0; i < kSamples; ++i) {
      files[i] = images::encode_jpeg(noise({.width = 9 + (5 * i), .height = 100 - (3 * i)}, i).view(), 90);
    }
    shards::write_inputs<std::vector<std::byte>>(
        scratch.path() / "shard.h5", {.ragged = true, .element = ElementType::uint8, .encoded = true}, files);
    shard = std::make_shared<shards::Shard>(scratch.path() / "shard.h5", std::vector<std::string>{"input"});
  }

  [[nodiscard]] std::vector<float> loaded(int64_t i, std::optional<RandomKey> key, ImageCache* cache) const {
    std::vector<float> out(kSide * kSide * 3);
    loader.load({.shard = shard, .index = i, .position = i}, 0, key, cache, out);
    return out;
  }

  Scratch scratch;
  std::shared_ptr<const shards::Shard> shard;
  ImageLoader loader{{.size = kSide}, {.flip = true, .area = 0.08}};
};

/// Runs `work` in a new process, and returns its status as waitpid gives it.
int in_child(const std::function<void()>& work) {
  const pid_t child = fork();
  if (child == 0) _exit(catch_exception(work) ? 1 : 0);
  int status = -1;
  waitpid(child, &status, 0);
  return status;
}

int64_t count_cached(const ImageCache& cache, int64_t samples) {
  int64_t count = 0;
  for (int64_t position = 0; position < samples; ++position) count += cache.find(position) ? 1 : 0;
  return count;
}

bool holds(const ImageCache& cache, int64_t position, const images::Image& image) {
  const auto found = cache.find(position);
  return found && same(*found, image.view());
}

TEST_F(Images, BytesForAGpuNormaliseToWhatACpuGetsAndStayInTheirPlace) {
  const ImageConfig usual;
  constexpr int64_t kNumbers = kSide * kSide * 3;
  for (int64_t i = 0; i < kSamples; ++i) {
    const auto key = i % 2 == 0 ? std::nullopt : std::optional(RandomKey(i));
    std::vector<uint8_t> batch(3 * kNumbers, 7);
    const std::span<uint8_t> levels = std::span(batch).subspan(kNumbers, kNumbers);
    loader.load({.shard = shard, .index = i, .position = i}, 0, key, nullptr, levels);
    const std::vector<float> expected = loaded(i, key, nullptr);
    for (size_t at = 0; at < expected.size(); ++at) {
      ASSERT_NEAR(((levels[at] / 255.0) - usual.mean[at % 3]) / usual.std[at % 3], expected[at], 1e-6);
    }
    std::ranges::fill(levels, 7);
    EXPECT_EQ(std::ranges::count(batch, 7), 3 * kNumbers);
  }
}

TEST_F(Images, TheCacheChangesNoBitWhetherRoomyOrFull) {
  for (const int64_t bytes : {100'000, 10'000'000}) {
    const auto cache = ImageCache::create(bytes, kSamples);
    for_each_in_parallel(20 * kSamples, 4, [&](int64_t turn) {
      const int64_t i = turn / 4 % kSamples;
      const auto key = turn % 3 == 0 ? std::nullopt : std::optional(RandomKey(turn));
      EXPECT_EQ(loaded(i, key, cache.get()), loaded(i, key, nullptr)) << turn;
    });
    EXPECT_GT(count_cached(*cache, kSamples), 0);
    EXPECT_EQ(count_cached(*cache, kSamples) == kSamples, bytes > 100'000);
    EXPECT_LE(cache->used_bytes(), bytes);
  }
}

TEST_F(Images, ACachedSampleIsNotRead) {
  const auto cache = ImageCache::create(1'000'000, kSamples);
  const std::vector<float> first = loaded(3, RandomKey(1), cache.get());
  fs::resize_file(shard->path(), 0);
  EXPECT_EQ(loaded(3, RandomKey(1), cache.get()), first);
  EXPECT_NE(loaded(3, RandomKey(2), cache.get()), first);
  EXPECT_TRUE(refuses([&] { return loaded(4, RandomKey(1), cache.get()); }, "cut short"));
}

TEST(ImageCache, ProcessesShareItUntilItIsSealed) {
  const auto cache = ImageCache::create(1000, 3);
  const auto keep_one = [&] { ImageCache::attach(cache->address())->insert(2, noise(kSmall).view()); };
  EXPECT_EQ(in_child(keep_one), 0);
  EXPECT_TRUE(holds(*cache, 2, noise(kSmall)));
  EXPECT_FALSE(cache->find(1));
  EXPECT_TRUE(refuses<Error>([&] { return ImageCache::attach(cache->address() + "1"); }, "no open"));
  cache->seal();
  EXPECT_TRUE(refuses<Error>(keep_one, "no open"));
}

TEST(ImageCache, TheFirstToComeStayAndSmallerOnesFillTheRest) {
  const auto cache = ImageCache::create(700, 5);
  for (const int64_t position : {0, 0, 1, 2}) {
    cache->insert(position, noise(kSmall, count_cached(*cache, 5)).view());
  }
  EXPECT_TRUE(holds(*cache, 0, noise(kSmall, 0)));
  EXPECT_TRUE(holds(*cache, 1, noise(kSmall, 1)));
  EXPECT_FALSE(cache->find(2));
  EXPECT_FALSE(cache->can_insert(3, kSmall));
  EXPECT_TRUE(cache->can_insert(3, {.width = 2, .height = 2}));
}

TEST(ImageCache, AProcessThatDiesWhileItWritesCostsOnlyThatImage) {
  const auto cache = ImageCache::create(1000, 2);
  const int status = in_child([&] {
    // The image's second row is in a page that cannot be read, so the child crashes halfway through copying
    // it.
    const int64_t page = getpagesize();
    auto* pixels =
        static_cast<uint8_t*>(mmap(nullptr, 2 * page, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    mprotect(pixels + page, page, PROT_NONE);
    std::signal(SIGSEGV, [](int) { std::raise(SIGKILL); });
    cache->insert(0, {.pixels = pixels, .size = kSmall, .stride = page});
  });
  ASSERT_TRUE(WIFSIGNALED(status));
  EXPECT_GT(cache->used_bytes(), 0);
  EXPECT_FALSE(cache->find(0));
  cache->insert(1, noise(kSmall).view());
  EXPECT_TRUE(holds(*cache, 1, noise(kSmall)));
}

TEST(ImageCache, NothingIsLeftOfOneWhoseCreatorIsKilled) {
  const Scratch scratch;
  in_child([&] {
    const auto cache = ImageCache::create(1000, 2);
    io::write_atomically(scratch.path() / "address", cache->address());
    std::raise(SIGKILL);
  });
  const std::string address = io::read_file(scratch.path() / "address");
  EXPECT_TRUE(refuses<Error>([&] { return ImageCache::attach(address); }, "cannot reach"));
}

TEST(RandomCrop, LiesInTheImageWhateverItsShape) {
  RandomGenerator random{RandomKey(0)};
  for (int i = 0; i < 20000; ++i) {
    const images::Size size{.width = 1 + random.below(1 << random.below(12)),
                            .height = 1 + random.below(1 << random.below(12))};
    const double area = 0.001 + (0.999 * random.uniform());
    const double aspect = 1 + (3 * random.uniform());
    ASSERT_TRUE(random_crop(size, area, aspect, random).is_inside(size)) << i;
  }
}

TEST(LayoutBuilder, TheLargestFrameHoldsEveryShapeOrAMosaic) {
  // These aspect codes are of images whose heights are half and three quarters of their widths.
  const std::vector<int64_t> shapes = {32, 48};
  const ImageConfig image{.size = 128};
  const detection::LayoutBuilder plain(image, AugmentConfig());
  EXPECT_EQ(plain.largest_frame(shapes).width, 128);
  EXPECT_EQ(plain.largest_frame(shapes).height, 96);
  const detection::LayoutBuilder joining(image, AugmentConfig{.mosaic = 0.5});
  EXPECT_EQ(joining.largest_frame(shapes).height, 128);
  const detection::LayoutBuilder varying({.size = 128, .shorter = 30},
                                         AugmentConfig{.shorter = {48, 60, 36}});
  EXPECT_EQ(varying.largest_frame(shapes).width, 120);
  EXPECT_EQ(varying.largest_frame(shapes).height, 60);
}

TEST(LayoutBuilder, MixupsWeightsHaveTheBetaDistribution) {
  constexpr int kDraws = 40'000;
  for (const int alpha : {1, 2, 32}) {
    RandomGenerator random{RandomKey(alpha)};
    std::vector<double> draws(kDraws);
    for (double& draw : draws) draw = detection::draw_symmetric_beta(random, alpha);
    for (const double limit : {0.1, 0.3, 0.4, 0.45, 0.5, 0.6, 0.9}) {
      // Beta(n, n) is the distribution of the median of 2n - 1 uniform numbers.
      const int count = (2 * alpha) - 1;
      double expected = 0;
      for (int below = alpha; below <= count; ++below) {
        expected += std::tgamma(count + 1) / std::tgamma(below + 1) / std::tgamma(count - below + 1) *
                    std::pow(limit, below) * std::pow(1 - limit, count - below);
      }
      const auto found = std::ranges::count_if(draws, [&](double draw) { return draw < limit; });
      EXPECT_NEAR(static_cast<double>(found) / kDraws, expected, 0.01) << alpha << " " << limit;
    }
  }
}

TEST(Augment, ARandomCropOfArraysIsRefused) {
  EXPECT_TRUE(
      refuses([] { AugmentConfig{.area = 0.5}.check(std::vector<int64_t>{28, 28}); }, "augment.area needs"));
}

}  // namespace
}  // namespace dtrain::loader
