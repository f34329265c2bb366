#pragma once

#include "dtrain/report/classes.hpp"
#include "dtrain/report/comparison.hpp"
#include "dtrain/report/probe_result.hpp"
#include "html.hpp"

namespace dtrain::report::page {

/// Charts one run's loss, metrics, learning rate, throughput and gradient statistics by step.
Html run_charts(const RunLog& run);
/// Overlays several runs' losses, metric and learning rates, both by samples seen and by wall time.
Html comparison_charts(const Comparison& comparison);

/// Both functions draw stacked bars of the time in each phase: one bar for each rank, or for each run.
Html time_by_rank(const RunLog::Launch& launch);
Html time_by_run(const Comparison& comparison);

/// The section on each class and the confusion matrix. It is empty if the run has no such results.
Html classes_of(const RunLog& run);
/// `source` completes the sentence "From …".
Html class_results_of(const metrics::ClassResults& results, const std::string& source);

Html body_of_probe(const ProbeResult& probe);

}  // namespace dtrain::report::page
