#pragma once

#include "dtrain/report/run_log.hpp"
#include "dtrain/run/dataset_info.hpp"
#include "dtrain/run/plan.hpp"

/// Formats a plan as text and as JSON, for both `dtrain train` and `dtrain plan`.
namespace dtrain::run {

/// Returns a labelled line of the start-up banner, with a line break before it.
std::string banner_row(std::string_view label, std::string_view value);
/// Says what scale.max_batch does to this plan.
std::string limit_text(const Plan& plan);
/// Returns the banner's line for each dataset, if there are several or one has a weight.
std::string dataset_banner_rows(const DatasetInfo& train);
/// Returns the banner's lines for the batch, the learning rate and the schedule.
std::string plan_banner_rows(const Plan& plan, bool is_bucketed);

std::vector<report::RunLog::Bucket> bucket_rows(const Plan& plan, const sampling::LengthHistogram& histogram);
/// Returns the fields of the `start` event in metrics.jsonl that follow from the plan.
Json plan_event_fields(const Plan& plan, const Progress& progress, const DatasetInfo& train,
                       const TaskKind::Metric& metric);

}  // namespace dtrain::run
