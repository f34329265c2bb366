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

  /// Says which files the two sets share, unless that is none or all of them. `key` names the validation set.
  std::optional<std::string> find(const DatasetInfo& valid, std::string_view key);

 private:
  using FilesByIdentity = std::map<std::pair<dev_t, ino_t>, fs::path>;

  [[nodiscard]] FilesByIdentity files_of(const Dataset& data) const;

  const DatasetInfo& train_;
  mpi::RankStatus& status_;
  FilesByIdentity trained_;
};

/// Refuses a few labels that lie far above all others, since the number of classes is taken from the largest.
/// Throws SharedError. Collective: all ranks must call it.
void check_no_stray_labels(const DatasetInfo& train, const mpi::Group& group);

/// Throws InputError if the data names only one class, with which any classifier would be right every time.
void check_several_classes(const DatasetInfo& train);

/// Returns how often each of the target's classes occurs in the training set. Collective.
std::vector<int64_t> count_classes(const DatasetInfo& train, const FieldSpec& target,
                                   const mpi::Group& group);

}  // namespace dtrain::run
