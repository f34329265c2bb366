#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "dtrain/core/duration.hpp"
#include "dtrain/core/text.hpp"
#include "dtrain/io/files.hpp"

/// Parsers and printers for each type of config value. `read` throws InputError with the form that is
/// expected, and the caller adds the key and where it was set.
namespace dtrain::config::values {

void read(std::string_view text, bool& value);
void read(std::string_view text, int64_t& value);
void read(std::string_view text, double& value);
void read(std::string_view text, std::string& value);
void read(std::string_view text, fs::path& value);
void read(std::string_view text, Duration& value);

std::string write(bool value);
std::string write(int64_t value);
std::string write(double value);
std::string write(const std::string& value);
std::string write(const fs::path& value);
std::string write(const Duration& value);

/// The items of a list are separated by commas or spaces.
template <class T>
void read(std::string_view text, std::vector<T>& list) {
  list.clear();
  for (const std::string_view item : split(text, ", \t")) read(item, list.emplace_back());
}

template <class T>
std::string write(const std::vector<T>& list) {
  std::vector<std::string> items;
  items.reserve(list.size());
  for (const T& item : list) items.push_back(write(item));
  return join(items, ", ");
}

}  // namespace dtrain::config::values
