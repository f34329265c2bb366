#pragma once

#include <gtest/gtest.h>

#include <cstdlib>
#include <string>

#include "dtrain/core/error.hpp"
#include "dtrain/io/files.hpp"

namespace dtrain {

/// A temporary folder that is removed with this object.
class Scratch {
 public:
  Scratch() {
    std::string pattern = fs::temp_directory_path() / "dtrain-test-XXXXXX";
    path_ = mkdtemp(pattern.data());
  }
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() {
    std::error_code ignored;
    fs::remove_all(path_, ignored);
  }

  [[nodiscard]] const fs::path& path() const { return path_; }

  [[nodiscard]] fs::path file(const std::string& name, std::string_view contents) const {
    io::File(path_ / name, io::File::Mode::replace).write(contents);
    return path_ / name;
  }

 private:
  fs::path path_;
};

inline testing::AssertionResult has_words(std::string_view text, std::string_view words) {
  if (text.find(words) != std::string_view::npos) return testing::AssertionSuccess();
  return testing::AssertionFailure() << "the text is: " << text;
}

/// Whether `action` throws an exception of type `Kind` whose message contains `words`.
template <class Kind = InputError, class Action>
testing::AssertionResult refuses(Action action, std::string_view words) {
  try {
    action();
  } catch (const Kind& error) {
    return has_words(error.what(), words);
  }
  return testing::AssertionFailure() << "nothing was thrown";
}

}  // namespace dtrain
