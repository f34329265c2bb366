#include "dtrain/core/json.hpp"

#include "dtrain/core/text.hpp"
#include "support.hpp"

namespace dtrain {
namespace {

TEST(Json, NestingAndKeysPastTheLimitsAreRefused) {
  const auto nested = [](size_t depth) { return std::string(depth, '[') + std::string(depth, ']'); };
  EXPECT_EQ(parse_json(nested(kMaxJsonDepth)).dump(), nested(kMaxJsonDepth));
  EXPECT_TRUE(refuses([&] { parse_json(nested(kMaxJsonDepth + 1)); }, "nested more than 16 deep"));
  EXPECT_TRUE(refuses([&] { parse_json(nested(2'000'000)); }, "nested more than 16 deep"));
  std::string wide = "{";
  for (int i = 0; i < 40'000; ++i) wide += fmt::format("\"{}\": 0,", i);
  EXPECT_TRUE(refuses([&] { parse_json(wide + "\"last\": 0}"); }, "too many keys"));
  EXPECT_TRUE(refuses([] { parse_json("{"); }, "not JSON"));
}

TEST(Printing, NoControlCharacterReachesATerminal) {
  const std::string name = "é\x1b[2J\u009b\x7f\n\u00a0";
  EXPECT_EQ(printable(name + "\xff"), "é\\x1b[2J\\xc2\\x9b\\x7f\n\u00a0\\xff");
  EXPECT_EQ(printable_line("a\tb\n"), "a\\x09b\\x0a");
  EXPECT_EQ(to_json_line(name), "\"é\\u001b[2J\\u009b\\u007f\\n\u00a0\"");
  EXPECT_EQ(parse_json(to_json_line(name)), name);
}

TEST(Json, ATableMayHaveMoreKeysThanAnOrderedObjectButNoNesting) {
  nlohmann::json table;
  for (int i = 0; i < 40'000; ++i) table[std::to_string(i)] = i;
  EXPECT_EQ(parse_json_table(table.dump()), table);
  EXPECT_THROW(parse_json_table(R"({"a": []})"), InputError);
  EXPECT_THROW(parse_json_table("[]"), InputError);
}

}  // namespace
}  // namespace dtrain
