#pragma once

#include <cmath>

#include "dtrain/images/levels.hpp"
#include "dtrain/shards/dataset.hpp"

namespace dtrain {

/// The indices of the input and the target among a task's fields. Further inputs come after them.
constexpr size_t kInput = 0;
constexpr size_t kTarget = 1;

/// The limit on the number of classes, and on the number of tokens in a vocabulary.
constexpr int64_t kMaxIds = int64_t{1} << 24;

/// A label that has no loss and no score, as in PyTorch.
constexpr int64_t kIgnoredLabel = -100;

/// An output is usually at most this many times as long as its input.
constexpr int64_t kUsualLengthRatio = 2;

/// How a task interprets a field of the data.
enum class Role : uint8_t {
  array,    ///< numbers of a fixed shape, or an encoded image
  label,    ///< one class id
  tokens,   ///< a sequence of token ids
  frames,   ///< a sequence of feature vectors
  any,      ///< any numbers, as they are stored
  none,     ///< the target of a task that has none
  scene,    ///< an encoded image, with further fields that locate its objects
  objects,  ///< the class id of each object in an image
  labels,   ///< one class id, or one for each pixel or token; kIgnoredLabel counts for nothing
};

constexpr bool has_ids(Role role) {
  return role == Role::label || role == Role::labels || role == Role::tokens || role == Role::objects;
}
constexpr bool has_classes(Role role) { return has_ids(role) && role != Role::tokens; }

/// Whether a stored number is one of the ids from 0 to `ids` - 1, or a label that is to be ignored.
inline bool is_id(double number, Role role, int64_t ids) {
  return (number >= 0 && number < static_cast<double>(ids) && number == std::floor(number)) ||
         (role == Role::labels && number == kIgnoredLabel);
}

struct FieldSpec {
  FieldLayout layout;
  shards::FieldMetadata legend;
  /// For labels and tokens, the number of different ids. The ids run from 0 to `ids` - 1.
  int64_t ids = 0;
  std::string name;
  /// If the field is standardised, the mean and standard deviation of its values in the training set. Where
  /// there are fewer of these than a sample has values, they repeat: one is for all, and three for a pixel.
  std::vector<double> mean;
  std::vector<double> deviation;
  /// For target tokens, the most by which a training target is longer than kUsualLengthRatio times its input.
  int64_t excess_tokens = 0;
  /// How often each class occurs in an epoch, on average, if the task asks for that. No checkpoint holds it.
  std::vector<double> class_counts;
  /// Whether the model takes the field's audio itself. `layout` still describes that audio's features.
  bool is_waveform = false;

  /// Converts the values of a sample, or of several in a row, to float32, standardised if the field is.
  void standardize(const Value& value, std::span<float> out) const;

  [[nodiscard]] bool has_lengths() const { return layout.ragged && !layout.encoded; }
  /// The number of regression targets: one for each value, but over 256 values count as one image or volume.
  [[nodiscard]] int64_t targets() const {
    constexpr int64_t kMaxTargets = 256;
    return product(layout.shape) <= kMaxTargets ? product(layout.shape) : 1;
  }
};

/// A field's HDF5 path without its leading slash, if it has one.
std::string without_leading_slash(const std::string& path);

/// All that a model needs to know about its data. A checkpoint stores it, so it loads without the data.
struct DataSpec {
  std::vector<FieldSpec> fields;
  bool has_target = true;
  /// The range that the training set's images of more than 8 bits use, unless it is about that of their type.
  std::optional<images::Levels> levels;
  /// What `models::read_model_file` keeps of model.file, or null. `to_json` leaves it out.
  std::shared_ptr<const std::string> script;

  [[nodiscard]] const FieldSpec& input() const { return fields.at(kInput); }
  [[nodiscard]] const FieldSpec& target() const { return fields.at(kTarget); }
  [[nodiscard]] bool is_target(size_t field) const { return has_target && field == kTarget; }
  /// The indices in `fields` of all fields, and of all but the target.
  [[nodiscard]] std::vector<size_t> all() const;
  [[nodiscard]] std::vector<size_t> inputs() const;
  [[nodiscard]] bool has_images() const;
  [[nodiscard]] bool has_lengths() const;

  static DataSpec from_json(const Json& json);
  [[nodiscard]] Json to_json() const;
};

/// Reads a sample's labels or tokens. Throws InputError unless all are integers from 0 to `ids` - 1.
std::vector<int64_t> read_ids(const Sample& sample, size_t field, Role role, int64_t ids);

/// Reads a sample's class, which for a table's whole numbers is not the stored number itself.
int64_t read_label(const Sample& sample, size_t field, const FieldSpec& spec);

/// Throws InputError if the shard's `field` is unpacked from the very integers that the model was trained on.
void check_same_packing(const FieldSpec& model, const shards::Shard& shard, size_t field);

/// Throws InputError unless a model that was built for the field `model` can read the shard's `field`.
/// `legend` is that field's metadata, such as its class names or vocabulary.
void check_field_fits(const FieldSpec& model, Role role, const shards::Shard& shard, size_t field,
                      const shards::FieldMetadata& legend, bool is_target);

}  // namespace dtrain
