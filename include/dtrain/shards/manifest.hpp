#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "dtrain/io/files.hpp"
#include "dtrain/shards/vocabulary.hpp"

namespace dtrain::shards {

constexpr int64_t kShardFormatVersion = 1;
constexpr std::string_view kScoreAllObjects = "all objects";
constexpr std::string_view kManifestName = "manifest.json";
/// The subfolder of a dataset in which dtrain-shard keeps its work until the conversion is finished.
constexpr std::string_view kUnfinishedName = ".unfinished";

/// The settings with which audio was turned into log-mel features.
struct FeatureSettings {
  static constexpr int64_t kMinSampleRate = 1000;
  static constexpr int64_t kMaxSampleRate = 192000;
  static constexpr int64_t kMaxMelBins = 512;

  int64_t sample_rate = 16000;
  int64_t mel_bins = 80;

  [[nodiscard]] bool is_in_range() const {
    return sample_rate >= kMinSampleRate && sample_rate <= kMaxSampleRate && mel_bins >= 1 &&
           mel_bins <= kMaxMelBins;
  }
  bool operator==(const FeatureSettings&) const = default;
};

/// What a field's numbers stand for, if known: tokens, classes, audio features or a table's columns.
struct FieldMetadata {
  std::optional<Vocabulary> vocabulary;
  std::vector<std::string> classes;
  std::optional<FeatureSettings> features;
  /// The lower-case name of the table column behind each number, or behind the tokens. A one-hot column is
  /// named as in "sex=f", and the mark of an empty cell as in "age=(missing)".
  std::vector<std::string> columns;
  /// For a table's input, the training mean of each of `columns`, which stands in for an empty cell.
  std::vector<double> column_means;
  /// For a table's input, the column that names each row, or "".
  std::string name_column;
  /// How the source's own tools score it, where that is not dtrain's default: by BLEU's "zh" or "char"
  /// tokens, or with "all objects" of an image and not COCO's best 100.
  std::string scoring;
  /// The id that each class has in a COCO file. For other sources it is empty, and they count from 1.
  std::vector<int64_t> category_ids;

  /// The number of token or class ids; 0 if the field has neither a vocabulary nor classes.
  [[nodiscard]] int64_t size() const { return vocabulary ? vocabulary->size() : std::ssize(classes); }
  /// A table's whole numbers are stored as they are, so that the task can decide whether they are classes.
  /// `classes` then has those numbers in ascending order.
  [[nodiscard]] bool classes_are_values() const { return !classes.empty() && !columns.empty(); }
  /// The id of the class that a stored number stands for, if any.
  [[nodiscard]] std::optional<int64_t> class_of(double stored) const;
  [[nodiscard]] bool has_same_ids(const FieldMetadata& other) const {
    return vocabulary == other.vocabulary && classes == other.classes;
  }

  static FieldMetadata from_json(const Json& json);
  [[nodiscard]] Json to_json() const;
  /// Whether the two give stored numbers one meaning. Ids mean the same whichever column they came from.
  bool operator==(const FieldMetadata& other) const {
    return has_same_ids(other) && features == other.features && (size() > 0 || columns == other.columns);
  }
};

/// A dataset's manifest.json. dtrain-shard writes it last, so it also shows that the dataset is complete.
struct Manifest {
  struct Entry {
    std::string file;
    int64_t samples = 0;
    /// A CRC-32 over the checksums of all samples in the shard.
    uint32_t checksum = 0;
  };

  /// The name of the importer that made the dataset.
  std::string kind;
  /// Whether samples of all lengths and classes are spread evenly over the shards.
  bool mixed = false;
  std::vector<Entry> shards;
  std::map<std::string, FieldMetadata> fields;

  /// Whether dtrain-shard wrote `file`. Users' own data may have an unrelated manifest.json.
  static bool is_dtrain_manifest(const fs::path& file);
  /// Returns nullopt if the folder has no manifest that dtrain-shard wrote.
  static std::optional<Manifest> read(const fs::path& folder);
  void write(const fs::path& folder) const;
};

}  // namespace dtrain::shards
