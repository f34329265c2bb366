#include <fmt/format.h>

#include "dtrain/core/text.hpp"
#include "dtrain/core/units.hpp"
#include "dtrain/tasks/configured_task.hpp"

namespace dtrain {

std::string validation_text(const Json& event) {
  std::string text;
  for (const auto& [name, value] : event.items()) {
    if (!value.is_number_float() || name == "seconds" || (name == "cut_short" && value == 0) ||
        (name == "top5" && value == 1) ||
        (event.contains("map50") && (name.starts_with("map_") || name.starts_with("mar_")))) {
      continue;
    }
    const bool is_share =
        name == "accuracy" || name == "top5" || name == "wer" || name == "cer" || name == "cut_short";
    text += is_share ? fmt::format("{} {:.2f}%  ", name, 100 * value.get<double>())
                     : fmt::format("{} {:.4g}  ", name, value.get<double>());
  }
  if (const int64_t lost = event.value("target_too_long", 0); lost > 0) {
    text += fmt::format("target_too_long {}  ", with_commas(lost));
  }
  return text + fmt::format("({}, {})", counted(event["count"], "sample"), duration_text(event["seconds"]));
}

std::string per_target_text(const Json& event) {
  const Json targets = event.value("targets", Json::array());
  std::string text;
  for (size_t i = 0; targets.is_array() && targets.size() > 1 && i < targets.size(); ++i) {
    text += fmt::format("\n  target {:<3} mae {:<10.4g} rmse {:<10.4g} r2 {:.4g}", i,
                        targets[i]["mae"].get<double>(), targets[i]["rmse"].get<double>(),
                        targets[i]["r2"].get<double>());
  }
  return text;
}

}  // namespace dtrain
