#pragma once

#include <span>

#include "dtrain/report/probe_result.hpp"
#include "dtrain/report/run_log.hpp"

namespace dtrain::report {

/// Returns the text of report.html, for one run or for a comparison of several.
std::string render_page(std::span<const RunLog> runs);

/// Writes the page to `path`. Throws InputError as `check_page_is_replaceable` does.
void write_page(const fs::path& path, std::span<const RunLog> runs);
void write_page(const fs::path& path, const ProbeResult& probe);

/// Throws InputError if a file is at `path` that is neither empty nor such a page.
void check_page_is_replaceable(const fs::path& path);
/// Throws InputError unless `path`, the value of --out, names an HTML file.
void check_page_name(const fs::path& path);

}  // namespace dtrain::report
