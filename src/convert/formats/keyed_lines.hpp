#pragma once

#include <map>
#include <string>

#include "dtrain/core/files.hpp"

namespace dtrain {

struct KeyedLine {
  /// What follows the name.
  std::string value;
  std::string place;
};

/// By name.
using KeyedLines = std::map<std::string, KeyedLine>;

/// Reads lines that each begin with a name, as Kaldi and LibriSpeech write them. Throws InputError if a name
/// comes twice.
KeyedLines read_keyed_lines(const fs::path& path);

}  // namespace dtrain
