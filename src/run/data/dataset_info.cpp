#include "dtrain/run/dataset_info.hpp"

#include <fmt/ranges.h>

#include <cmath>
#include <set>

#include "dtrain/mpi/read_on_root.hpp"
#include "dtrain/sampling/weights.hpp"
#include "image_levels.hpp"
#include "run/data/fingerprint.hpp"
#include "run/data/several_datasets.hpp"

namespace dtrain::run {
namespace {

using ShardPointer = std::shared_ptr<const shards::Shard>;

void add_to_counts(std::span<const double> ids, int64_t bound, std::vector<int64_t>& counts) {
  counts.resize(std::max(std::ssize(counts), bound));
  for (const double id : ids) {
    if (id >= 0) ++counts[static_cast<size_t>(id)];
  }
}

/// Returns one more than the largest class or token id, by reading the field of every sample in the shard.
/// Each id is counted in `counts`, unless that is null.
int64_t count_ids(const ShardPointer& shard, size_t field, Role role, std::vector<int64_t>* counts,
                  mpi::RankStatus& status) {
  const int64_t at_once = samples_at_once(*shard, field);
  double largest = 0;
  for (int64_t first = 0; first < shard->size(); first += at_once) {
    const Range block{.begin = first, .end = std::min(first + at_once, shard->size())};
    bool valid = true;
    const std::vector<double> ids = shard->read_range(field, block).numbers();
    for (const double id : ids) {
      valid &= is_id(id, role, kMaxIds);
      largest = std::max(largest, id);
    }
    // Read a block with a bad id again, a sample at a time, so that the error names the sample.
    for (int64_t i = block.begin; !valid && i < block.end; ++i) {
      read_ids({.shard = shard, .index = i}, field, role, kMaxIds);
    }
    if (valid && counts != nullptr) add_to_counts(ids, static_cast<int64_t>(largest) + 1, *counts);
    status.report_progress();
  }
  return static_cast<int64_t>(largest) + 1;
}

/// A table's whole numbers are stored whether or not they are classes of the training set.
void check_labels(const ShardPointer& shard, size_t field, const FieldSpec& spec) {
  const std::vector<double> numbers = shard->read_range(field, {.end = shard->size()}).numbers();
  for (int64_t i = 0; i < std::ssize(numbers); ++i) {
    if (spec.legend.class_of(numbers[i]).value_or(spec.ids) >= spec.ids) {
      read_label({.shard = shard, .index = i}, field, spec);
    }
  }
}

sampling::LengthHistogram all_gather_histogram(const sampling::LengthHistogram& mine,
                                               const mpi::Group& group) {
  std::vector<int64_t> pairs;
  for (const auto& [length, samples] : mine) pairs.insert(pairs.end(), {length, samples});
  pairs = group.all_gather(pairs);
  sampling::LengthHistogram all;
  for (size_t i = 0; i < pairs.size(); i += 2) all[pairs[i]] += pairs[i + 1];
  return all;
}

/// Rank 0 reads the layout of each field from the first sample's shard.
std::vector<FieldSpec> describe_fields(const Dataset& data, const std::vector<std::string>& fields,
                                       const mpi::Group& group) {
  const Json layouts = mpi::read_on_root(group, [&] {
    Json all = Json::array();
    for (size_t field = 0; field < fields.size(); ++field) {
      const FieldLayout layout = data.at(0).shard->layout(field);
      all.push_back({{"ragged", layout.ragged},
                     {"shape", layout.shape},
                     {"element", layout.element},
                     {"encoded", layout.encoded},
                     {"units", layout.units}});
    }
    return all;
  });
  std::vector<FieldSpec> specs;
  for (size_t field = 0; field < fields.size(); ++field) {
    const Json& layout = layouts.at(field);
    const shards::FieldMetadata legend = data.listing().metadata(fields[field]);
    specs.push_back({.layout = {.ragged = layout.at("ragged"),
                                .shape = layout.at("shape").get<std::vector<int64_t>>(),
                                .element = layout.at("element").get<ElementType>(),
                                .encoded = layout.at("encoded"),
                                .units = layout.at("units")},
                     .legend = legend,
                     .ids = legend.size(),
                     .name = without_leading_slash(fields[field])});
  }
  return specs;
}

void check_fields_fit(const DataSpec& model, const DatasetInfo& set, const shards::Shard& shard) {
  for (size_t field = 0; field < model.fields.size(); ++field) {
    check_field_fits(model.fields[field], set.kind.role(field), shard, field, set.spec.fields[field].legend,
                     model.is_target(field));
  }
}

/// Returns a text that is equal for two shards if `check_fields_fit` cannot tell them apart.
std::string storage_of(const shards::Shard& shard) {
  std::string text;
  for (size_t field = 0; field < shard.field_count(); ++field) {
    const FieldLayout& layout = shard.layout(field);
    text += fmt::format("{} {} {} {} {} {}\n", layout.ragged, layout.shape, name_of(layout.element),
                        name_of(shard.stored_element(field)), layout.encoded, layout.units);
  }
  return text;
}

/// Fills in a DatasetInfo from one pass over this rank's share of the shards.
class Scan {
 public:
  Scan(DatasetInfo& info, const tasks::ConfiguredTask& task, const mpi::Group& group)
      : info_(info), task_(task), group_(group), digests_(info.data->shards()) {}

  void add(const ShardPointer& shard, int64_t index) {
    info_.kind.takes_all_fields() ? shard->check_chunks_written() : shard->check_written();
    const size_t part = info_.part_of(index);
    if (storages_.insert(storage_of(*shard)).second) {
      check_is_like_first(*shard, part);
      info_.notes.distinct_shards.push_back(index);
    }
    add_fields(shard, part);
    add_samples(*shard, index, info_.parts[part].histogram);
    digests_[index] = digest_of(*shard);
  }

  /// Joins what all ranks found. Collective.
  void finish() {
    std::vector<FieldSpec>& specs = info_.spec.fields;
    for (DatasetPart& part : info_.parts) {
      group_.all_reduce_sum(part.field_bytes);
      part.compressed_chunk_bytes = group_.all_reduce_max(part.compressed_chunk_bytes);
      part.histogram = all_gather_histogram(part.histogram, group_);
    }
    for (FieldSpec& spec : specs) spec.ids = group_.all_reduce_max(spec.ids);
    if (info_.kind.has_target()) specs[kTarget].excess_tokens = group_.all_reduce_max(excess_tokens_);
    info_.histogram = info_.weighted_histogram({});
    group_.all_reduce_sum(digests_);
    info_.fingerprint = fingerprint_of(info_, digests_, group_);
  }

 private:
  void check_is_like_first(const shards::Shard& shard, size_t part) const {
    try {
      check_fields_fit(info_.spec, info_, shard);
    } catch (const InputError& error) {
      if (part == 0) throw;
      throw InputError("{} cannot be trained on together with {}, which the model is built for. {}",
                       info_.parts[part].path.string(), info_.parts[0].path.string(), error.what());
    }
  }

  /// A part that does not name its ids must keep to those that another part names.
  void check_has_named_ids(const ShardPointer& shard, size_t field, const DatasetPart& part) const {
    const FieldSpec& spec = info_.spec.fields[field];
    const Role role = info_.kind.role(field);
    const int64_t ids = count_ids(shard, field, role, nullptr, group_.rank_status());
    if (ids <= spec.legend.size()) return;
    throw InputError(
        "{} has the id {} in its field {}, but another dataset in data.train names only {}. Shard {} again "
        "with --like that dataset.",
        shard->path().string(), ids - 1, excerpt(spec.name),
        pluralize(spec.legend.size(), has_classes(role) ? "class" : "token"), part.path.string());
  }

  void add_fields(const ShardPointer& shard, size_t part_index) {
    DatasetPart& part = info_.parts[part_index];
    int64_t chunk_bytes = 0;
    for (size_t field = 0; field < info_.spec.fields.size(); ++field) {
      FieldSpec& spec = info_.spec.fields[field];
      const Role role = info_.kind.role(field);
      if (has_ids(role) && spec.legend.size() == 0) {
        auto* counts =
            field == kTarget && has_classes(role) ? &info_.notes.label_counts[part_index] : nullptr;
        spec.ids = std::max(spec.ids, count_ids(shard, field, role, counts, group_.rank_status()));
      } else if (has_ids(role) && part.legends[field].size() == 0 && !spec.legend.classes_are_values()) {
        check_has_named_ids(shard, field, part);
      }
      part.field_bytes[field] += shard->value_bytes(field);
      chunk_bytes += shard->compressed_chunk_bytes(field);
    }
    part.compressed_chunk_bytes = std::max(part.compressed_chunk_bytes, chunk_bytes);
  }

  void add_samples(const shards::Shard& shard, int64_t index, sampling::LengthHistogram& histogram) {
    const TaskKind& kind = info_.kind;
    const bool keeps_lengths = info_.is_bucketed && info_.shares_buckets();
    std::vector<int32_t> lengths(keeps_lengths ? shard.size() : 0);
    for (int64_t i = 0; i < shard.size(); ++i) {
      const int64_t length = kind.length(shard, i);
      ++histogram[length];
      excess_tokens_ = std::max(excess_tokens_, task_.excess_tokens(shard, i));
      if (keeps_lengths) lengths[i] = static_cast<int32_t>(std::min<int64_t>(length, INT32_MAX));
      if (kind.has_lengths() || kind.has_annotations()) {
        note_longest(shard, i, info_.data->positions(index).begin + i, info_.notes.longest[length]);
      }
    }
    if (keeps_lengths) info_.notes.lengths[index] = std::move(lengths);
  }

  static void note_longest(const shards::Shard& shard, int64_t sample, int64_t position,
                           std::vector<ScanNotes::Longest>& longest) {
    longest.resize(shard.field_count());
    for (size_t field = 0; field < longest.size(); ++field) {
      const int64_t length = shard.length(field, sample);
      if (length > longest[field].length) longest[field] = {.length = length, .position = position};
    }
  }

  DatasetInfo& info_;
  const tasks::ConfiguredTask& task_;
  const mpi::Group& group_;
  std::vector<int64_t> digests_;
  std::set<std::string> storages_;
  int64_t excess_tokens_ = 0;
};

/// Checks a field's labels or tokens against the model's, unless the scan has shown that all are in range.
void check_ids_fit(const FieldSpec& model, const DatasetInfo& other, size_t field, int64_t index) {
  const Role role = other.kind.role(field);
  if (field == kTarget && other.kind.has_one_label() && model.legend.classes_are_values()) {
    check_labels(other.data->shard(index), field, model);
  } else if (has_ids(role) && other.spec.fields[field].ids > model.ids) {
    const ShardPointer shard = other.data->shard(index);
    for (int64_t i = 0; i < shard->size(); ++i) {
      read_ids({.shard = shard, .index = i}, field, role, model.ids);
    }
  }
}

}  // namespace

int64_t DatasetPart::included() const {
  int64_t samples = 0;
  for (const auto& [length, count] : histogram) samples += count;
  return samples;
}

int64_t DatasetPart::uses() const { return sampling::uses_per_epoch(included(), weight); }

size_t DatasetInfo::part_of(int64_t shard) const {
  const auto end_of = [](const DatasetPart& part) { return part.shards.end; };
  return std::ranges::upper_bound(parts, shard, {}, end_of) - parts.begin();
}

sampling::LengthHistogram DatasetInfo::weighted_histogram(std::span<const double> weights) const {
  sampling::LengthHistogram uses;
  for (size_t i = 0; i < parts.size(); ++i) {
    sampling::add_uses(parts[i].histogram, i < weights.size() ? weights[i] : 1, uses);
  }
  return uses;
}

int64_t samples_at_once(const shards::Shard& shard, size_t field) {
  constexpr int64_t kBytesAtOnce = 1 << 19;
  return std::max<int64_t>(shard.size() / ((shard.value_bytes(field) / kBytesAtOnce) + 1), 1);
}

void for_each_local_index(const Dataset& data, const mpi::Group& group,
                          const std::function<void(int64_t)>& action) {
  group.run_on_all([&] {
    const Range mine = split_range(data.shards(), group.rank(), group.size());
    for (int64_t index = mine.begin; index < mine.end; ++index) {
      if (data.positions(index).size() > 0) action(index);
      group.rank_status().report_progress();
    }
  });
}

void for_each_local_shard(const Dataset& data, const mpi::Group& group, const ShardVisitor& action) {
  for_each_local_index(data, group, [&](int64_t index) { action(data.shard(index), index); });
}

DatasetInfo scan_dataset(const fs::path& path, const tasks::ConfiguredTask& task, const mpi::Group& group,
                         const ShardVisitor& also) {
  return scan_datasets({path}, task, group, also);
}

DatasetInfo scan_datasets(const std::vector<fs::path>& paths, const tasks::ConfiguredTask& task,
                          const mpi::Group& group, const ShardVisitor& also) {
  std::vector<std::string> fields;
  group.run_on_all([&] { fields = task.field_names(); });
  DatasetInfo result{.path = config::values::write(paths),
                     .spec = {.has_target = task.kind().has_target()},
                     .kind = task.kind()};
  const bool is_first_reader = open_as_one(paths, fields, result, group);
  const Dataset& data = *result.data;
  result.spec.fields = describe_fields(data, fields, group);
  group.run_on_all([&] {
    if (is_first_reader) check_fields_fit(result.spec, result, *data.at(0).shard);
  });
  result.is_bucketed = task.is_bucketed(result.spec);

  Scan scan(result, task, group);
  for_each_local_shard(data, group, [&](const ShardPointer& shard, int64_t index) {
    scan.add(shard, index);
    if (also) also(shard, index);
  });
  scan.finish();
  return result;
}

void check_has_samples(const fs::path& dataset, int64_t samples) {
  if (samples == 0) throw InputError("{} holds no samples. Give a dataset that has some.", dataset.string());
}

void check_field_count(const DataSpec& model, size_t given) {
  if (given == model.fields.size()) return;
  throw InputError(
      "the model was trained on {}, but the keys under [data] name {}. Name as many, in the same order.",
      pluralize(std::ssize(model.fields), "field"), given);
}

void check_data_fits(const DataSpec& model, const DatasetInfo& other, const mpi::Group& group) {
  if (model.has_images()) group.run_on_root([&] { check_levels_fit(model, other); });
  group.run_on_all([&] { check_field_count(model, other.spec.fields.size()); });
  for_each_local_index(*other.data, group, [&](int64_t index) {
    if (std::ranges::binary_search(other.notes.distinct_shards, index)) {
      check_fields_fit(model, other, *other.data->shard(index));
    }
    for (size_t field = 0; field < model.fields.size(); ++field) {
      check_ids_fit(model.fields[field], other, field, index);
    }
  });
}

}  // namespace dtrain::run
