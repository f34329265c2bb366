#include "dtrain/shards/shard_writer.hpp"

#include "dtrain/audio/compression.hpp"
#include "dtrain/core/error.hpp"
#include "dtrain/shards/audio_field.hpp"

namespace dtrain::shards {

ShardWriter::ShardWriter(const fs::path& path, const FieldLayouts& fields, int64_t samples,
                         std::span<const int64_t> bytes, const std::map<std::string, FieldMetadata>& metadata)
    : writer_(path), entry_{.file = path.filename(), .samples = samples}, fields_(fields.size()) {
  const auto audio_settings = [&](const FieldLayouts::value_type& field) {
    const auto known = metadata.find(field.first);
    return field.second.is_bytes() && known != metadata.end() ? known->second.features : std::nullopt;
  };
  const bool has_audio =
      std::ranges::any_of(fields, [&](const auto& field) { return audio_settings(field).has_value(); });
  writer_.write_attribute("format_version", has_audio ? kAudioShardVersion : kShardFormatVersion);
  for (const auto& [name, layout] : fields) {
    Part& part = add_part(name, layout, bytes[parts_.size()]);
    // Write the attribute even when it is 0, or a reader might mistake the bytes for images by their start.
    if (layout.is_bytes()) writer_.write_attribute("encoded", layout.encoded ? 1 : 0, name);
    if (const std::optional<FeatureSettings> settings = audio_settings({name, layout})) {
      writer_.write_attribute("sample_rate", settings->sample_rate, name);
      writer_.write_attribute("mel_bins", settings->mel_bins, name);
      part.audio_samples =
          Stream{.range = writer_.reserve(name + "/samples", ElementType::int64, std::vector{samples})};
    }
    part.checksum_range = writer_.reserve("checksum/" + name, ElementType::uint32, std::vector{samples});
    part.checksums.reserve(samples);
  }
  const FieldLayout text_bytes{.ragged = true, .element = ElementType::uint8};
  add_part("name", text_bytes, bytes[fields_]);
  if (bytes[fields_ + 1] > 0) add_part("wording", text_bytes, bytes[fields_ + 1]);
}

ShardWriter::Part& ShardWriter::add_part(const std::string& name, const FieldLayout& layout, int64_t bytes) {
  std::vector<int64_t> shape = {bytes / layout.row_bytes()};
  for (const int64_t extent : layout.shape) shape.push_back(extent);
  Part& part = parts_.emplace_back(Part{
      .layout = layout,
      .values = {.range = writer_.reserve(layout.ragged ? name + "/values" : name, layout.element, shape)}});
  if (layout.ragged) {
    part.offsets.range =
        writer_.reserve(name + "/offsets", ElementType::int64, std::vector{entry_.samples + 1});
    append(part.offsets, bytes_of(part.rows));
  }
  return part;
}

void ShardWriter::add(const SampleParts& parts) {
  for (size_t i = 0; i < parts_.size(); ++i) {
    Part& part = parts_[i];
    append(part.values, parts.at(i));
    part.rows += std::ssize(parts[i]) / part.layout.row_bytes();
    if (part.layout.ragged) append(part.offsets, bytes_of(part.rows));
    if (part.audio_samples) {
      const int64_t count = audio::compressed_samples(parts[i]);
      append(*part.audio_samples, bytes_of(count));
    }
    if (i < fields_) part.checksums.push_back(checksum(parts[i]));
  }
}

void ShardWriter::append(Stream& stream, std::span<const std::byte> bytes) {
  constexpr size_t kWriteBufferBytes = size_t{1} << 20;
  stream.buffer.insert(stream.buffer.end(), bytes.begin(), bytes.end());
  if (stream.buffer.size() >= kWriteBufferBytes) flush(stream);
}

void ShardWriter::flush(Stream& stream) {
  const int64_t end = stream.range.begin + std::ssize(stream.buffer);
  if (end > stream.range.end) throw Error("{} was given more than it has room for.", entry_.file);
  writer_.write_at(stream.range.begin, stream.buffer);
  stream.range.begin = end;
  stream.buffer.clear();
}

Manifest::Entry ShardWriter::commit() {
  for (Part& part : parts_) {
    const std::span checksums = std::as_bytes(std::span(part.checksums));
    Stream checksum_stream{.range = part.checksum_range, .buffer = {checksums.begin(), checksums.end()}};
    if (part.audio_samples) flush(*part.audio_samples);
    for (Stream* stream : {&part.values, &part.offsets, &checksum_stream}) {
      flush(*stream);
      if (stream->range.size() > 0) throw Error("{} was given less than it has room for.", entry_.file);
    }
    entry_.checksum = checksum(checksums, entry_.checksum);
  }
  writer_.commit();
  return entry_;
}

}  // namespace dtrain::shards
