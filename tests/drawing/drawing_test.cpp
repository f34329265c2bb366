#include <set>

#include "drawing/text_line.hpp"
#include "dtrain/core/normal_forms.hpp"
#include "dtrain/core/random.hpp"
#include "dtrain/core/text.hpp"
#include "support.hpp"

namespace dtrain::drawing {
namespace {

constexpr Colour kPlainGrey = {100, 100, 100};

images::Image plain_image(images::Size size, Colour colour = kPlainGrey) {
  images::Image image(size);
  fill(image, {.size = size}, colour);
  return image;
}

Colour colour_at(const images::Image& image, int64_t x, int64_t y) {
  const uint8_t* pixel = image.view().row(y) + (x * images::kChannels);
  return {pixel[0], pixel[1], pixel[2]};
}

int64_t count_of_colour(const images::Image& image, Colour colour) {
  int64_t count = 0;
  for (int64_t i = 0; i < image.size().width * image.size().height; ++i) {
    count += colour_at(image, i % image.size().width, i / image.size().width) == colour ? 1 : 0;
  }
  return count;
}

std::string shown_name(const std::string& name, int64_t width = 1000, bool is_shared = false) {
  return to_nfc(
      TextLine::of_class({.label = 5, .text = name, .is_shared = is_shared}, " 0.50", 11, width).text());
}

TEST(Font, EveryLetterLooksUnlikeAllOthersAtTheSmallestSize) {
  std::string letters = "àáâãäåāăąçćčđèéêëėęěğìíîïıłñńňòóôõöøőřśşšșßţťùúûüůűýÿźżžæœÄÖÜÉÅØŁĐÆŒạ…";
  for (char letter = '!'; letter <= '~'; ++letter) letters += letter;
  std::set<std::string> looks;
  for (const std::string_view letter : split_characters(letters)) {
    const TextLine line(letter, 11);
    EXPECT_EQ(to_nfc(line.text()), letter);
    images::Image image = plain_image({.width = 24, .height = 24}, kWhite);
    line.draw(image, 0, 0, kBlack);
    std::string dark;
    for (int64_t i = 0; i < int64_t{24} * 24; ++i) {
      dark += colour_at(image, i % 24, i / 24)[0] < 160 ? '#' : ' ';
    }
    EXPECT_TRUE(dark.find('#') != std::string::npos && looks.insert(dark).second) << letter;
  }
}

TEST(ClassNames, GetTheirLabelIfTheyCannotBeShownAsTheyAre) {
  EXPECT_EQ(shown_name("Zürich café"), "Zürich café 0.50");
  EXPECT_EQ(shown_name("ｃａｔ"), "cat 0.50");
  EXPECT_EQ(shown_name("T恤衫"), "T? #5 0.50");
  EXPECT_EQ(shown_name("кошка и кот"), "#5 0.50");
  EXPECT_EQ(shown_name("phở"), "pho? #5 0.50");
  EXPECT_EQ(shown_name(""), "#5 0.50");
  EXPECT_EQ(shown_name("a\n\xff\u202c"), "a? #5 0.50");
  EXPECT_EQ(shown_name("crane", 1000, /*is_shared=*/true), "crane #5 0.50");
  EXPECT_EQ(shown_name(std::string(100'000, 'a') + "z"), std::string(22, 'a') + "…aaaaaaaaaz #5 0.50");
  EXPECT_EQ(shown_name("hippopotamus", 10), "#5 0.50");
  const std::vector<std::string> names = {"crane", "cat", "crane"};
  EXPECT_TRUE(ClassName::of(2, names).is_shared);
  EXPECT_FALSE(ClassName::of(1, names).is_shared);
  EXPECT_EQ(ClassName::of(7, names).text, "");
}

TEST(Tags, HaveTheContrastOfWcagOnEveryClassesColour) {
  const auto luminance = [](Colour colour) {
    const auto linear = [](double level) {
      return level < 11 ? level / 3295 : std::pow((level + 14) / 269, 2.4);
    };
    return (0.2126 * linear(colour[0])) + (0.7152 * linear(colour[1])) + (0.0722 * linear(colour[2])) + 0.05;
  };
  for (int64_t label = 0; label < 7; ++label) {
    const double ratio = luminance(box_colour(label)) / luminance(ink_on(box_colour(label)));
    EXPECT_GE(std::max(ratio, 1 / ratio), 4.5) << label;
  }
}

TEST(Tags, OfBoxesInOnePlaceDoNotCoverEachOther) {
  const Box box{.left = 100, .top = 100, .width = 100, .height = 100};
  const std::vector<Object> objects = {{.box = box, .name = {0, "first"}},
                                       {.box = box, .name = {1, "second"}}};
  const images::Image image = draw_objects(plain_image({.width = 300, .height = 300}), objects);
  EXPECT_EQ(colour_at(image, 100, 90), box_colour(0));
  EXPECT_EQ(colour_at(image, 110, 102), box_colour(1));
  EXPECT_EQ(colour_at(image, 199, 150), box_colour(0));
}

TEST(Masks, AreTintedColumnByColumnInTheEnlargedImage) {
  // Of 4 by 2 pixels, the mask has the lower one of the second column, and the third column.
  const std::vector<Object> objects = {
      {.box = {.width = 4, .height = 2}, .name = {0, "a"}, .mask_runs = {3, 3, 2}}};
  const images::Image image = draw_objects(plain_image({.width = 4, .height = 2}), objects);
  ASSERT_EQ(image.size(), (images::Size{.width = 256, .height = 128}));
  std::string tinted;
  for (int64_t i = 0; i < 8; ++i) {
    tinted += colour_at(image, 32 + (64 * (i % 4)), 32 + (64 * (i / 4))) == kPlainGrey ? '.' : '#';
  }
  EXPECT_EQ(tinted, "..#..##.");
}

TEST(Objects, OfAnyPlaceAndSizeGetANameInAnImageOfAnySize) {
  RandomGenerator random{RandomKey(3)};
  const std::array<int64_t, 5> sides = {1, 7, 40, 300, 700};
  const std::array<double, 8> edges = {-1e300, -5, 0, 0.4, 30, 299.6, 1e300, NAN};
  const auto edge = [&] { return edges.at(random.below(edges.size())); };
  for (size_t i = 0; i < sides.size() * sides.size(); ++i) {
    const images::Size size{.width = sides.at(i % sides.size()), .height = sides.at(i / sides.size())};
    const std::vector<Object> objects = {
        {.box = {edge(), edge(), edge(), edge()},
         .name = {3, "yellow"},
         .score = 0.5,
         .mask_runs = {random.below(50), random.below(50), -1, INT64_MAX / 2}}};
    const images::Image image = draw_objects(plain_image(size, kWhite), objects);
    EXPECT_GT(count_of_colour(image, box_colour(3)), 400) << size.width << " by " << size.height;
  }
}

TEST(Sheet, HasEveryPixelOfImagesOfDifferentSizes) {
  std::vector<LabelledImage> samples;
  for (int64_t i = 1; i <= 7; ++i) {
    const Colour colour = {255, 0, static_cast<uint8_t>(i)};
    samples.push_back({.image = plain_image({.width = 8 - i, .height = i + 1}, colour),
                       .title = std::string(500, 'w'),
                       .captions = std::vector<LabelledImage::Caption>(
                           i % 3, {.name = ClassName{0, std::string(99, 'w')}})});
  }
  const images::Image sheet = draw_sheet(std::move(samples));
  for (int64_t i = 1; i <= 7; ++i) {
    EXPECT_EQ(count_of_colour(sheet, {255, 0, static_cast<uint8_t>(i)}), (8 - i) * (i + 1) * 24 * 24) << i;
  }
}

}  // namespace
}  // namespace dtrain::drawing
