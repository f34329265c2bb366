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

}  // namespace

OverlapFinder::FilesByIdentity OverlapFinder::files_of(const Dataset& data) const {
  FilesByIdentity files;
  for (const fs::path& file : data.listing().files) {
    if (struct stat found{}; ::stat(file.c_str(), &found) == 0) files[{found.st_dev, found.st_ino}] = file;
    status_.report_progress();
  }
  return files;
}

std::optional<std::string> OverlapFinder::find(const DatasetInfo& valid, std::string_view key) {
  if (trained_.empty()) trained_ = files_of(*train_.data);
  const FilesByIdentity scored = files_of(*valid.data);
  std::vector<std::string> shared;
  for (const auto& [identity, file] : trained_) {
    if (scored.contains(identity)) shared.push_back(file.string());
  }
  if (shared.empty() || (shared.size() == trained_.size() && shared.size() == scored.size())) {
    return std::nullopt;
  }
  std::ranges::sort(shared);
  return fmt::format(
      "data.train ({}) and {} ({}) both take in {}, so the score would be on samples that were trained on. "
      "Keep the two sets in different folders, or narrow the glob.",
      train_.path.string(), key, valid.path.string(), join_abbreviated(shared));
}

std::vector<int64_t> count_classes(const DatasetInfo& train, const FieldSpec& target,
                                   const mpi::Group& group) {
  std::vector<int64_t> counts(target.ids);
  const bool are_values = target.legend.classes_are_values();
  const auto add = [&](double label, int64_t times) {
    const int64_t id =
        (are_values ? target.legend.class_of(label) : std::nullopt).value_or(std::llround(label));
    if (id >= 0 && id < target.ids) counts[id] += times;
  };
  const std::vector<int64_t>& noted = train.notes.label_counts;
  for (size_t label = 0; label < noted.size(); ++label) add(static_cast<double>(label), noted[label]);
  for_each_local_index(*train.data, group, [&](int64_t index) {
    if (!noted.empty()) return;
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

void check_no_stray_labels(const DatasetInfo& train, const mpi::Group& group) {
  if (!has_classes(train.kind.target)) return;
  const FieldSpec& target = train.spec.target();
  if (target.legend.size() > 0 || target.ids <= kStrayMargin) return;
  const std::vector<int64_t> counts = count_classes(train, target, group);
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
