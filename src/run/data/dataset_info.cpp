#include "dtrain/run/dataset_info.hpp"

#include <cmath>

#include "image_levels.hpp"
#include "run/data/fingerprint.hpp"

namespace dtrain::run {
namespace {

std::unique_ptr<Dataset> open_dataset(const fs::path& path, const std::vector<std::string>& fields,
                                      const mpi::Group& group) {
  shards::DatasetFiles listing;
  group.run_on_all([&] { listing = shards::DatasetFiles::find(path); });
  const int64_t files = std::ssize(listing.files);
  const int64_t most_files = group.all_reduce_max(files);
  std::vector<int64_t> sizes(files);
  group.run_on_all([&] {
    if (files != most_files) {
      throw InputError("{} has {} here, but {} on another rank. Give every node the same dataset.",
                       path.string(), pluralize(files, "file"), most_files);
    }
    const Range mine = split_range(files, group.rank(), group.size());
    for (int64_t i = mine.begin; i < mine.end; ++i) {
      sizes[i] =
          listing.manifest ? listing.manifest->shards[i].samples : open_shard(listing, i, fields)->size();
      group.rank_status().report_progress();
    }
  });
  group.all_reduce_sum(sizes);
  group.run_on_all([&] { check_has_samples(path, sum(sizes)); });
  return std::make_unique<Dataset>(std::move(listing), fields, sizes);
}

/// Returns one more than the largest class or token id, by reading the field of every sample in the shard.
int64_t count_ids(const std::shared_ptr<const shards::Shard>& shard, size_t field, Role role,
                  mpi::RankStatus& status) {
  const int64_t at_once = samples_at_once(*shard, field);
  double largest = 0;
  for (int64_t first = 0; first < shard->size(); first += at_once) {
    const Range block{.begin = first, .end = std::min(first + at_once, shard->size())};
    bool valid = true;
    for (const double id : shard->read_range(field, block).numbers()) {
      valid &= is_id(id, role, kMaxIds);
      largest = std::max(largest, id);
    }
    // Read a block with a bad id again, a sample at a time, so that the error names the sample.
    for (int64_t i = block.begin; !valid && i < block.end; ++i) {
      read_ids({.shard = shard, .index = i}, field, role, kMaxIds);
    }
    status.report_progress();
  }
  return static_cast<int64_t>(largest) + 1;
}

/// A table's whole numbers are stored whether or not they are classes of the training set.
void check_labels(const std::shared_ptr<const shards::Shard>& shard, size_t field, const FieldSpec& spec) {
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

}  // namespace

int64_t samples_at_once(const shards::Shard& shard, size_t field) {
  constexpr int64_t kBytesAtOnce = 1 << 19;
  return std::max<int64_t>(shard.size() / ((shard.value_bytes(field) / kBytesAtOnce) + 1), 1);
}

void for_each_local_shard(const Dataset& data, const mpi::Group& group, const ShardVisitor& action) {
  group.run_on_all([&] {
    const Range mine = split_range(data.shards(), group.rank(), group.size());
    for (int64_t index = mine.begin; index < mine.end; ++index) {
      if (data.positions(index).size() > 0) action(data.shard(index), index);
      group.rank_status().report_progress();
    }
  });
}

DatasetInfo scan_dataset(const fs::path& path, const tasks::ConfiguredTask& task, const mpi::Group& group) {
  const TaskKind& kind = task.kind();
  std::vector<std::string> fields;
  group.run_on_all([&] { fields = task.field_names(); });
  DatasetInfo result{.path = path,
                     .data = open_dataset(path, fields, group),
                     .spec = {.has_target = kind.has_target()},
                     .kind = kind};
  const Dataset& data = *result.data;
  std::vector<FieldSpec>& specs = result.spec.fields;
  const auto check_fits = [&](const shards::Shard& shard, size_t field) {
    check_field_fits(specs[field], kind.role(field), shard, field, specs[field].legend,
                     result.spec.is_target(field));
  };
  group.run_on_all([&] {
    for (size_t field = 0; field < fields.size(); ++field) {
      const shards::FieldMetadata legend = data.listing().metadata(fields[field]);
      specs.push_back({.layout = data.at(0).shard->layout(field),
                       .legend = legend,
                       .ids = legend.size(),
                       .name = without_leading_slash(fields[field])});
      check_fits(*data.at(0).shard, field);
    }
  });

  result.is_bucketed = task.is_bucketed(result.spec);

  sampling::LengthHistogram histogram;
  result.field_bytes.resize(specs.size());
  int64_t excess_tokens = 0;
  for_each_local_shard(data, group, [&](const auto& shard, int64_t) {
    kind.takes_all_fields() ? shard->check_chunks_written() : shard->check_written();
    int64_t chunk_bytes = 0;
    for (size_t field = 0; field < specs.size(); ++field) {
      FieldSpec& spec = specs[field];
      check_fits(*shard, field);
      if (has_ids(kind.role(field)) && spec.legend.size() == 0) {
        spec.ids = std::max(spec.ids, count_ids(shard, field, kind.role(field), group.rank_status()));
      }
      result.field_bytes[field] += shard->value_bytes(field);
      chunk_bytes += shard->compressed_chunk_bytes(field);
    }
    for (int64_t i = 0; i < shard->size(); ++i) {
      ++histogram[kind.length(*shard, i)];
      excess_tokens = std::max(excess_tokens, task.excess_tokens(*shard, i));
    }
    result.compressed_chunk_bytes = std::max(result.compressed_chunk_bytes, chunk_bytes);
  });
  group.all_reduce_sum(result.field_bytes);
  result.compressed_chunk_bytes = group.all_reduce_max(result.compressed_chunk_bytes);
  for (FieldSpec& spec : specs) spec.ids = group.all_reduce_max(spec.ids);
  if (kind.has_target()) specs[kTarget].excess_tokens = group.all_reduce_max(excess_tokens);
  result.histogram = all_gather_histogram(histogram, group);

  result.fingerprint = fingerprint_of(result, group);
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
  const TaskKind& kind = other.kind;
  group.run_on_all([&] { check_field_count(model, other.spec.fields.size()); });
  for_each_local_shard(*other.data, group, [&](const auto& shard, int64_t) {
    for (size_t field = 0; field < model.fields.size(); ++field) {
      const FieldSpec& own = model.fields[field];
      const FieldSpec& theirs = other.spec.fields[field];
      check_field_fits(own, kind.role(field), *shard, field, theirs.legend, model.is_target(field));
      if (field == kTarget && kind.has_one_label() && own.legend.classes_are_values()) {
        check_labels(shard, field, own);
      } else if (has_ids(kind.role(field)) && theirs.ids > own.ids) {
        for (int64_t i = 0; i < shard->size(); ++i) {
          read_ids({.shard = shard, .index = i}, field, kind.role(field), own.ids);
        }
      }
    }
  });
}

}  // namespace dtrain::run
