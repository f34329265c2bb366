#pragma once

#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "dtrain/config/keys.hpp"
#include "dtrain/shards/manifest.hpp"

namespace dtrain {

class Intake;

struct ImportRequest {
  std::vector<fs::path> sources;
  /// The training set's vocabularies and classes by field, with --like; else empty.
  std::map<std::string, Legend> like;
  double valid_fraction = 0;

  /// Whether the sample with this input goes to the validation set, and so must not shape a vocabulary.
  [[nodiscard]] bool holds_out(std::string_view input) const;
  /// What --like knows of a field; empty if nothing.
  [[nodiscard]] const Legend& like_legend(const std::string& field) const;
  /// Those of --like's target; none without --like. Throws InputError if it has none.
  [[nodiscard]] const std::vector<std::string>& like_classes() const;
};

/// Reads one outside format.
class Importer {
 public:
  virtual ~Importer() = default;
  /// Adds the flags of its own.
  virtual void declare(Keys& /*keys*/) {}
  /// Gives its samples to `Intake::run`.
  virtual void read(const ImportRequest& request, Intake& intake) const = 0;
  /// Whether the same share of each stratum is held out, by `Draft::contents`.
  [[nodiscard]] virtual bool holds_out_by_class() const { return false; }
};

struct ImporterKind {
  std::string name;
  /// What the help calls each of its sources. The last may be given many times if it ends in "...", and left
  /// out if it is in brackets.
  std::vector<std::string> sources;
  std::string summary;
  std::unique_ptr<Importer> (*make)();
};

std::span<const ImporterKind> importer_kinds();

std::unique_ptr<Importer> make_audio_importer();
std::unique_ptr<Importer> make_coco_importer();
std::unique_ptr<Importer> make_hdf5_importer();
std::unique_ptr<Importer> make_idx_importer();
std::unique_ptr<Importer> make_images_importer();
std::unique_ptr<Importer> make_lexicon_importer();
std::unique_ptr<Importer> make_table_importer();
std::unique_ptr<Importer> make_text_importer();
std::unique_ptr<Importer> make_voc_importer();
std::unique_ptr<Importer> make_yolo_importer();

}  // namespace dtrain
