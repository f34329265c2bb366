#pragma once

#include <span>

#include "dtrain/report/run_log.hpp"

namespace dtrain::report {

/// Returns the text of report.html, for one run or for a comparison of several.
std::string render_page(std::span<const RunLog> runs);

}  // namespace dtrain::report
