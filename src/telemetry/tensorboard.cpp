#include "dtrain/telemetry/tensorboard.hpp"

#include <boost/crc.hpp>
#include <fmt/format.h>

#include <bit>
#include <chrono>
#include <cmath>

#include "dtrain/core/text.hpp"

namespace dtrain::telemetry {
namespace {

/// Field numbers, and the value of SessionLog.START, from TensorFlow's event.proto and summary.proto.
constexpr uint32_t kWallTime = 1;
constexpr uint32_t kStep = 2;
constexpr uint32_t kFileVersion = 3;
constexpr uint32_t kSummary = 5;
constexpr uint32_t kSessionLog = 7;
constexpr uint32_t kSessionStatus = 1;
constexpr int32_t kStart = 1;
constexpr uint32_t kValue = 1;
constexpr uint32_t kTag = 1;
constexpr uint32_t kSimpleValue = 2;

double wall_time() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

/// TensorBoard reads files in name order. Nodes' clocks may differ, so the launch's number precedes the time.
fs::path next_file(const fs::path& folder) {
  io::make_folder(folder);
  const auto earlier = std::distance(fs::directory_iterator(folder), {});
  return folder / fmt::format("events.out.tfevents.{:06}.{}", earlier + 1, std::llround(wall_time()));
}

std::string little_endian(uint64_t number, int bytes) {
  std::string text;
  for (int i = 0; i < bytes; ++i) text += static_cast<char>(number >> (8 * i));
  return text;
}

std::string varint(uint64_t number) {
  std::string text;
  for (; number >= 0x80; number >>= 7) text += static_cast<char>(number | 0x80);
  return text + static_cast<char>(number);
}

// These four functions encode the protobuf wire types that a scalar event needs.
std::string int_field(uint32_t field, int64_t number) { return varint(field << 3) + varint(number); }
std::string double_field(uint32_t field, double number) {
  return varint((field << 3) | 1) + little_endian(std::bit_cast<uint64_t>(number), 8);
}
std::string bytes_field(uint32_t field, const std::string& bytes) {
  return varint((field << 3) | 2) + varint(bytes.size()) + bytes;
}
std::string float_field(uint32_t field, float number) {
  return varint((field << 3) | 5) + little_endian(std::bit_cast<uint32_t>(number), 4);
}

std::string event_at(int64_t step) { return double_field(kWallTime, wall_time()) + int_field(kStep, step); }

/// Appends TFRecord's masked CRC-32C, which must follow both a record's length and its data.
std::string with_checksum(const std::string& bytes) {
  boost::crc_optimal<32, 0x1edc6f41, 0xffffffff, 0xffffffff, true, true> crc;
  crc.process_bytes(bytes.data(), bytes.size());
  return bytes + little_endian(std::rotr(static_cast<uint32_t>(crc.checksum()), 15) + 0xa282ead8U, 4);
}

}  // namespace

TensorBoardWriter::TensorBoardWriter(const fs::path& folder, int64_t step)
    : file_(next_file(folder), io::File::Mode::append) {
  write_record(event_at(0) + bytes_field(kFileVersion, "brain.Event:2"));
  write_record(event_at(step + 1) + bytes_field(kSessionLog, int_field(kSessionStatus, kStart)));
}

void TensorBoardWriter::write(const Json& event) {
  std::string group = event.at("event");
  if (group != "step" && group != "valid" && group != "quick_valid") return;
  if (group == "step") group = "train";
  if (event.contains("set")) group += "_" + event["set"].get<std::string>();
  std::string summary;
  const auto add = [&](const std::string& prefix, const Json& fields) {
    for (const auto& [name, number] : fields.items()) {
      const std::string tag = fmt::format("{}/{}", prefix, name);
      // TensorBoard abandons the whole file at a tag that is not UTF-8, so such tags are skipped.
      if (!number.is_number() || name == "step" || !std::isfinite(number.get<double>()) || !is_utf8(tag)) {
        continue;
      }
      summary += bytes_field(kValue, bytes_field(kTag, tag) + float_field(kSimpleValue, number.get<float>()));
    }
  };
  add(group, event);
  if (event.contains("time")) add("time", event["time"]);
  write_record(event_at(event.at("step")) + bytes_field(kSummary, summary));
}

void TensorBoardWriter::write_record(const std::string& event) {
  file_.write(with_checksum(little_endian(event.size(), 8)) + with_checksum(event));
}

}  // namespace dtrain::telemetry
