#pragma once

#include "dtrain/convert/table_inputs.hpp"
#include "dtrain/inference/trained_model.hpp"

namespace dtrain::inference {

/// The name that dtrain-shard gave a sample, or else its file and its index there, as in "run2.h5:17".
std::string sample_name(const Sample& sample);

/// The inputs of a dataset's samples or of a table's rows, checked against what a model was trained on. It
/// needs no targets.
class InputDataset {
 public:
  /// `model` must outlive this object. Throws SharedError. Collective: all ranks must call it.
  InputDataset(const fs::path& path, const TrainedModel& model, const mpi::Group& group);

  [[nodiscard]] int64_t size() const { return data_ ? data_->size() : std::ssize(table_.rows); }
  /// What the user should know of how a table was read. Only rank 0 has any.
  [[nodiscard]] const std::vector<std::string>& warnings() const { return table_.warnings; }
  /// Locates a sample for an error message.
  [[nodiscard]] std::string place(int64_t position) const;
  /// Reads one sample's inputs. Any thread may call it.
  [[nodiscard]] Inputs at(int64_t position) const;
  [[nodiscard]] std::string name(int64_t position) const;
  [[nodiscard]] int64_t length(int64_t position) const;
  /// For COCO's results file: an image's `id` field, or else its position; and the classes that the data
  /// names, if any. `classes` throws InputError for shards of a COCO file that lack its category ids.
  [[nodiscard]] int64_t image_id(int64_t position) const;
  [[nodiscard]] shards::FieldMetadata classes() const;

 private:
  void read_table(const fs::path& path, const mpi::Group& group);
  void open_shards(const fs::path& path, const mpi::Group& group);

  const TrainedModel& model_;
  /// For each field that is open, its index among the model's fields.
  std::vector<size_t> model_fields_;
  /// Null if the inputs are a table's.
  std::unique_ptr<Dataset> data_;
  convert::TableInputs table_;
  std::vector<shards::FieldMetadata> legends_;
};

/// Makes a batch of inputs on the host, and throws InputError if it has a NaN or an infinity. A user's
/// model is exempt, since it may give such values a meaning.
Batch collate_finite(std::span<const Inputs> samples, const Task& task, const DataSpec& spec);

/// Writes out all numbers of a tensor that has a checkpoint's type, each as short as it can be read back.
std::string numbers_text(const at::Tensor& tensor, std::string_view separator);

/// The prediction for one sample. Its tensors are on the host, and have no batch dimension.
struct Prediction {
  /// The name of the sample or of the input line.
  std::string name;
  std::string line;
  NamedTensors tensors;
  /// The sample's object of `Answers::details`, or null.
  Json details;
  /// Whether the input was a blank line, which the model is not given.
  bool is_blank = false;
  /// What the user should know about the input, if anything.
  std::string warning;
  /// The id of an image in a dataset. Only rank 0 sets it.
  std::optional<int64_t> image_id;

  /// Splits a batch's output by sample. A tensor NAME is trimmed to its NAME_length, if it has one.
  static std::vector<Prediction> split(const Answers& answers);
  /// Returns one line for a terminal: `line`, or if that is empty, all the numbers in `tensors`.
  [[nodiscard]] std::string text() const;
};

using TakePredictions = std::function<void(std::vector<Prediction>)>;

/// A rank takes this many consecutive inputs at a time, and sorts them by length into batches.
int64_t inputs_per_block(const TrainedModel& model);

/// Passes each rank's answers to `take` on rank 0, in the order of the ranks. If some rank has a `failure`,
/// its answers are the last to be passed, and then all ranks throw. Collective: all ranks must call it.
void gather_in_order(std::vector<Prediction> answers, const std::exception_ptr& failure,
                     const mpi::Group& group, const TakePredictions& take);

/// Predicts a dataset, and passes the predictions to `take` on rank 0, a block at a time and in the order of
/// the samples, without names. They do not depend on the number of ranks. Collective: all ranks must call it.
void predict_in_order(const InputDataset& inputs, Task& task, const TrainedModel& model,
                      const device::Device& device, const mpi::Group& group, const TakePredictions& take);

}  // namespace dtrain::inference
