#include "dtrain/checkpoint/safetensors.hpp"

#include <array>
#include <bit>

#include "dtrain/core/json.hpp"
#include "support.hpp"

namespace dtrain::checkpoint {
namespace {

testing::AssertionResult is_refused(std::string_view contents, std::string_view words) {
  const Scratch folder;
  return refuses([&] { read_safetensors(folder.file("weights", contents), [] {}); }, words);
}

std::string with_length(const std::string& header) {
  const auto length = std::bit_cast<std::array<char, 8>>(header.size());
  return std::string(length.begin(), length.end()) + header;
}

/// Returns a file with one tensor of three floats, with `changes` applied to its entry in the header.
std::string three_floats(const Json& changes = Json::object()) {
  Json entry = {{"dtype", "F32"}, {"shape", {3}}, {"data_offsets", {0, 12}}};
  entry.update(changes);
  return with_length(to_json_line({{"output.bias", entry}})) + std::string(12, '\0');
}

TEST(Safetensors, FilesThatPeopleGiveInTheirPlaceAreRefusedWithTheRemedy) {
  EXPECT_TRUE(is_refused("", "neither safetensors nor a dtrain checkpoint"));
  EXPECT_TRUE(is_refused("PK\3\4" + std::string(99, '\0'), "safetensors.torch.save_model"));
  EXPECT_TRUE(is_refused("version https://git-lfs.github.com/spec/v1\n", "git lfs pull"));
  EXPECT_TRUE(is_refused(R"({"weight_map": {}})", "save the weights as one file"));
}

TEST(Safetensors, ADamagedFileIsRefused) {
  const std::string whole = three_floats();
  const Scratch folder;
  ASSERT_EQ(read_safetensors(folder.file("whole", whole), [] {}).at(0).second.numel(), 3);

  EXPECT_TRUE(is_refused(whole.substr(0, whole.size() - 1), "cut short"));
  EXPECT_TRUE(is_refused(three_floats({{"shape", {int64_t{1} << 62, 4}}}), "has the shape"));
  EXPECT_TRUE(is_refused(three_floats({{"shape", {-1, -3}}}), "cannot be read as safetensors"));
  EXPECT_TRUE(is_refused(three_floats({{"dtype", "F8_E4M3"}}), "save it as float32"));
  EXPECT_TRUE(is_refused(with_length(std::string(99'999, '[')), "nested more than 8 deep"));
}

}  // namespace
}  // namespace dtrain::checkpoint
