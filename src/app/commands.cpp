#include "commands.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "dtrain/config/settings.hpp"
#include "dtrain/mpi/launch.hpp"

namespace dtrain::app {

std::vector<std::string> take_own_flags(Arguments arguments, const Keys& own) {
  std::vector<std::string> mine;
  std::vector<std::string> rest;
  for (auto word = arguments.begin(); word != arguments.end(); ++word) {
    const std::string flag = word->substr(0, word->find('='));
    const auto key = std::ranges::find_if(own.all(), [&](const Key& one) { return flag == "--" + one.name; });
    (key == own.all().end() ? rest : mine).push_back(*word);
    if (key != own.all().end() && key->takes_value && flag == *word && word + 1 != arguments.end()) {
      mine.push_back(*++word);
    }
  }
  own.apply(parse_command_line(mine, own).settings);
  return rest;
}

int print_once(const std::string& text) {
  if (Launch::of_this_process().task() == 0) fmt::print("{}", text);
  return 0;
}

}  // namespace dtrain::app
