#include "dtrain/core/arithmetic.hpp"
#include "dtrain/core/text.hpp"
#include "rules.hpp"

namespace dtrain::report {
namespace {

/// A finding must cost at least this many seconds. Less is not worth attention, and short runs are noisy.
constexpr double kMinLostSeconds = 1;
/// Each kind of finding must also cost this share of the launch's time after start-up.
constexpr double kLoaderShare = 0.1;
constexpr double kMismatchShare = 0.08;
constexpr double kStragglerShare = 0.1;
constexpr double kJitterShare = 0.25;
constexpr double kNetworkShare = 0.2;
constexpr double kPaddingShare = 0.2;
constexpr double kValidationShare = 0.25;
constexpr double kSavingShare = 0.1;
/// If a launch has only one validation, that is a finding only if it takes at least this many seconds.
constexpr double kLongValidation = 60;
/// The data phase also holds the ranks' choice of a bucket and the waking of threads, which take some
/// milliseconds. If the log lacks the loader's own time, only a longer wait than this is put down to it.
constexpr double kLongDataWait = 0.02;

/// The timed launch's phase times, with the wait for other ranks split by cause.
struct Timing {
  explicit Timing(const RunLog& of_run)
      : run(of_run),
        launch(run.timed_launch()),
        times(launch.times),
        mean(times.mean()),
        working(mean.total() - mean[Phase::startup]) {
    for (const telemetry::TimeBreakdown::Rank& rank : times.ranks) {
      if (busy(rank.seconds) > busy(slowest->seconds)) slowest = &rank;
    }
    const double steady_wait = std::min(busy(slowest->seconds) - busy(mean), mean[Phase::wait]);
    for_loader =
        std::clamp(slowest->seconds[Phase::data] - mean[Phase::data], 0.0, std::max(steady_wait, 0.0));
    for_slowest = steady_wait - for_loader;
    for_jitter = mean[Phase::wait] - steady_wait;
  }

  static double busy(const telemetry::PhaseSeconds& seconds) {
    return seconds[Phase::data] + seconds[Phase::compute] + seconds[Phase::update];
  }

  [[nodiscard]] bool matters(double seconds, double share) const {
    return seconds >= kMinLostSeconds && seconds >= share * working;
  }

  [[nodiscard]] std::string per_step(double seconds) const {
    const double each = seconds / static_cast<double>(times.steps);
    return each < 1 ? fmt::format("{:.3g} ms", 1e3 * each) : fmt::format("{:.3g} s", each);
  }

  [[nodiscard]] std::string slowest_name() const {
    return fmt::format("rank {} on {}", slowest - times.ranks.data(), excerpt(slowest->host));
  }

  [[nodiscard]] Finding with_cost(double seconds, Finding finding) const {
    finding.seconds = seconds;
    finding.cost = fmt::format("That cost {}, {} of the time after start-up.", duration_text(seconds),
                               percent_text(seconds / working));
    return finding;
  }

  /// Returns a whole number from the run's config, or `usual` if the config lacks it.
  [[nodiscard]] int64_t setting(const std::string& key, int64_t usual) const {
    return std::clamp<int64_t>(parse_integer(run.config_value(key)).value_or(usual), 0, INT32_MAX);
  }

  /// The key that gives each rank more lanes. batch.accumulate is idle once batch.lanes overrides it.
  [[nodiscard]] std::string lanes_key() const {
    const bool follows_accumulate =
        launch.lanes % launch.ranks == 0 && launch.lanes / launch.ranks == setting("batch.accumulate", 1);
    return follows_accumulate ? "batch.accumulate" : "batch.lanes";
  }

  /// Whether scale.max_batch stops the global batch from doubling, so that a rank cannot be given more work.
  [[nodiscard]] bool is_at_limit() const {
    return launch.max_batch > 0 && 2 * launch.global_batch > launch.max_batch;
  }

  /// The key that this run sizes a lane's batch by.
  [[nodiscard]] std::string batch_key() const {
    for (const char* key : {"batch.tokens", "batch.seconds"}) {
      if (!run.config_value(key).empty()) return key;
    }
    return "batch.size";
  }

  const RunLog& run;
  const RunLog::Launch& launch;
  const telemetry::TimeBreakdown& times;
  telemetry::PhaseSeconds mean;
  double working;
  const telemetry::TimeBreakdown::Rank* slowest = times.ranks.data();
  /// The mean wait has three parts: for the slowest rank's loader, for the rest of that rank's work, and for
  /// whichever rank happened to be last in a step.
  double for_loader = 0;
  double for_slowest = 0;
  double for_jitter = 0;
};

/// Sets the remedy for a loader whose threads were busy for `loading` seconds in all.
void advise_on_loader(const Timing& timing, double loading, double lost, double computing, Finding& finding) {
  const int64_t workers = timing.launch.workers;
  const int64_t lanes = ceil_div(timing.launch.lanes, timing.launch.ranks);
  // A thread loads one batch at a time, and only the batches of this step and the prefetched ones exist.
  const int64_t steps_ahead = timing.setting("data.prefetch", 4);
  const auto has_batches_for = [&](int64_t threads) { return ceil_div(threads, lanes) <= steps_ahead + 1; };
  const bool threads_idle = loading > 0 && loading / static_cast<double>(workers) < (lost + computing) / 2;
  if (!has_batches_for(workers)) {
    finding.remedy =
        fmt::format("Raise data.prefetch to {}, so that every thread has a batch to load.", workers);
    finding.keys = {"data.prefetch"};
  } else if (threads_idle && timing.launch.cores <= static_cast<double>(timing.launch.threads)) {
    finding.remedy = "The loader has no core of its own: give each rank more cores than run.threads.";
    finding.keys = {"run.threads"};
  } else if (threads_idle) {
    finding.remedy = "The threads are mostly idle, so a few batches are slow: raise data.prefetch.";
    finding.keys = {"data.prefetch"};
  } else {
    const double needed = std::min(std::ceil(loading / std::max(computing, 1e-9)), 64.0);
    const int64_t wanted = std::max<int64_t>(std::llround(needed), workers + 1);
    finding.remedy = fmt::format("Raise data.workers {}to {}, and give each rank the cores for them.",
                                 has_batches_for(wanted) ? "" : "and data.prefetch ", wanted);
    finding.keys = {"data.workers"};
    if (!has_batches_for(wanted)) finding.keys.emplace_back("data.prefetch");
  }
  if (timing.run.config_value("data.stage").empty()) {
    finding.remedy += " If the file system is slow, set data.stage.";
    finding.keys.emplace_back("data.stage");
  }
  // Samples that have lengths are text or speech, for which there is no cache.
  if (timing.launch.buckets.empty() || timing.launch.buckets.back().edge <= 1) {
    finding.remedy += " For JPEG or PNG images, raise data.cache_gb, or shard them at a smaller size.";
    finding.keys.emplace_back("data.cache_gb");
  }
}

std::optional<Finding> loader_bound(const Timing& timing) {
  const double lost = timing.mean[Phase::data] + timing.for_loader;
  if (!timing.matters(lost, kLoaderShare)) return std::nullopt;
  double loading = 0;
  for (const auto& rank : timing.times.ranks) loading = std::max(loading, rank.loader.seconds);
  // A step cannot wait for a batch for longer than the batch takes to load.
  const bool is_the_cause = timing.launch.has_rank_times
                                ? loading >= lost / 2
                                : lost >= kLongDataWait * static_cast<double>(timing.times.steps);
  if (!is_the_cause) return std::nullopt;
  const double computing =
      timing.mean[Phase::compute] + timing.mean[Phase::reduce] + timing.mean[Phase::update];
  Finding finding{.kind = "loader_bound",
                  .evidence = fmt::format("Each step waited {} for data, and computed for {}.",
                                          timing.per_step(lost), timing.per_step(computing))};
  if (loading > 0) {
    finding.evidence +=
        fmt::format(" Reading and decoding a step's samples takes {}, on {}.", timing.per_step(loading),
                    pluralize(timing.launch.workers, "loader thread"));
  }
  if (timing.for_loader > timing.mean[Phase::data] / 2) {
    finding.evidence += fmt::format(" The loader of {} is the slowest.", timing.slowest_name());
  }
  advise_on_loader(timing, loading, lost, computing, finding);
  return timing.with_cost(lost, finding);
}

std::optional<Finding> bucket_mismatch(const Timing& timing) {
  const double same_bucket = timing.times.same_bucket;
  if (same_bucket > 0.9 || timing.run.config_value("bucket.agree") == "true" ||
      !timing.matters(timing.for_jitter, kMismatchShare)) {
    return std::nullopt;
  }
  return timing.with_cost(
      timing.for_jitter,
      {.kind = "bucket_mismatch",
       .evidence = fmt::format("The lanes had the same bucket in only {} of the steps, and each step waited "
                               "{} for the rank with the most work.",
                               percent_text(same_bucket), timing.per_step(timing.for_jitter)),
       .remedy = "Set bucket.agree to true.",
       .keys = {"bucket.agree"}});
}

std::optional<Finding> one_slow_rank(const Timing& timing) {
  if (!timing.matters(timing.for_slowest, kStragglerShare)) return std::nullopt;
  std::vector<double> others;
  int64_t fewest_lanes = timing.slowest->lanes;
  for (const telemetry::TimeBreakdown::Rank& rank : timing.times.ranks) {
    if (&rank != timing.slowest) others.push_back(rank.seconds[Phase::compute] + rank.seconds[Phase::update]);
    fewest_lanes = std::min(fewest_lanes, rank.lanes);
  }
  const double own = timing.slowest->seconds[Phase::compute] + timing.slowest->seconds[Phase::update];
  Finding finding{
      .kind = "straggler",
      .evidence = fmt::format("The other ranks wait for {}: it computes for {} a step, and they for {}.",
                              timing.slowest_name(), timing.per_step(own), timing.per_step(median(others))),
      .remedy =
          "Look for other work on that node, check the CPU binding with dtrain doctor, and see that "
          "run.threads fits its cores. If it stays slow, resume without that node (sbatch --exclude).",
      .keys = {"run.threads"}};
  // Blame an uneven split of the lanes if the slowest rank's extra lane explains half of the wait or more.
  const double by_lanes =
      own * (1 - (static_cast<double>(fewest_lanes) / static_cast<double>(timing.slowest->lanes)));
  if (by_lanes > 0 && by_lanes >= timing.for_slowest / 2) {
    finding.evidence +=
        fmt::format(" It runs {}, and some run {}.", pluralize(timing.slowest->lanes, "lane"), fewest_lanes);
    finding.remedy = fmt::format("Make batch.lanes, now {}, a multiple of the {}.", timing.launch.lanes,
                                 pluralize(timing.launch.ranks, "rank"));
    finding.keys = {"batch.lanes"};
    return timing.with_cost(timing.for_slowest, finding);
  }
  // The mean wait includes the slow rank, which never waits, so scale it up to the other ranks' wait.
  const auto ranks = static_cast<double>(timing.times.ranks.size());
  return timing.with_cost(std::min(timing.for_slowest * ranks / (ranks - 1), timing.working), finding);
}

std::optional<Finding> straggler(const Timing& timing) {
  if (auto one = one_slow_rank(timing)) return one;
  if (timing.launch.ranks == 1 || !timing.launch.has_rank_times || bucket_mismatch(timing) ||
      !timing.matters(timing.for_jitter, kJitterShare)) {
    return std::nullopt;
  }
  const std::string longer_steps = timing.is_at_limit() ? "scale.max_batch" : timing.lanes_key();
  Finding finding{
      .kind = "straggler",
      .evidence = fmt::format("Each step waited {} for the slowest rank, which is not always the same one.",
                              timing.per_step(timing.for_jitter)),
      .remedy =
          fmt::format("Give each rank cores of its own, with run.threads to match. Longer steps, with a "
                      "larger {}, even out the remaining variation.",
                      longer_steps),
      .keys = {"run.threads", longer_steps}};
  if (timing.launch.cores < static_cast<double>(timing.launch.threads)) {
    finding.evidence += fmt::format(" A rank has {:.2g} CPUs for its {}.", timing.launch.cores,
                                    pluralize(timing.launch.threads, "compute thread"));
  }
  return timing.with_cost(timing.for_jitter, finding);
}

std::optional<Finding> network_bound(const Timing& timing) {
  const double lost = timing.mean[Phase::reduce];
  if (timing.launch.ranks == 1 || !timing.matters(lost, kNetworkShare)) return std::nullopt;
  if (const double norms = timing.times.sync_norm_seconds(); norms > lost / 2) {
    return timing.with_cost(
        norms,
        {.kind = "network_bound",
         .evidence = fmt::format(
             "The all-reduces of synchronised BatchNorm delay each step by {}, against {} of computing.",
             timing.per_step(norms), timing.per_step(timing.mean[Phase::compute])),
         .remedy =
             fmt::format("Raise {}, and once a lane has about 8 samples or more, turn model.sync_norm off.",
                         timing.batch_key()),
         .keys = {"model.sync_norm", timing.batch_key()}});
  }
  Finding finding{
      .kind = "network_bound",
      .evidence = fmt::format(
          "The all-reduce of {}gradients over {} delays each step by {}, against {} of computing.",
          timing.launch.reduce_bytes > 0 ? bytes_text(std::llround(timing.launch.reduce_bytes)) + " of " : "",
          timing.launch.transport, timing.per_step(lost), timing.per_step(timing.mean[Phase::compute])),
      .remedy = "Compute more between all-reduces, with a larger batch or " + timing.lanes_key(),
      .keys = {timing.lanes_key()}};
  if (timing.is_at_limit()) {
    finding.remedy =
        "Use fewer nodes, or see with dtrain probe whether scale.max_batch, which holds the batch down, can "
        "rise";
    finding.keys = {"scale.max_batch"};
  }
  if (timing.run.config_value("run.reproducible") == "true") {
    finding.remedy += ", or halve the bytes by turning run.reproducible off";
    finding.keys.emplace_back("run.reproducible");
  } else if (timing.run.config_value("reduce.precision") != "bf16") {
    finding.remedy += ", or halve the bytes with reduce.precision bf16";
    finding.keys.emplace_back("reduce.precision");
  }
  finding.remedy += ". dtrain doctor measures the network.";
  return timing.with_cost(lost, finding);
}

std::optional<Finding> padding(const Timing& timing) {
  const double lost = timing.times.padding() * timing.mean[Phase::compute];
  if (!timing.matters(lost, kPaddingShare)) return std::nullopt;
  // bucket.count is idle if bucket.edges lists the edges.
  const bool lists_edges = timing.run.config_value("bucket.edges").find_first_of("0123456789") == 0;
  return timing.with_cost(
      lost, {.kind = "padding",
             .evidence = fmt::format("{} of what the model computes on is padding, with {}.",
                                     percent_text(timing.times.padding()),
                                     pluralize(std::ssize(timing.launch.buckets), "bucket")),
             .remedy = fmt::format("{}, or leave the few longest samples out with "
                                   "bucket.max_length. dtrain plan shows the padding for any choice.",
                                   lists_edges ? "Set bucket.edges to optimal" : "Raise bucket.count"),
             .keys = {lists_edges ? "bucket.edges" : "bucket.count", "bucket.max_length"}});
}

std::optional<Finding> validation_bound(const Timing& timing) {
  const RunLog::Overheads& overheads = timing.launch.overheads;
  const double spent = timing.mean[Phase::validation];
  const bool is_once = overheads.validations < 2 && overheads.quick_validation_seconds == 0;
  // The final validation runs whatever valid.every is, so one validation is not counted as lost.
  const double one =
      overheads.validation_seconds / static_cast<double>(std::max<int64_t>(overheads.validations, 1));
  const double lost = is_once ? one : spent - one;
  if (!timing.matters(lost, kValidationShare) || (is_once && lost < kLongValidation)) return std::nullopt;
  Finding finding{.kind = "validation_bound",
                  .evidence = fmt::format("{} took {}, against {} of training.",
                                          overheads.quick_validation_seconds > 0
                                              ? "Full and quick validations"
                                              : pluralize(overheads.validations, "validation"),
                                          duration_text(spent), duration_text(timing.mean.step_total())),
                  .remedy =
                      "Lengthen valid.every, and follow the run in between with valid.quick_every and "
                      "valid.quick_samples",
                  .keys = {"valid.every", "valid.quick_every", "valid.quick_samples"}};
  if (overheads.quick_validation_seconds > 0) {
    finding.remedy = "Lengthen valid.every and valid.quick_every, or lower valid.quick_samples";
  } else if (is_once) {
    finding.remedy = "Name a smaller set in data.valid, and keep the full set for dtrain eval";
    finding.keys = {"data.valid"};
  }
  if (!timing.run.config_value("valid.sets").empty()) {
    finding.remedy += "; or leave some of valid.sets for dtrain eval";
    finding.keys.emplace_back("valid.sets");
  }
  if (timing.run.traits.has_beam_search && parse_integer(timing.run.config_value("decode.beam")) > 1) {
    finding.remedy += "; or set decode.beam to 1, and keep beam search for dtrain eval";
    finding.keys.emplace_back("decode.beam");
  }
  finding.remedy += '.';
  return timing.with_cost(lost, finding);
}

std::optional<Finding> checkpoint_bound(const Timing& timing) {
  const RunLog::Overheads& overheads = timing.launch.overheads;
  if (overheads.saves < 2) return std::nullopt;
  const double each =
      std::min(overheads.stall_seconds, timing.mean[Phase::saving]) / static_cast<double>(overheads.saves);
  // The final save happens whatever checkpoint.every is, so one save is not counted as lost.
  const double lost = each * static_cast<double>(overheads.saves - 1);
  if (!timing.matters(lost, kSavingShare)) return std::nullopt;
  Finding finding{.kind = "checkpoint_bound",
                  .evidence = fmt::format("Training was blocked while saving {}, for about {:.2g} s each.",
                                          pluralize(overheads.saves, "checkpoint"), each),
                  .remedy = "Lengthen checkpoint.every.",
                  .keys = {"checkpoint.every"}};
  if (timing.run.config_value("checkpoint.each_epoch") == "true") {
    finding.remedy = "Turn checkpoint.each_epoch off, or lengthen checkpoint.every.";
    finding.keys = {"checkpoint.each_epoch", "checkpoint.every"};
  }
  if (overheads.validations > 1) {
    finding.remedy +=
        " Lengthen valid.every too, since each validation with a new best score saves a checkpoint.";
    finding.keys.emplace_back("valid.every");
  }
  finding.remedy += " Or put run.dir on a faster file system.";
  finding.keys.emplace_back("run.dir");
  return timing.with_cost(lost, finding);
}

}  // namespace

std::vector<Finding> time_findings(const RunLog& run) {
  const Timing timing(run);
  std::vector<Finding> findings;
  if (timing.times.steps == 0) return findings;
  for (const auto rule : {loader_bound, bucket_mismatch, straggler, network_bound, padding, validation_bound,
                          checkpoint_bound}) {
    if (const auto finding = rule(timing)) findings.push_back(*finding);
  }
  return findings;
}

}  // namespace dtrain::report
