#pragma once

#include "dtrain/report/probe_result.hpp"
#include "dtrain/run/config/config.hpp"

namespace dtrain::run {

/// A config at another global batch, and with other settings, as `dtrain probe` tries it.
struct Variant {
  Config config;
  Plan plan;

  /// `recipe` is resolved. The variant has the fewest lanes that hold `batch`.
  static Variant make(Config recipe, int64_t batch, const config::Settings& settings,
                      const sampling::LengthHistogram& histogram);
  /// Returns what may help if this variant's batch is too large, as trials that have not run.
  [[nodiscard]] std::vector<report::ProbeResult::Trial> remedies() const;
};

}  // namespace dtrain::run
