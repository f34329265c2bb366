#pragma once

#include "dtrain/shards/dataset.hpp"

namespace dtrain {

/// The places of a task's fields in a shard's list. Further inputs come after these.
constexpr size_t kInput = 0;
constexpr size_t kTarget = 1;

/// The most classes, or tokens in a vocabulary.
constexpr int64_t kMostIds = int64_t{1} << 24;

/// What a task takes a field for.
enum class Role : uint8_t {
  array,    ///< numbers of a fixed shape, or an encoded picture
  label,    ///< one class id
  tokens,   ///< a sequence of token ids
  frames,   ///< a sequence of feature vectors
  any,      ///< whatever is stored
  none,     ///< the target of a task that has none
  scene,    ///< an encoded picture, with the fields that place its objects
  objects,  ///< the class id of each object in a scene
};

constexpr bool has_ids(Role role) {
  return role == Role::label || role == Role::tokens || role == Role::objects;
}
constexpr bool has_classes(Role role) { return has_ids(role) && role != Role::tokens; }

struct FieldSpec {
  FieldLayout layout;
  Legend legend;
  /// For labels and tokens: ids run from 0 to one less than this.
  int64_t ids = 0;
  std::string name;
  /// Of each target in the training set, if they are normalised.
  std::vector<double> mean;
  std::vector<double> deviation;

  [[nodiscard]] bool has_lengths() const { return layout.ragged && !layout.encoded; }
  /// For regress: each value is a target of its own, unless they are so many as to be one image or volume.
  [[nodiscard]] int64_t targets() const {
    constexpr int64_t kMaxTargets = 256;
    return product(layout.shape) <= kMaxTargets ? product(layout.shape) : 1;
  }
};

/// A field's path without the slash that may begin it.
std::string bare_name(const std::string& path);

/// All that a model needs to know of its data. A checkpoint holds it, and so works without the data.
struct DataSpec {
  std::vector<FieldSpec> fields;
  bool has_target = true;
  /// The bytes of model.file, which the JSON form leaves out.
  std::shared_ptr<const std::string> script;

  [[nodiscard]] const FieldSpec& input() const { return fields.at(kInput); }
  [[nodiscard]] const FieldSpec& target() const { return fields.at(kTarget); }
  [[nodiscard]] bool is_target(size_t field) const { return has_target && field == kTarget; }
  /// Places in `fields`.
  [[nodiscard]] std::vector<size_t> all() const;
  [[nodiscard]] std::vector<size_t> inputs() const;
  [[nodiscard]] bool has_pictures() const;
  [[nodiscard]] bool has_lengths() const;

  static DataSpec from_json(const Json& json);
  [[nodiscard]] Json to_json() const;
};

/// A field's labels or tokens. Throws InputError that names the sample unless all are whole and below `ids`.
std::vector<int64_t> read_ids(const Sample& sample, size_t field, Role role, int64_t ids);

/// Throws InputError unless a model of `model` can read one field of the shard, whose ids mean `legend`.
void check_field_fits(const FieldSpec& model, Role role, const Shard& shard, size_t field,
                      const Legend& legend, bool is_target);

}  // namespace dtrain
