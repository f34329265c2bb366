#pragma once

#include <functional>

#include "dtrain/inference/trained_model.hpp"
#include "dtrain/mpi/world.hpp"

namespace dtrain {

/// The inputs of a dataset's samples, checked against what a model was trained on. It needs no targets.
class InputSet {
 public:
  /// The model must outlive it.
  InputSet(const fs::path& path, const TrainedModel& model);

  [[nodiscard]] int64_t size() const { return data_->size(); }
  [[nodiscard]] const Dataset& data() const { return *data_; }
  /// From any thread.
  [[nodiscard]] Inputs at(int64_t position) const;
  [[nodiscard]] int64_t length(int64_t position) const;

 private:
  const TrainedModel& model_;
  /// The model's place for each field that is open.
  std::vector<size_t> places_;
  std::unique_ptr<Dataset> data_;
  std::vector<Legend> legends_;
};

/// Throws InputError if a batch of inputs, on the host, has a NaN or an infinity. A user's own model may have
/// a use for those.
void check_finite(const Batch& batch, const DataSpec& spec);

/// One sample's answer, by the names of its parts. Tensors are on the host, and have no batch axis.
struct Answer {
  std::string line;
  NamedTensors tensors;

  /// One for each sample. Where a tensor NAME has a NAME_length, it is cut to that.
  static std::vector<Answer> split(const Answers& answers);
  /// Its line; or with none, all its numbers.
  [[nodiscard]] std::string text() const;
};

/// Has all ranks predict their shares of a dataset, and gives rank 0's `take` the answers, a stretch at a
/// time and in the order of the samples. They do not depend on the number of ranks. Collective.
void predict_in_order(const InputSet& inputs, Task& task, const TrainedModel& model,
                      const device::Device& device, const Group& group,
                      const std::function<void(const std::vector<Answer>&)>& take);

}  // namespace dtrain
