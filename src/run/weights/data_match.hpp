#pragma once

#include "dtrain/run/dataset_info.hpp"
#include "dtrain/run/warning.hpp"
#include "dtrain/tasks/configured_task.hpp"
#include "run/weights/source.hpp"

namespace dtrain::run {

/// How a new run's data relates to the data that the weights of model.init were trained on.
struct DataMatch {
  /// The fields whose old layers start afresh, so that their scaling is chosen as for random weights.
  std::set<size_t> fresh_fields;
  /// The tensors that are left out, since their rows stood for other classes, tokens or columns.
  std::vector<std::string> stale_tensors;
  /// The head's tensors, if their rows were reordered. The first `rows_in_use` are those that the data has.
  std::vector<std::string> reordered_tensors;
  int64_t rows_in_use = 0;
  /// If the head is stale but could not be told from other layers: the tensors that may be the head's, and
  /// the error, should they all still fit.
  std::vector<std::string> head_candidates;
  std::string unclear_head;
  std::vector<Warning> warnings;
  /// Patterns of a language model's layers that may gain or lose the row of the token that ends a line.
  std::vector<std::string> layers_with_boundary;
};

/// Makes the new run answer as the old one did. `spec` takes over the old statistics and numbers of ids, and
/// the rows of the output layer in `tensors` are put in the order of the new classes or columns. Throws
/// InputError if an input means something else than before, unless its layer is in model.fresh.
DataMatch match_data(const WeightSource& source, const tasks::ConfiguredTask& task, const DatasetInfo& train,
                     TensorsByName& tensors, DataSpec& spec, const ProgressCallback& on_progress);

/// Strips the prefixes that DistributedDataParallel and torch.compile add to a name, unless it is in `own`.
std::string without_wrappers(std::string name, std::span<const std::string> own);

}  // namespace dtrain::run
