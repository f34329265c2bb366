#include "staged_samples.hpp"

#include "stratify.hpp"

namespace dtrain::convert {

StagedSamples::StagedSamples(ImportContext& context, double by_class)
    : part_files_(context.part_files()),
      parts_(part_count(context.fields())),
      input_(input_part(context.fields())) {
  context.progress().begin("mixing", 2 * std::ssize(part_files_));
  // Count the samples first, since vectors that grow by doubling would need up to three times the memory.
  for (const fs::path& part_file : part_files_) {
    starts_.push_back(starts_.back() + std::ssize(PartFileIndex::read(part_file, parts_).entries));
    context.progress().advance();
  }
  ends_.reserve(starts_.back());
  strata_.reserve(starts_.back());
  sizes_.reserve(starts_.back() * parts_);
  std::vector<uint64_t> contents;
  for (const fs::path& part_file : part_files_) {
    const PartFileIndex tail = PartFileIndex::read(part_file, parts_);
    context.reject_sample(tail.bad_samples);
    context.warnings().add_json(tail.warnings);
    sizes_.insert(sizes_.end(), tail.sizes.begin(), tail.sizes.end());
    for (const PartFileEntry& entry : tail.entries) {
      ends_.push_back(entry.end);
      strata_.push_back(entry.stratum);
      held_out_.push_back(entry.held_out != 0);
      linked_.push_back(entry.linked != 0);
      if (by_class > 0) contents.push_back(entry.content_hash);
    }
    context.progress().advance();
  }
  if (by_class > 0) held_out_ = hold_out_by_class(strata_, contents, by_class);
}

std::vector<int64_t> StagedSamples::samples_in_split(bool held_out) const {
  std::vector<int64_t> samples;
  samples.reserve(std::count(held_out_.begin(), held_out_.end(), held_out));
  for (int64_t sample = 0; sample < size(); ++sample) {
    if (held_out_[sample] == held_out) samples.push_back(sample);
  }
  return samples;
}

std::vector<int64_t> StagedSamples::bytes(std::span<const int64_t> samples) const {
  std::vector<int64_t> totals(parts_);
  for (const int64_t sample : samples) {
    for (size_t part = 0; part < parts_; ++part) totals[part] += sizes_[(sample * parts_) + part];
  }
  return totals;
}

void StagedSamples::read(std::span<const int64_t> samples,
                         const std::function<void(const shards::SampleParts&)>& take) const {
  while (!samples.empty()) {
    const size_t part_file = std::ranges::upper_bound(starts_, samples.front()) - starts_.begin() - 1;
    const size_t within = std::ranges::lower_bound(samples, starts_[part_file + 1]) - samples.begin();
    read_part_file(part_file, samples.first(within), take);
    samples = samples.subspan(within);
  }
}

void StagedSamples::read_part_file(size_t part_file, std::span<const int64_t> samples,
                                   const std::function<void(const shards::SampleParts&)>& take) const {
  // Nearby samples are read in one call, with the bytes between them, which is cheaper than a call each.
  constexpr int64_t kMaxGapBytes = 8 << 10;
  constexpr int64_t kMaxReadBytes = 1 << 20;
  const io::File file(part_files_[part_file], io::File::Mode::read);
  const auto begin_of = [&](int64_t sample) { return sample == starts_[part_file] ? 0 : ends_[sample - 1]; };
  std::vector<std::byte> bytes;
  while (!samples.empty()) {
    const int64_t origin = begin_of(samples.front());
    size_t count = 1;
    while (count < samples.size() && begin_of(samples[count]) - ends_[samples[count - 1]] <= kMaxGapBytes &&
           ends_[samples[count]] - origin <= kMaxReadBytes) {
      ++count;
    }
    const auto length = static_cast<size_t>(ends_[samples[count - 1]] - origin);
    bytes.resize(std::max(bytes.size(), length));
    file.read_at(origin, std::span(bytes).first(length));
    for (const int64_t sample : samples.first(count)) {
      unpack(sample, std::span(bytes).subspan(begin_of(sample) - origin, ends_[sample] - begin_of(sample)),
             take);
    }
    samples = samples.subspan(count);
  }
}

void StagedSamples::unpack(int64_t sample, std::span<const std::byte> stored,
                           const std::function<void(const shards::SampleParts&)>& take) const {
  const std::span sizes = std::span(sizes_).subspan(sample * parts_, parts_);
  const size_t others = std::accumulate(sizes.begin(), sizes.end(), size_t{0}) - sizes[input_];
  const size_t stored_input = stored.size() - others;
  shards::SampleParts parts(parts_);
  for (size_t part = 0; part < parts_; ++part) {
    parts[part] = stored.first(part == input_ ? stored_input : sizes[part]);
    stored = stored.subspan(parts[part].size());
  }
  std::vector<std::byte> file;
  if (linked_[sample]) parts[input_] = file = read_linked_file(parts[input_], sizes[input_]);
  take(parts);
}

}  // namespace dtrain::convert
