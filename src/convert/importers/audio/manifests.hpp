#pragma once

#include "convert/formats/json_records.hpp"
#include "corpus.hpp"

namespace dtrain {

/// Adds the utterances of a file or a folder, whose kind is told by what it holds.
void read_source(const fs::path& source, Corpus& corpus);

// One reader for each kind. `folder` is where a manifest lies.

bool is_kaldi_folder(const fs::path& folder);
void read_kaldi_folder(const fs::path& folder, Corpus& corpus);
/// Whether there was one.
bool read_librispeech_tree(const fs::path& tree, Corpus& corpus);

bool is_lhotse_record(const JsonRecord& record);
void read_lhotse_cut(const JsonRecord& cut, const std::string& place, const fs::path& folder, Corpus& corpus);

/// Of a NeMo manifest, or of a table in JSON.
void read_json_row(const JsonRecord& record, const std::string& place, const fs::path& folder,
                   Corpus& corpus);
/// `line` is the one last read from `lines`.
void read_table(LineReader& lines, std::string line, const fs::path& folder, Corpus& corpus);

}  // namespace dtrain
