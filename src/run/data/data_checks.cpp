#include "run/data/data_checks.hpp"

#include <sys/stat.h>

namespace dtrain::run {
namespace {

/// A label is far above the one below it if it exceeds twice that label by this much.
constexpr int64_t kStrayMargin = 8;

/// Returns the lowest label that is far above the one below it, if under a quarter are that high or higher.
std::optional<int64_t> lowest_stray(std::span<const int64_t> counts) {
  const int64_t total = sum(counts);
  int64_t below = 0;
  for (int64_t label = 0, previous = 0; label < std::ssize(counts); ++label) {
    if (counts[label] == 0) continue;
    if (label > (2 * previous) + kStrayMargin && 4 * (total - below) < total) return label;
    below += counts[label];
    previous = label;
  }
  return std::nullopt;
}

/// Returns how often each of the target's classes occurs in one part of the training set. Collective.
std::vector<int64_t> count_classes_in(size_t part, const DatasetInfo& train, const FieldSpec& target,
                                      const mpi::Group& group) {
  std::vector<int64_t> counts(target.ids);
  const bool are_values = target.legend.classes_are_values();
  const auto add = [&](double label, int64_t times) {
    const int64_t id =
        (are_values ? target.legend.class_of(label) : std::nullopt).value_or(std::llround(label));
    if (id >= 0 && id < target.ids) counts[id] += times;
  };
  const auto noted = train.notes.label_counts.find(part);
  const bool is_noted = noted != train.notes.label_counts.end();
  for (size_t label = 0; is_noted && label < noted->second.size(); ++label) {
    add(static_cast<double>(label), noted->second[label]);
  }
  for_each_local_index(*train.data, group, [&](int64_t index) {
    if (is_noted || train.part_of(index) != part) return;
    const auto shard = train.data->shard(index);
    const int64_t at_once = samples_at_once(*shard, kTarget);
    for (int64_t first = 0; first < shard->size(); first += at_once) {
      const Range block{.begin = first, .end = std::min(first + at_once, shard->size())};
      for (const double label : shard->read_range(kTarget, block).numbers()) add(label, 1);
    }
  });
  group.all_reduce_sum(counts);
  return counts;
}

}  // namespace

OverlapFinder::FilesByIdentity OverlapFinder::files_of(const Dataset& data, Range shards) const {
  FilesByIdentity files;
  for (const fs::path& file : std::span(data.listing().files).subspan(shards.begin, shards.size())) {
    if (struct stat found{}; ::stat(file.c_str(), &found) == 0) files[{found.st_dev, found.st_ino}] = file;
    status_.report_progress();
  }
  return files;
}

std::optional<OverlapFinder::Overlap> OverlapFinder::find(const DatasetInfo& valid, std::string_view key) {
  while (trained_.size() < train_.parts.size()) {
    trained_.push_back(files_of(*train_.data, train_.parts[trained_.size()].shards));
  }
  const FilesByIdentity scored = files_of(*valid.data, {.end = valid.data->shards()});
  std::optional<Overlap> overlap;
  for (size_t part = 0; part < trained_.size(); ++part) {
    std::vector<std::string> shared;
    for (const auto& [identity, file] : trained_[part]) {
      if (scored.contains(identity)) shared.push_back(file.string());
    }
    const bool is_whole = shared.size() == trained_[part].size() && shared.size() == scored.size();
    if (shared.empty() || (is_whole && trained_.size() == 1)) continue;
    if (is_whole) {
      overlap = {.message = fmt::format("{} ({}) is one of the datasets in data.train, so its score is on "
                                        "samples that are trained on.",
                                        key, valid.path.string()),
                 .is_whole_dataset = true};
      continue;
    }
    std::ranges::sort(shared);
    return Overlap{.message = fmt::format("data.train ({}) and {} ({}) both take in {}, so the score would "
                                          "be on samples that were trained on. "
                                          "Keep the two sets in different folders, or narrow the glob.",
                                          train_.parts[part].path.string(), key, valid.path.string(),
                                          join_abbreviated(shared))};
  }
  return overlap;
}

std::vector<double> count_classes(const DatasetInfo& train, const FieldSpec& target,
                                  const mpi::Group& group) {
  std::vector<double> counts(target.ids);
  for (size_t part = 0; part < train.parts.size(); ++part) {
    const std::vector<int64_t> own = count_classes_in(part, train, target, group);
    for (size_t id = 0; id < own.size(); ++id) {
      counts[id] += train.parts[part].weight * static_cast<double>(own[id]);
    }
  }
  return counts;
}

void check_no_stray_labels(const DatasetInfo& train, const mpi::Group& group) {
  if (!has_classes(train.kind.target)) return;
  const FieldSpec& target = train.spec.target();
  if (target.legend.size() > 0 || target.ids <= kStrayMargin) return;
  std::vector<int64_t> counts(target.ids);
  for (size_t part = 0; part < train.parts.size(); ++part) {
    std::ranges::transform(counts, count_classes_in(part, train, target, group), counts.begin(),
                           std::plus<>());
  }
  const std::optional<int64_t> stray = lowest_stray(counts);
  if (!stray) return;
  const auto usual = std::span(counts).first(*stray);
  int64_t highest = *stray - 1;
  while (highest > 0 && counts[highest] == 0) --highest;
  for_each_local_shard(*train.data, group, [&](const auto& shard, int64_t) {
    for (int64_t i = 0; i < shard->size(); ++i) {
      for (const double label : shard->read(kTarget, i).numbers()) {
        if (label < static_cast<double>(*stray)) continue;
        throw InputError(
            "{} has label {}, but all except {} of the {} are at most {}. Correct the data{}; or if there "
            "really are so many classes, give --model.classes {}.",
            shard->place(i), label, with_commas(sum(counts) - sum(usual)), pluralize(sum(counts), "label"),
            highest, train.kind.ignores_labels() ? ", with -100 for a label that is to be ignored" : "",
            target.ids);
      }
    }
  });
}

void check_several_classes(const DatasetInfo& train) {
  if (!train.kind.has_one_label() || train.spec.target().legend.classes.size() != 1) return;
  throw InputError(
      "{} has only one class, {}, so there is nothing to learn. Shard it again, from a folder that has one "
      "folder for each class, or with the right column of labels.",
      train.path.string(), excerpt(train.spec.target().legend.classes[0]));
}

}  // namespace dtrain::run
