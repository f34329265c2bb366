#pragma once

#include <sys/types.h>

#include "dtrain/run/dataset_info.hpp"

/// Checks for mistakes in data that would otherwise train in silence.
namespace dtrain::run {

/// Finds the files that validation sets share with the training set. It stats each file once.
class OverlapFinder {
 public:
  /// Both arguments must outlive the finder.
  OverlapFinder(const DatasetInfo& train, mpi::RankStatus& status) : train_(train), status_(status) {}

  struct Overlap {
    std::string message;
    /// Whether the validation set is exactly one of the training set's datasets, which is hardly an accident.
    bool is_whole_dataset = false;
  };

  /// Says which files the two sets share, unless that is none or all of them. `key` names the validation set.
  std::optional<Overlap> find(const DatasetInfo& valid, std::string_view key);

 private:
  using FilesByIdentity = std::map<std::pair<dev_t, ino_t>, fs::path>;

  [[nodiscard]] FilesByIdentity files_of(const Dataset& data, Range shards) const;

  const DatasetInfo& train_;
  mpi::RankStatus& status_;
  /// The files of each part of the training set.
  std::vector<FilesByIdentity> trained_;
};

/// Refuses a few labels that lie far above all others, since the number of classes is taken from the largest.
/// Throws SharedError. Collective: all ranks must call it.
void check_no_stray_labels(const DatasetInfo& train, const mpi::Group& group);

/// Throws InputError if the data names only one class, with which any classifier would be right every time.
void check_several_classes(const DatasetInfo& train);

/// Returns how often each of the target's classes occurs in an epoch, on average. Collective.
std::vector<double> count_classes(const DatasetInfo& train, const FieldSpec& target, const mpi::Group& group);

}  // namespace dtrain::run
