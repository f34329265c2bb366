#include "dtrain/report/estimate.hpp"

#include <algorithm>
#include <utility>

#include "dtrain/core/error.hpp"
#include "json_fields.hpp"

namespace dtrain::report {
namespace {

/// A step has four small all-reduces: one to agree on the bucket, two to check for errors, and one to decide
/// whether to validate, save or stop.
constexpr double kSmallMessagesInAStep = 4;

/// Returns how many times its buffer's size each rank sends in a ring all-reduce.
double ring_factor(int64_t ranks) { return 2 * static_cast<double>(ranks - 1) / static_cast<double>(ranks); }

double per_node(int64_t ranks, int64_t nodes) {
  return static_cast<double>(ranks) / static_cast<double>(nodes);
}

/// Returns how many times slower a CPU rank will compute than it did, given the planned ranks per node.
double slowdown(const Workload& work, const RunLog& measured, const std::optional<DoctorResults>& doctor,
                std::vector<std::string>& notes) {
  const RunLog::Launch& launch = measured.timed_launch();
  if (launch.device != "cpu") return 1;
  const double before = per_node(launch.ranks, launch.nodes);
  const double after = per_node(work.ranks, work.nodes);
  const auto threads_before = static_cast<double>(launch.threads);
  const double cores_before = launch.cores > 0 ? launch.cores : threads_before;
  const double cores = cores_before * before / after;
  const double threads =
      work.threads ? static_cast<double>(*work.threads) : std::max(std::floor(cores + 1e-6), 1.0);
  const double factor = std::min(threads_before, cores_before) / std::min(threads, cores);
  if (std::abs(factor - 1) > 1e-6) {
    notes.emplace_back(
        "Each rank has a different number of cores than in the measured run; its speed is assumed to scale "
        "with them.");
  }
  if (after <= before || factor > 1 + 1e-6) return factor;
  const double doctor_per_node = doctor ? per_node(doctor->ranks, doctor->nodes) : 1;
  if (!doctor || doctor_per_node <= 1) {
    notes.emplace_back(
        "More ranks on a node are assumed not to slow each other; dtrain doctor measures that.");
    return factor;
  }
  const auto crowding = [&](double ranks) {
    return std::lerp(1, doctor->crowding, std::min((ranks - 1) / (doctor_per_node - 1), 1.0));
  };
  return factor * crowding(after) / crowding(before);
}

double reduce_per_step(const Workload& work, const RunLog::Launch& launch,
                       const std::optional<DoctorResults>& doctor, std::vector<std::string>& notes) {
  if (work.ranks == 1) return 0;
  const double bytes = work.bytes_per_parameter * static_cast<double>(launch.trained_parameters);
  const bool has_figures = doctor && doctor->ranks > 1 && doctor->bandwidth > 0;
  // Prefer the run's own all-reduce time, which reflects the overlap with backward. Use doctor's only if the
  // run had one rank, or if doctor measured the network between nodes and the run did not.
  const bool needs_doctor =
      launch.ranks == 1 || (has_figures && launch.nodes == 1 && doctor->nodes > 1 && work.nodes > 1);
  if (has_figures && needs_doctor) {
    if (work.nodes > 1 && doctor->nodes == 1) {
      notes.emplace_back("doctor ran on one node, so the network between nodes is unknown.");
    }
    notes.emplace_back("The all-reduce time is from doctor's figures, and assumes no overlap with backward.");
    const double hops =
        std::log2(static_cast<double>(work.ranks)) / std::log2(static_cast<double>(doctor->ranks));
    return (bytes / doctor->bandwidth * ring_factor(work.ranks) / ring_factor(doctor->ranks)) +
           ((kSmallMessagesInAStep + 1) * doctor->latency * hops);
  }
  if (launch.ranks == 1) {
    notes.emplace_back(
        "The all-reduce is not counted: the run had one rank. Run dtrain doctor on two nodes or more.");
    return 0;
  }
  if (work.nodes > 1 && launch.nodes == 1) {
    notes.emplace_back(
        "The run had one node, so the network between nodes is unknown. Run dtrain doctor on two or more.");
  }
  const double each = launch.times.mean()[Phase::reduce] / static_cast<double>(launch.times.steps);
  return each * bytes / std::max(launch.reduce_bytes, 1.0) * ring_factor(work.ranks) /
         ring_factor(launch.ranks);
}

double occurrences(double training, int64_t fixed, std::optional<double> every) {
  return static_cast<double>(fixed) + (every ? std::floor(training / *every) : 0);
}

}  // namespace

DoctorResults DoctorResults::read(const fs::path& path) {
  std::error_code no_size;
  const bool too_large = std::cmp_greater(fs::file_size(path, no_size), kMaxEventBytes) && !no_size;
  const Json json = too_large ? Json() : parse_or_null(io::read_file(path));
  if (get_string(json, "event") != "doctor") {
    throw InputError(
        "{} is not what dtrain doctor writes. Run that again, or name another file with --doctor.",
        path.string());
  }
  return {.nodes = std::max<int64_t>(get_count(json, "nodes"), 1),
          .ranks = std::max<int64_t>(get_count(json, "ranks"), 1),
          .device = get_string(json, "device"),
          .latency = get_amount(json, "latency_s"),
          .bandwidth = get_amount(json, "bandwidth"),
          .crowding = std::max(get_amount(json, "crowding"), 1.0)};
}

Estimate estimate(const Workload& work, const RunLog& measured, const std::optional<DoctorResults>& doctor) {
  const RunLog::Launch& launch = measured.timed_launch();
  const telemetry::LoaderStats load = launch.times.loader_totals();
  if (!launch.has_rank_times || launch.times.steps == 0 || load.padded_tokens == 0) {
    throw InputError(
        "{} has no timed steps to estimate from. Give a run that has trained for a while, as with "
        "--run.stop_after 1min.",
        measured.folder.string());
  }
  const telemetry::PhaseSeconds observed = launch.times.mean();
  const auto steps = static_cast<double>(work.steps);
  const auto ranks = static_cast<double>(work.ranks);
  const auto measured_ranks = static_cast<double>(launch.ranks);
  // The ratios of a rank's planned data and steps to those of the measured launch.
  const double data_ratio = work.padded_tokens * steps / (load.padded_tokens / measured_ranks);
  const double step_ratio = steps / static_cast<double>(launch.times.steps);

  Estimate result;
  telemetry::PhaseSeconds& predicted = result.seconds;
  const double slower = slowdown(work, measured, doctor, result.notes);
  predicted[Phase::compute] = observed[Phase::compute] * data_ratio * slower;
  predicted[Phase::update] = observed[Phase::update] * step_ratio * slower;
  predicted[Phase::data] = observed[Phase::data] * data_ratio;
  predicted[Phase::logging] = observed[Phase::logging] * step_ratio;
  predicted[Phase::reduce] = reduce_per_step(work, launch, doctor, result.notes) * steps;
  predicted[Phase::startup] = observed[Phase::startup];
  if (work.ranks > 1) {
    const double seen =
        launch.ranks > 1 ? observed[Phase::wait] / std::max(observed[Phase::compute], 1e-9) : 0;
    predicted[Phase::wait] = predicted[Phase::compute] * std::max(work.waiting / (1 - work.waiting), seen);
  }
  // If the loader had a spare core and now will not, its work adds to the step instead of overlapping it.
  const double cores = launch.cores * per_node(launch.ranks, launch.nodes) / per_node(work.ranks, work.nodes);
  if (const auto threads = static_cast<double>(launch.threads);
      launch.device == "cpu" && launch.cores > threads && cores <= threads) {
    predicted[Phase::data] =
        std::max(predicted[Phase::data], load.seconds / measured_ranks * data_ratio / threads);
  }

  const double training = predicted.step_total();
  const RunLog::Overheads& overheads = launch.overheads;
  predicted[Phase::validation] = overheads.quick_validation_seconds * data_ratio * slower;
  if (overheads.validations > 0) {
    const double one =
        overheads.validation_seconds / static_cast<double>(overheads.validations) * measured_ranks / ranks;
    predicted[Phase::validation] +=
        occurrences(training, work.validations, work.validation_period) * one * slower;
  } else if (work.validations > 0) {
    result.notes.emplace_back("Validation is not counted: the run had none.");
  }
  // Each validation with a new best score also saves a checkpoint, and in a healthy run most of them do.
  const double saves = occurrences(training, std::max(work.saves, work.validations), work.save_period);
  const double stall = overheads.stall_seconds / static_cast<double>(std::max<int64_t>(overheads.saves, 1));
  // The part of the saving phase that was not stalls was the final wait for the last checkpoint's write.
  predicted[Phase::saving] =
      (saves * stall) + std::max(observed[Phase::saving] - overheads.stall_seconds, 0.0);

  const double parallel = predicted[Phase::compute] + predicted[Phase::update] + predicted[Phase::validation];
  const double alone = (ranks * ((parallel / std::max(slower, 1.0)) + (observed[Phase::data] * data_ratio) +
                                 predicted[Phase::logging])) +
                       predicted[Phase::startup] + predicted[Phase::saving];
  result.efficiency = alone / (ranks * predicted.total());
  result.node_hours = static_cast<double>(work.nodes) * predicted.total() / 3600;
  return result;
}

}  // namespace dtrain::report
