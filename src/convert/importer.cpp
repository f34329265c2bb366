#include "dtrain/convert/importer.hpp"

namespace dtrain {

std::span<const ImporterKind> importer_kinds() {
  static const std::vector<ImporterKind> kinds = {
      {"idx", {"IMAGES", "LABELS"}, "arrays and their labels, as MNIST has them", make_idx_importer},
      {"lexicon",
       {"DICTIONARY"},
       "words and their pronunciations, as CMUdict has them",
       make_lexicon_importer},
      {"text", {"SOURCE", "TARGET"}, "parallel text, one sentence a line", make_text_importer},
  };
  return kinds;
}

}  // namespace dtrain
