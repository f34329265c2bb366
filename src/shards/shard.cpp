#include "dtrain/shards/shard.hpp"

#include <algorithm>
#include <ranges>

#include "dtrain/audio/compression.hpp"
#include "dtrain/core/error.hpp"
#include "dtrain/core/text.hpp"
#include "dtrain/images/format.hpp"
#include "dtrain/shards/audio_field.hpp"
#include "dtrain/shards/file_contents.hpp"
#include "dtrain/shards/manifest.hpp"
#include "matlab.hpp"

namespace dtrain::shards {
namespace {

/// Whether a ragged byte field holds image files. With no `encoded` attribute, its first bytes decide.
bool holds_images(const h5::Reader& reader, const std::string& name, const h5::Array& values) {
  if (const auto stated = reader.read_attribute("encoded", name)) return *stated != 0;
  std::vector<std::byte> beginning(std::min<size_t>(values.shape()[0], images::kSignatureBytes));
  values.read_rows({.begin = 0, .end = std::ssize(beginning)}, ElementType::uint8, beginning);
  return images::is_decodable(images::format_of(beginning));
}

}  // namespace

Shard::Shard(const fs::path& path, const std::vector<std::string>& fields)
    : reader_(path), file_(path, io::File::Mode::read) {
  const std::optional<int64_t> version = shard_version(reader_);
  versioned_ = version.has_value();
  if (version && *version > kAudioShardVersion) {
    throw InputError("{} has format version {}, and this dtrain reads up to {}. Use a newer dtrain.",
                     path.string(), *version, kAudioShardVersion);
  }
  // The stored texts belong to `target`, so ignore them if a reverse model reads that field as its input.
  const bool ends_in_target = !fields.empty() && (fields.back() == "target" || fields.back() == "/target");
  has_target_texts_ = versioned_ && ends_in_target && reader_.is_group("wording");
  for (const std::string& name : fields) fields_.push_back(open_field(name));
  orient_matlab_fields();
  for (const Field& field : fields_) {
    check_index(field);
    size_ = fields_.front().size();
    if (field.size() != size_) {
      throw InputError("{}: '{}' has {}, but '{}' has {}. Every field needs one entry for each sample.",
                       path.string(), fields.front(), pluralize(size_, "sample"), field.name,
                       with_commas(field.size()));
    }
  }
}

std::vector<std::string> Shard::fields_in(const fs::path& path) {
  return FileContents(h5::Reader(path)).fields();
}

std::vector<std::string> Shard::sample_fields(const fs::path& path) {
  const FileContents contents{h5::Reader(path)};
  const std::vector<int64_t> counts = contents.likeliest_sample_counts();
  if (counts.size() == 1) return contents.fields_with_samples(counts.front());
  if (counts.empty()) {
    throw InputError(
        "{} has no field: no dataset of numbers whose first axis could count the samples. "
        "dtrain-shard inspect shows what it holds.",
        path.string());
  }
  std::vector<std::string> choices;
  choices.reserve(counts.size());
  for (const int64_t count : counts) {
    choices.push_back(
        fmt::format("{} ({})", with_commas(count), join(contents.fields_with_samples(count), ", ")));
  }
  throw InputError(
      "{}: its fields do not agree on the number of samples, which may be {}. Set data.fields to "
      "those that the model needs.",
      path.string(), join(choices, " or "));
}

Shard::Field Shard::open_field(const std::string& name) const {
  const bool ragged = is_ragged_field(reader_, name);
  if (!ragged && !reader_.is_array(name)) {
    throw no_such_field(reader_, name, "Name the fields with data.input and data.target.");
  }
  const std::string values = ragged ? name + "/values" : name;
  Field field{.name = name, .values = reader_.open_array(values)};
  const std::vector<int64_t>& shape = field.values.shape();
  if (shape.empty()) {
    throw InputError("{}: '{}' is a single number. Its first axis must count the samples.", path().string(),
                     values);
  }
  field.offsets = ragged ? reader_.read_integers(name + "/offsets") : field.values.offsets();
  field.layout = {.ragged = ragged || !field.offsets.empty(),
                  .shape = {shape.begin() + 1, shape.end()},
                  .element = field.values.element(),
                  .units = field.values.units()};
  field.layout.encoded = field.layout.is_bytes() && holds_images(reader_, name, field.values);
  if (reader_.is_stored_here(values)) field.file_offset = field.values.file_offset();
  if (versioned_ && reader_.is_array("checksum/" + name)) {
    field.checksums.resize(std::max<int64_t>(field.size(), 0));
    reader_.open_array("checksum/" + name)
        .read_all(ElementType::uint32, std::as_writable_bytes(std::span(field.checksums)));
    if (field.layout.is_bytes()) field.audio = AudioField::open(reader_, name, field.size());
  }
  return field;
}

const FieldLayout& Shard::layout(size_t field) const {
  const Field& source = fields_.at(field);
  return source.audio ? source.audio->layout : source.layout;
}

void Shard::orient_matlab_fields() {
  const auto is_from_matlab = [](const Field& field) {
    return field.values.is_from_matlab() && !field.layout.ragged;
  };
  std::vector<std::vector<int64_t>> shapes;
  std::optional<int64_t> samples;
  for (const Field& field : fields_) {
    if (!is_from_matlab(field)) continue;
    shapes.push_back(field.values.shape());
    if (!samples) samples = stated_matlab_samples(reader_.object_info(field.name));
  }
  if (shapes.empty()) return;
  if (!samples) samples = count_matlab_samples(shapes, FileContents(reader_).matlab_shapes());
  for (Field& field : fields_) {
    if (!is_from_matlab(field)) continue;
    const std::vector<int64_t>& shape = field.values.shape();
    const h5::ObjectInfo info = reader_.object_info(field.name);
    const bool has_equal_ends = shape.size() > 1 && shape.front() == shape.back() && shape.front() > 1;
    if (!samples || (has_equal_ends && !stated_matlab_samples(info))) {
      throw InputError(
          "{0}: '{1}' is a MATLAB array of size {2}, and the other arrays do not tell whether its first or "
          "last axis counts the samples. Say which, as in h5writeatt(FILE, '/{1}', 'sample_axis', 'last').",
          path().string(), field.name, shape_text(std::vector(shape.rbegin(), shape.rend())));
    }
    if (shape.front() == *samples && info.sample_axis != "first") continue;
    field.values.reverse_axes();
    field.layout.shape.assign(shape.begin() + 1, shape.end());
    field.file_offset.reset();
  }
}

void Shard::check_written() const {
  check_chunks_written();
  for (const Field& field : fields_) {
    // A target of integers, such as a mask, may well be all zeros.
    const bool may_be_blank = &field != fields_.data() && !is_float(field.layout.element);
    if (!versioned_ && !may_be_blank && !field.values.is_declared_written()) check_no_blank_tail(field);
  }
}

void Shard::check_chunks_written() const {
  if (versioned_) return;
  for (const Field& field : fields_) field.values.check_written();
}

/// HDF5 does not record how much of a contiguous dataset, or of its last chunk, was written. So look for a
/// run of samples at the end that hold only the fill value. They are real if there are such samples
/// elsewhere, unless the run is long and the other samples never hold that value at all.
void Shard::check_no_blank_tail(const Field& field) const {
  constexpr int64_t kProbes = 32;
  constexpr int64_t kLongRun = 4;
  if (size_ < 3 || (!field.layout.ragged && product(field.layout.shape) < 2)) return;
  const double fill = field.values.fill_value();
  if (field.values.missing() && (std::isnan(fill) || field.values.missing()->contains(fill))) return;
  const auto is_fill = [&](double number) {
    return number == fill || (std::isnan(number) && std::isnan(fill));
  };
  const auto value_of = [&](int64_t sample) {
    return read_range(field, {.begin = sample, .end = sample + 1});
  };
  const auto is_blank = [&](int64_t sample) {
    if (!field.layout.ragged) return value_of(sample).all_of(is_fill);
    return !field.values.offsets().empty() && field.offsets[sample] == field.offsets[sample + 1];
  };
  if (!is_blank(size_ - 1) || !is_blank(size_ - 2)) return;
  int64_t run = 2;
  while (2 * run <= size_ && is_blank(size_ - (2 * run)) && is_blank(size_ - (3 * run / 2))) run *= 2;
  const int64_t written = *std::ranges::partition_point(
      std::views::iota(std::max<int64_t>(size_ - (2 * run), 0), size_), std::not_fn(is_blank));
  bool has_other_blanks = false;
  bool is_dense = !field.layout.ragged && size_ - written >= kLongRun;
  for (int64_t probe = 0; probe < kProbes; ++probe) {
    if (written == 0 || !is_blank(written + ((size_ - written) * probe / kProbes))) return;
    const bool is_hole = is_blank(written * probe / kProbes);
    has_other_blanks |= is_hole;
    is_dense = is_dense && (is_hole || value_of(written * probe / kProbes).all_of(std::not_fn(is_fill)));
  }
  // A target with many zeros, such as one of several labels, may be sorted so that those with none come last.
  if ((has_other_blanks || &field != fields_.data()) && !is_dense) return;
  throw InputError(
      "{}: the last {} of the {} in '{}' hold only the fill value, so they seem never to have been written. "
      "Cut the file to its first {}; or if they are real, give the dataset the attribute fully_written.",
      path().string(), with_commas(size_ - written), pluralize(size_, "sample"), field.name,
      with_commas(written));
}

void Shard::check_index(const Field& field) const {
  int64_t max_rows = 1;
  if (field.layout.ragged) {
    const std::vector<int64_t>& offsets = field.offsets;
    const int64_t rows = field.values.shape()[0];
    if (offsets.empty() || offsets.front() != 0 || offsets.back() != rows ||
        !std::ranges::is_sorted(offsets)) {
      throw InputError(
          "{}: '{}/offsets' must rise from 0 to {}, the length of its values, with one entry more than "
          "there are samples.",
          path().string(), field.name, rows);
    }
    for (size_t i = 1; i < offsets.size(); ++i) max_rows = std::max(max_rows, offsets[i] - offsets[i - 1]);
  }
  if (max_rows * field.layout.row_bytes() > kMaxValueBytes) {
    throw InputError(
        "{}: one sample of '{}' is over the limit of 4 GiB. Does its first axis count the samples?",
        path().string(), field.name);
  }
}

int64_t Shard::index_bytes() const {
  size_t bytes = 0;
  for (const Field& field : fields_) {
    bytes += std::span(field.offsets).size_bytes() + std::span(field.checksums).size_bytes();
    if (field.audio) bytes += std::span(field.audio->samples).size_bytes();
    // A field that is not read straight from the file has a chunk cache.
    if (!field.file_offset) {
      bytes += std::min<size_t>(field.values.shape()[0] * field.layout.row_bytes(), h5::Array::kCacheBytes);
    }
  }
  return static_cast<int64_t>(bytes);
}

int64_t Shard::value_bytes(size_t field) const {
  return fields_.at(field).values.shape()[0] * fields_[field].layout.row_bytes();
}

int64_t Shard::compressed_chunk_bytes(size_t field) const {
  return fields_.at(field).values.compressed_chunk_rows() * fields_[field].layout.row_bytes();
}

uint32_t Shard::combined_checksum() const {
  uint32_t whole = 0;
  for (const Field& field : fields_) whole = checksum(std::as_bytes(std::span(field.checksums)), whole);
  return whole;
}

int64_t Shard::length(size_t field, int64_t sample) const {
  const Field& source = fields_.at(field);
  if (source.audio) return source.audio->frames(sample);
  if (source.layout.ragged) return source.offsets[sample + 1] - source.offsets[sample];
  return source.layout.shape.empty() ? 1 : source.layout.shape[0];
}

Value Shard::read(size_t field, int64_t sample) const {
  Value value = read_range(field, {.begin = sample, .end = sample + 1});
  check_checksum(field, sample, value);
  const std::optional<h5::MissingValues>& marks = missing(field);
  if (!marks || value.all_of([&](double number) { return !marks->contains(number); })) return value;
  throw InputError(
      "{} has missing data in '{}'. Convert the file with dtrain-shard hdf5, which leaves such samples out "
      "with --skip-bad, or fills them in with --missing NUMBER.",
      place(sample), fields_[field].name);
}

Value Shard::read_with_nan(size_t field, int64_t sample) const {
  if (!missing(field) || !is_float(layout(field).element)) return read(field, sample);
  return read_range(field, {.begin = sample, .end = sample + 1});
}

std::optional<Value> Shard::read_other(const std::string& name, int64_t sample) const {
  std::unique_lock lock(others_mutex_);
  if (!others_.contains(name)) {
    std::optional<Field> opened;
    if (reader_.is_array(name) || is_ragged_field(reader_, name)) {
      check_index(opened.emplace(open_field(name)));
    }
    others_.emplace(name, std::move(opened));
  }
  const std::optional<Field>& field = others_.at(name);
  lock.unlock();
  if (!field || field->size() != size_) return std::nullopt;
  return read_range(*field, {.begin = sample, .end = sample + 1});
}

void Shard::check_checksum(size_t field, int64_t sample, const Value& value) const {
  // Audio was checked when it was decoded.
  if (audio(field) == nullptr) check_stored(fields_[field], sample, value);
}

void Shard::check_stored(const Field& source, int64_t sample, const Value& value) const {
  if (!source.checksums.empty() && checksum(value.bytes) != source.checksums[sample]) {
    throw InputError(
        "{} is damaged: its '{}' does not match its checksum. Copy the shard again, or make it again.",
        place(sample), source.name);
  }
}

Value Shard::read_range(size_t field, Range samples) const { return read_range(fields_.at(field), samples); }

Value Shard::read_range(const Field& source, Range samples) const {
  if (!source.audio) return read_stored(source, samples);
  Value value{.element = ElementType::float32};
  for (int64_t sample = samples.begin; sample < samples.end; ++sample) {
    const std::vector<float> features =
        source.audio->filterbank.features(decode(source, sample, {.end = source.audio->samples.at(sample)}));
    const std::span<const std::byte> bytes = std::as_bytes(std::span(features));
    value.bytes.insert(value.bytes.end(), bytes.begin(), bytes.end());
  }
  return value;
}

std::vector<float> Shard::read_audio(size_t field, int64_t sample, std::optional<Range> part) const {
  const Field& source = fields_.at(field);
  if (!source.audio) throw Error("'{}' in {} keeps no audio.", source.name, path().string());
  return decode(source, sample, part.value_or(Range{.end = source.audio->samples.at(sample)}));
}

std::vector<float> Shard::decode(const Field& source, int64_t sample, Range part) const {
  const Value stored = read_stored(source, {.begin = sample, .end = sample + 1});
  check_stored(source, sample, stored);
  try {
    return audio::decompress(stored.bytes, part);
  } catch (const InputError& error) {
    throw InputError("{} is damaged: {}. Copy the shard again, or make it again.", place(sample),
                     error.what());
  }
}

Value Shard::read_stored(const Field& source, Range samples) const {
  Range rows = samples;
  if (source.layout.ragged) {
    rows = {.begin = source.offsets.at(samples.begin), .end = source.offsets.at(samples.end)};
  }
  const int64_t row_bytes = source.layout.row_bytes();
  Value value{.element = source.layout.element, .bytes = std::vector<std::byte>(rows.size() * row_bytes)};
  if (source.file_offset) {
    const int64_t stored_bytes = product(source.layout.shape) * source.values.stored_size();
    file_.read_at(*source.file_offset + (rows.begin * stored_bytes),
                  std::span(value.bytes).first(rows.size() * stored_bytes));
    source.values.unpack(value.bytes);
  } else {
    source.values.read_rows(rows, value.element, value.bytes);
  }
  return value;
}

std::string Shard::name(int64_t sample) const { return versioned_ ? text_in("name", sample) : ""; }

std::string Shard::target_text(int64_t sample) const {
  return has_target_texts_ ? text_in("wording", sample) : "";
}

std::string Shard::text_in(const std::string& group, int64_t sample) const {
  std::vector<int64_t> ends(2);
  reader_.open_array(group + "/offsets")
      .read_rows({.begin = sample, .end = sample + 2}, ElementType::int64,
                 std::as_writable_bytes(std::span(ends)));
  const h5::Array text_bytes = reader_.open_array(group + "/values");
  if (ends[0] < 0 || ends[1] < ends[0] || ends[1] > product(text_bytes.shape())) return "";
  std::string text(ends[1] - ends[0], '\0');
  text_bytes.read_rows({.begin = ends[0], .end = ends[1]}, ElementType::uint8,
                       std::as_writable_bytes(std::span(text)));
  return text;
}

std::string Shard::place(int64_t sample) const {
  const std::string known = name(sample);
  return fmt::format("{}: sample {}{}", path().string(), sample,
                     known.empty() ? "" : " (" + excerpt(known) + ")");
}

}  // namespace dtrain::shards
