#pragma once

#include <string>
#include <utility>
#include <vector>

#include "dtrain/report/record.hpp"
#include "dtrain/run/dataset_info.hpp"
#include "dtrain/run/plan.hpp"

/// A plan in words and in JSON, alike for a launch and for its preview.
namespace dtrain {

/// A line of the banner, with a line break before it.
std::string banner_row(std::string_view label, std::string_view value);
/// Those for the batch, the rate and the schedule.
std::string plan_rows(const Plan& plan, bool is_bucketed);

std::vector<Record::Bucket> bucket_rows(const Plan& plan, const Histogram& histogram);
/// Those of the `start` event that follow from the plan.
Json plan_fields(const Plan& plan, const Progress& progress, const Survey& train,
                 const TaskKind::Metric& metric);

}  // namespace dtrain
