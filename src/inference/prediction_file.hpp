#pragma once

#include "inference/prediction.hpp"

namespace dtrain::inference {

/// A file with a row for each sample: its name, and what was predicted. The file appears only at `close`.
class PredictionFile {
 public:
  /// Chooses CSV, JSON Lines or HDF5 by the extension. Throws InputError if the file exists.
  static std::unique_ptr<PredictionFile> create(const fs::path& path, const TrainedModel& model,
                                                const fs::path& data);

  virtual ~PredictionFile() = default;
  /// `samples` has the name of each answer's sample.
  virtual void append(const std::vector<Prediction>& answers, const std::vector<std::string>& samples) = 0;
  virtual void close() = 0;
};

}  // namespace dtrain::inference
