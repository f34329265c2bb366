#include "dtrain/convert/importer.hpp"

#include "dtrain/core/error.hpp"
#include "dtrain/core/random.hpp"
#include "dtrain/shards/dataset.hpp"

namespace dtrain::convert {

bool ImportRequest::is_held_out(std::string_view input) const {
  // The choice depends only on the input's bytes, so that duplicates never land in both splits.
  return valid_fraction > 0 &&
         RandomGenerator(RandomKey().with("held out").with(input)).uniform() < valid_fraction;
}

const shards::FieldMetadata& ImportRequest::like_metadata(const std::string& field) const {
  static const shards::FieldMetadata none;
  const auto found = like.find(field);
  return found == like.end() ? none : found->second;
}

std::optional<FieldLayout> ImportRequest::like_layout(const std::string& field) const {
  if (!like.contains(field)) return std::nullopt;
  return open_shard(shards::DatasetFiles::find(like_path), 0, {field})->layout(0);
}

const std::vector<std::string>& ImportRequest::like_classes() const {
  const std::vector<std::string>& classes = like_metadata("target").classes;
  if (!like.empty() && classes.empty()) {
    throw InputError(
        "the dataset given to --like has no classes. Give one that was made from labelled data.");
  }
  return classes;
}

std::span<const ImporterKind> importer_kinds() {
  static const std::vector<ImporterKind> kinds = {
      {"audio",
       {"SOURCE..."},
       "speech: Lhotse cuts, Kaldi folders, NeMo manifests, LibriSpeech trees or tables",
       make_audio_importer},
      {"coco", {"ANNOTATIONS", "[IMAGES]"}, "images with boxes and masks in COCO's JSON", make_coco_importer},
      {"hdf5",
       {"SOURCE..."},
       "the arrays in HDF5, netCDF-4, MATLAB or NumPy files, or in folders of them",
       make_hdf5_importer},
      {"idx", {"IMAGES", "LABELS"}, "arrays and their labels, as MNIST has them", make_idx_importer},
      {"images",
       {"FOLDER"},
       "JPEG, PNG, TIFF, BMP or WebP images, in one folder for each class",
       make_images_importer},
      {"lexicon",
       {"DICTIONARY"},
       "words and their pronunciations, as CMUdict has them",
       make_lexicon_importer},
      {"table", {"FILE"}, "the rows of a CSV, TSV or JSON Lines file", make_table_importer},
      {"text",
       {"SOURCE", "[TARGET]"},
       "parallel text, or plain text for a language model, one sample a line",
       make_text_importer},
      {"voc", {"ROOT"}, "images with boxes in Pascal VOC's XML", make_voc_importer},
      {"yolo", {"DATA.yaml"}, "images with boxes or polygons in YOLO's text files", make_yolo_importer},
  };
  return kinds;
}

}  // namespace dtrain::convert
