#pragma once

#include <span>
#include <string>

#include "dtrain/report/record.hpp"

namespace dtrain {

/// Returns the text of report.html, for one run or for a comparison of several.
std::string render_page(std::span<const Record> runs);

}  // namespace dtrain
