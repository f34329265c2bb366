#pragma once

#include <span>

#include "dtrain/report/probe_result.hpp"
#include "dtrain/report/run_log.hpp"

namespace dtrain::report {

/// Returns the text of report.html, for one run or for a comparison of several.
std::string render_page(std::span<const RunLog> runs);

/// Writes the page to `path`. Throws InputError if a file is there that is neither empty nor such a page.
void write_page(const fs::path& path, std::span<const RunLog> runs);
void write_page(const fs::path& path, const ProbeResult& probe);

/// Throws InputError unless `path`, the value of --out, names an HTML file.
void check_page_name(const fs::path& path);

}  // namespace dtrain::report
