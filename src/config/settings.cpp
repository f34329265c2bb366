#include "dtrain/config/settings.hpp"

#include <boost/program_options/cmdline.hpp>
#include <boost/program_options/options_description.hpp>
#include <boost/program_options/parsers.hpp>

#include <iomanip>
#include <sstream>

#include "dtrain/core/error.hpp"
#include "dtrain/io/line_reader.hpp"

namespace dtrain::config {
namespace {

namespace po = boost::program_options;

constexpr size_t kMaxSettings = 1000;

/// Returns the value in the text after a line's `=`, without its quotes or its comment.
std::string parse_value(std::string_view text, const std::string& place) {
  const std::string_view value = trim(text);
  if (value.starts_with('"') || value.starts_with('\'')) {
    std::istringstream stream{std::string(value)};
    std::string quoted;
    std::string rest;
    const bool closed = stream >> std::quoted(quoted, value[0]) && !stream.eof();
    stream >> rest;
    if (closed && (rest.empty() || rest[0] == '#' || rest[0] == ';')) return quoted;
    throw InputError("{}: the quotes in {} do not enclose the value. Close them, or remove them.", place,
                     excerpt(value));
  }
  size_t end = text.size();
  for (const char* mark : {" #", "\t#", " ;", "\t;"}) end = std::min(end, text.find(mark));
  return std::string(trim(text.substr(0, end)));
}

/// Boost is given one line at a time, since it reports no line numbers. It would also cut a path at
/// any `#`, so values are taken from the line itself.
class IniParser {
 public:
  void add(std::string_view text, const std::string& place) {
    const std::string line(trim(text));
    if (line.empty() || line[0] == '#' || line[0] == ';') return;
    const bool is_header = line[0] == '[';
    if (is_header) {
      header_ = parse_value(line, place);
      std::erase_if(header_, [](char letter) { return letter == ' ' || letter == '\t'; });
    }
    const std::string key = lower_case(parse_key(is_header ? "" : line, text, place));
    if (is_header) return;
    if (const Setting* earlier = last_setting(settings_, key)) {
      throw InputError("{}: {} was already set at {}. Keep one of the two.", place, key, earlier->location);
    }
    if (settings_.size() == kMaxSettings) {
      throw InputError("{}: more than {} keys. Is this a config file?", place, kMaxSettings);
    }
    settings_.push_back(
        {.key = key, .value = parse_value(line.substr(line.find('=') + 1), place), .location = place});
  }

  [[nodiscard]] const Settings& settings() const { return settings_; }

 private:
  [[nodiscard]] std::string parse_key(const std::string& line, std::string_view shown,
                                      const std::string& place) const {
    try {
      std::istringstream stream(header_ + "\n" + line);
      const po::options_description none;
      const po::parsed_options parsed = po::parse_config_file(stream, none, /*allow_unregistered=*/true);
      return parsed.options.empty() ? "" : parsed.options.front().string_key;
    } catch (const po::error&) {
      throw InputError("{}: cannot read {}. Write `key = value`, `[section]` or `# comment`.", place,
                       excerpt(trim(shown)));
    }
  }

  std::string header_;
  Settings settings_;
};

po::options_description describe(const Keys& keys) {
  po::options_description description;
  for (const Key& key : keys.all()) {
    auto* value = po::value<std::string>();
    if (!key.takes_value) value->zero_tokens();
    if (key.takes_many) value->multitoken();
    if (key.takes_value && key.is_boolean) value->implicit_value("true");
    description.add_options()(key.name.c_str(), value);
  }
  return description;
}

/// Boost refuses `--key=`, which is how a script passes an empty value.
std::vector<std::string> split_empty_values(std::span<const std::string> arguments) {
  std::vector<std::string> result;
  for (const std::string& argument : arguments) {
    const bool empty_value = argument.starts_with("--") && argument.find('=') == argument.size() - 1;
    result.push_back(empty_value ? argument.substr(0, argument.size() - 1) : argument);
    if (empty_value) result.emplace_back();
  }
  return result;
}

}  // namespace

CommandLine parse_command_line(std::span<const std::string> arguments, const Keys& keys) {
  namespace style = po::command_line_style;
  const po::options_description description = describe(keys);
  std::vector<po::option> options;
  try {
    // Short flags are off, so that -1.5 is a value. Abbreviations are off, since a new key would break them.
    options = po::command_line_parser(split_empty_values(arguments))
                  .options(description)
                  .style(style::allow_long | style::long_allow_adjacent | style::long_allow_next)
                  .allow_unregistered()
                  .run()
                  .options;
  } catch (const po::error& error) {
    throw InputError("{}. See --help.", error.what());
  }

  CommandLine line;
  for (const po::option& option : options) {
    const std::string value = option.value.empty() ? "true" : option.value.front();
    if (option.position_key >= 0) {
      line.operands.push_back(value);
      continue;
    }
    const Setting setting{.key = option.string_key, .value = value, .location = ""};
    const Key& key = keys.find(setting);
    if (value.starts_with("--")) throw InputError("--{} needs a value, but {} follows it.", key.name, value);
    line.settings.push_back(setting);
    for (size_t i = 1; i < option.value.size(); ++i) {
      line.settings.push_back({.key = setting.key, .value = option.value[i], .location = ""});
    }
  }
  return line;
}

bool asks_for_help(std::span<const std::string> arguments) {
  return std::any_of(arguments.begin(), std::ranges::find(arguments, "--"),
                     [](const std::string& argument) { return argument == "--help" || argument == "-h"; });
}

Settings read_ini(const fs::path& path) {
  io::LineReader reader(path);
  IniParser parser;
  while (const auto line = reader.next()) parser.add(*line, reader.place());
  return parser.settings();
}

Settings parse_ini(std::string_view text, const std::string& name) {
  std::istringstream stream{std::string(text)};
  IniParser parser;
  int number = 0;
  for (std::string line; std::getline(stream, line);) parser.add(line, fmt::format("{}:{}", name, ++number));
  return parser.settings();
}

const Setting* last_setting(const Settings& settings, std::string_view key) {
  const auto last = std::ranges::find(settings.rbegin(), settings.rend(), key, &Setting::key);
  return last == settings.rend() ? nullptr : &*last;
}

std::string last_value(const Settings& settings, std::string_view key) {
  const Setting* setting = last_setting(settings, key);
  return setting == nullptr ? "" : setting->value;
}

}  // namespace dtrain::config
