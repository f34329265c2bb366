#pragma once

#include <map>
#include <string>

#include "dtrain/io/files.hpp"

namespace dtrain::convert {

struct KeyedLine {
  /// The rest of the line, after the name that begins it.
  std::string value;
  std::string place;
};

using KeyedLines = std::map<std::string, KeyedLine>;

/// Reads lines that each begin with a name, as Kaldi and LibriSpeech write them, into a map by that name.
/// Throws InputError if a name occurs twice.
KeyedLines read_keyed_lines(const fs::path& path);

}  // namespace dtrain::convert
