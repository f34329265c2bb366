#pragma once

#include <string>

#include "dtrain/core/text_table.hpp"
#include "dtrain/report/comparison.hpp"

/// The text and JSON that `dtrain report` prints, and the sentences and tables that report.html shares.
namespace dtrain::report {

std::string summary_text(std::span<const RunLog> runs);
Json summary_json(std::span<const RunLog> runs);

/// Returns a line such as "finished at step 940 of 940 after 31s, on 1 node, 2 ranks (cpu)".
std::string outcome_text(const RunLog& run);
/// Returns a sentence on how long synchronised BatchNorm took, or "" if the run did not use it.
std::string sync_norm_text(const telemetry::TimeBreakdown& times);
/// Returns " of launch N" for the launch that is timed, or "" if the run has only one launch.
std::string timed_launch_text(const RunLog& run);
/// Returns sentences on when the baseline and the best few runs reached the baseline's best score.
std::vector<std::string> time_to_score_text(const Comparison& comparison);
/// Explains the speed-up and the efficiency in `comparison_table`.
std::string speed_up_text(const Comparison& comparison);
TextTable comparison_table(const Comparison& comparison);
TextTable bucket_table(std::span<const RunLog::Bucket> buckets);

/// Both functions return "-" for a value that is not finite.
std::string number_text(double value);
std::string percent_text(double share, int decimals = 0);

}  // namespace dtrain::report
