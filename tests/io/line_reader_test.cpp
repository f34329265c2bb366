#include "dtrain/io/line_reader.hpp"

#include <vector>

#include "dtrain/core/random.hpp"
#include "support.hpp"

namespace dtrain::io {
namespace {

using Lines = std::vector<std::string>;

Lines lines_of(std::string_view bytes) {
  const Scratch scratch;
  LineReader reader(scratch.file("f", bytes));
  Lines lines;
  while (const auto line = reader.next()) lines.push_back(*line);
  return lines;
}

TEST(LineReader, ReadsEveryKindOfLineEnd) {
  for (const char* bytes :
       {"a\n\nb\n", "a\r\n\r\nb\r\n", "a\r\rb\r", "a\n\nb", "\ufeffa\r\r\n\nb", "a\r\rb\r\n", "a\r\rb\n"}) {
    EXPECT_EQ(lines_of(bytes), (Lines{"a", "", "b"})) << bytes;
  }
}

TEST(LineReader, AStrayCarriageReturnDoesNotSplitALine) {
  EXPECT_EQ(lines_of("a\rb\nc\n"), (Lines{"a\rb", "c"}));
}

TEST(LineReader, ReadsUtf16AcrossItsBlocks) {
  const std::vector<std::pair<std::string, std::u16string>> letters = {
      {"a", u"a"}, {"é", u"é"}, {"😀", u"😀"}};
  for (int seed = 0; seed < 8; ++seed) {
    RandomGenerator random{RandomKey(seed)};
    Lines lines(3000);
    std::u16string units = u"\ufeff";
    for (std::string& line : lines) {
      for (int64_t i = random.below(40); i > 0; --i) {
        const auto& [narrow, wide] = letters[random.below(3)];
        line += narrow;
        units += wide;
      }
      units += u"\r\n";
    }
    std::string bytes;
    for (const char16_t unit : units) {
      const auto low = static_cast<char>(unit & 0xff);
      const auto high = static_cast<char>(unit >> 8);
      bytes += seed % 2 == 0 ? std::string{low, high} : std::string{high, low};
    }
    EXPECT_EQ(lines_of(bytes), lines);
  }
}

TEST(LineReader, RefusesDamagedUtf16) {
  // After U+4141 comes half a code unit, a first surrogate with no second, or a second with no first.
  for (const char* bytes : {"\xff\xfe"
                            "AAA",
                            "\xff\xfe"
                            "AAA\xd8",
                            "\xfe\xff"
                            "AA\xd8"
                            "AAA",
                            "\xfe\xff"
                            "AA\xdc"
                            "AAA"}) {
    EXPECT_TRUE(refuses([&] { lines_of(bytes); }, "f begins as UTF-16, but is damaged"));
  }
  const std::string one_full_block = "\xff\xfe" + std::string((1 << 16) - 3, 'A') + "\xd8";
  EXPECT_TRUE(refuses([&] { lines_of(one_full_block); }, "f begins as UTF-16, but is damaged"));
}

TEST(LineReader, NamesTheLineThatItCannotRead) {
  EXPECT_TRUE(refuses([] { lines_of("ok\ncaf\xe9\n"); }, "f:2: 'caf\\xe9' is not UTF-8"));
  EXPECT_TRUE(refuses([] { lines_of(std::string("a\0b\0", 4)); }, "f:1: this is not text"));
  EXPECT_TRUE(refuses([] { lines_of("a\n" + std::string(3 << 20, 'x')); }, "f:2: the line is longer"));
  EXPECT_TRUE(refuses([] { lines_of("\x1f\x8b\x08\x01garbage that is not gzip"); }, "damaged"));
}

}  // namespace
}  // namespace dtrain::io
