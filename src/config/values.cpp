#include "dtrain/config/values.hpp"

#include <cstdlib>

#include "dtrain/core/error.hpp"

namespace dtrain::config::values {

void read(std::string_view text, bool& value) {
  const std::string word = lower_case(text);
  value = word == "true" || word == "yes" || word == "on" || word == "1";
  if (!value && word != "false" && word != "no" && word != "off" && word != "0") {
    throw InputError("write true or false");
  }
}

void read(std::string_view text, int64_t& value) {
  const auto number = parse_integer(text);
  if (!number) throw InputError("write a whole number, in digits alone");
  value = *number;
}

void read(std::string_view text, double& value) {
  const auto number = parse_real(text);
  if (!number) throw InputError("write a number, as in 0.001 or 1e-3");
  value = *number;
}

void read(std::string_view text, std::string& value) { value = text; }

void read(std::string_view text, fs::path& value) {
  if (text.starts_with('$')) {
    throw InputError("variables are not expanded. Write the path out, or give it on the command line");
  }
  const char* home = std::getenv("HOME");
  value = text.starts_with("~/") && home != nullptr ? fs::path(home) / text.substr(2) : fs::path(text);
}

void read(std::string_view text, Duration& value) { value = Duration::parse(text); }

std::string write(bool value) { return value ? "true" : "false"; }
std::string write(int64_t value) { return std::to_string(value); }
std::string write(double value) { return fmt::format("{}", value); }
std::string write(const std::string& value) { return value; }
std::string write(const fs::path& value) { return value.string(); }
std::string write(const Duration& value) { return value.str(); }

}  // namespace dtrain::config::values
