#pragma once

#include <deque>
#include <functional>
#include <limits>

#include "dtrain/config/values.hpp"

namespace dtrain::config {

/// One `key = value`, and where it was given: "FILE:LINE", or "" for the command line.
struct Setting {
  std::string key;
  std::string value;
  std::string location;
};
using Settings = std::vector<Setting>;

/// What it means to change a key when a run resumes.
enum class OnResume : uint8_t {
  free,     ///< the result does not depend on the key, or the key is meant to be changed
  guarded,  ///< a change is refused without --accept-changes
  fixed,    ///< the checkpoint makes sense only with the old value
};

/// A config key or a flag, bound to the field that holds its value. Its methods can be chained.
struct Key {
  std::string name;
  std::string help;
  std::function<void(std::string_view)> read;
  std::function<std::string()> write;
  /// Returns the numbers in the value, for the range check.
  std::function<std::vector<double>()> numbers = [] { return std::vector<double>(); };

  double minimum = -std::numeric_limits<double>::infinity();
  double maximum = std::numeric_limits<double>::infinity();
  bool minimum_excluded = false;
  bool maximum_excluded = false;
  std::vector<std::string> choices;
  OnResume on_resume = OnResume::guarded;
  bool is_boolean = false;
  bool takes_value = true;
  /// Whether the flag takes all words up to the next flag as values, each of which is read separately.
  bool takes_many = false;
  /// Whether the key is refused when the task or the model that owns it is not the one in use.
  bool is_exclusive = false;

  Key& between(double low, double high) {
    minimum = low;
    maximum = high;
    return *this;
  }
  Key& at_least(double low) { return between(low, maximum); }
  Key& positive() {
    minimum_excluded = true;
    return at_least(0);
  }
  /// Limits the value to [0, 1).
  Key& fraction() {
    maximum_excluded = true;
    return between(0, 1);
  }
  Key& one_of(std::vector<std::string> names) {
    choices = std::move(names);
    return *this;
  }
  Key& resume(OnResume rule) {
    on_resume = rule;
    return *this;
  }
  Key& exclusive() {
    is_exclusive = true;
    return *this;
  }
};

/// The keys of a program, from which come parsing, help, config.ini and the reference page. The fields must
/// outlive this object, and a returned `Key&` is valid only until the next key is added.
class Keys {
 public:
  /// `full_help_flag` is the flag that prints all these keys, which an error names.
  explicit Keys(std::string full_help_flag = "--help") : full_help_flag_(std::move(full_help_flag)) {}

  template <class T>
  Key& add(std::string name, T& field, std::string help) {
    const auto read = [&field](std::string_view text) { values::read(text, field); };
    Key& key = add_parsed(std::move(name), read, [&field] { return values::write(field); }, std::move(help));
    key.numbers = [&field] { return numbers_in(field); };
    key.is_boolean = std::is_same_v<T, bool>;
    return key;
  }

  /// Adds an optional key. The word `unset`, such as "auto" or "never", stands for having no value.
  template <class T>
  Key& add(std::string name, std::optional<T>& field, const std::string& unset, std::string help) {
    const auto read = [&field, unset](std::string_view text) {
      field.reset();
      if (!text.empty() && lower_case(text) != unset) values::read(text, field.emplace());
    };
    const auto write = [&field, unset] { return field ? values::write(*field) : unset; };
    Key& key = add_parsed(std::move(name), read, write, std::move(help));
    key.numbers = [&field] { return field ? numbers_in(*field) : std::vector<double>(); };
    key.is_boolean = std::is_same_v<T, bool>;
    return key;
  }

  /// Adds a list of paths or names. Only commas separate the items, so they may contain spaces.
  template <class T>
  Key& add_list(std::string name, std::vector<T>& list, std::string help) {
    Key& key = add(std::move(name), list, std::move(help));
    key.read = [&list](std::string_view text) {
      list.clear();
      for (const std::string_view item : split(text, ",")) values::read(trim(item), list.emplace_back());
    };
    return key;
  }

  /// Adds a key whose value is parsed and printed by the given functions.
  Key& add_parsed(std::string name, std::function<void(std::string_view)> read,
                  std::function<std::string()> write, std::string help);

  /// Adds a flag that takes no value, such as --json.
  Key& add_switch(std::string name, bool& field, std::string help);

  void keep_if(const std::function<bool(const Key&)>& wanted) { std::erase_if(keys_, std::not_fn(wanted)); }

  /// Sets the fields in order, so a key's last setting wins. Throws InputError for a wrong key or value.
  void apply(const Settings& settings) const;

  [[nodiscard]] const std::deque<Key>& all() const { return keys_; }
  /// Returns the setting's key. If there is none, throws InputError that suggests one if it can.
  [[nodiscard]] const Key& find(const Setting& setting) const;

  /// Returns a key's present value, as it would be written in a config.
  [[nodiscard]] std::string value_of(const std::string& name) const { return find({.key = name}).write(); }

  /// Returns every key with its present value, as the text of an INI file.
  [[nodiscard]] std::string ini() const;
  [[nodiscard]] std::string help() const;
  [[nodiscard]] std::string markdown() const;

 private:
  template <class T>
  static std::vector<double> numbers_in(const T& value) {
    if constexpr (std::is_arithmetic_v<T>) return {static_cast<double>(value)};
    if constexpr (std::is_same_v<T, Duration>) return {value.amount};
    if constexpr (std::is_same_v<T, std::vector<int64_t>> || std::is_same_v<T, std::vector<double>>) {
      return {value.begin(), value.end()};
    }
    return {};
  }

  std::string full_help_flag_;
  std::deque<Key> keys_;
};

}  // namespace dtrain::config
