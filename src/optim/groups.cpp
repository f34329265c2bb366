
#include "dtrain/core/error.hpp"
#include "dtrain/optim/optimizer.hpp"

namespace dtrain {
namespace {

InputError wrong_form() {
  return InputError(
      "write each group as its name patterns and then lr=X, weight_decay=X or both, with no spaces round the "
      "=, as in: conv1 layer* lr=0.001, fc weight_decay=0");
}

}  // namespace

std::vector<ParameterGroup> parse_groups(std::string_view text) {
  std::vector<ParameterGroup> groups;
  for (const std::string_view item : split(text, ",")) {
    ParameterGroup& group = groups.emplace_back();
    for (const std::string_view word : words(item)) {
      const size_t equals = word.find('=');
      if (equals == std::string_view::npos && !group.lr && !group.weight_decay) {
        group.patterns.emplace_back(word);
        continue;
      }
      const std::string_view name = word.substr(0, equals);
      const std::optional<double> value = parse_real(word.substr(equals + 1));
      if ((name != "lr" && name != "weight_decay") || !value || *value < 0) throw wrong_form();
      if (std::exchange(name == "lr" ? group.lr : group.weight_decay, value)) throw wrong_form();
    }
    if (group.patterns.empty() || (!group.lr && !group.weight_decay)) throw wrong_form();
  }
  return groups;
}

std::string write_groups(const std::vector<ParameterGroup>& groups) {
  std::vector<std::string> items;
  for (const ParameterGroup& group : groups) {
    std::string& item = items.emplace_back(join(group.patterns, " "));
    if (group.lr) item += fmt::format(" lr={}", *group.lr);
    if (group.weight_decay) item += fmt::format(" weight_decay={}", *group.weight_decay);
  }
  return join(items, ", ");
}

}  // namespace dtrain
