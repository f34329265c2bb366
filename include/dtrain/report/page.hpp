#pragma once

#include <span>

#include "dtrain/metrics/class_results.hpp"
#include "dtrain/report/probe_result.hpp"
#include "dtrain/report/run_log.hpp"

namespace dtrain::report {

/// Returns the text of report.html, for one run or for a comparison of several.
std::string render_page(std::span<const RunLog> runs);

/// Writes the page to `path`. Throws InputError as `check_page_is_replaceable` does.
void write_page(const fs::path& path, std::span<const RunLog> runs);
void write_page(const fs::path& path, const ProbeResult& probe);
/// `source` names the checkpoint and the dataset, and `scores` is a line with the whole set's metrics.
void write_page(const fs::path& path, const metrics::ClassResults& results, const std::string& source,
                const std::string& scores);

/// Throws InputError if a file is at `path` that is neither empty nor such a page.
void check_page_is_replaceable(const fs::path& path);
/// Throws InputError unless `path`, the value of `flag`, names an HTML file.
void check_page_name(const fs::path& path, std::string_view flag = "--out");

}  // namespace dtrain::report
