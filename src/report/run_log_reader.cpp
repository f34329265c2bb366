#include <algorithm>
#include <array>
#include <fstream>

#include "dtrain/config/settings.hpp"
#include "dtrain/core/error.hpp"
#include "dtrain/core/text.hpp"
#include "dtrain/report/run_log.hpp"
#include "json_fields.hpp"

namespace dtrain::report {
namespace {

bool has_log(const fs::path& folder) {
  std::error_code absent;
  return fs::is_regular_file(folder / "metrics.jsonl", absent);
}

/// Works as std::getline, but throws InputError instead of filling the memory with one line.
bool read_line(std::istream& lines, const fs::path& path, std::string& line) {
  std::array<char, 4096> block{};
  line.clear();
  while (lines.good() && std::ssize(line) <= kMaxEventBytes) {
    lines.getline(block.data(), block.size());
    const bool has_ended = lines.good();
    line.append(block.data(), lines.gcount() - (has_ended ? 1 : 0));
    if (has_ended) return true;
    if (!lines.eof() && !lines.bad()) lines.clear();
  }
  if (std::ssize(line) > kMaxEventBytes) {
    throw InputError("{} has a line over the limit of 16 MiB, which is no event. Remove that line.",
                     path.string());
  }
  return !line.empty();
}

std::vector<RunLog::Bucket> read_buckets(const Json& start) {
  std::vector<RunLog::Bucket> buckets;
  for (const Json& row : start.value("buckets", Json())) {
    buckets.push_back({.edge = get_count(row, "edge"),
                       .batch = get_count(row, "batch"),
                       .samples = get_count(row, "samples"),
                       .steps = get_count(row, "steps"),
                       .padding = get_amount(row, "padding")});
  }
  return buckets;
}

RunLog::Profile read_profile(const Json& event) {
  RunLog::Profile profile{.flops_per_token = get_number(event, "flops_per_token"),
                          .peak_flops = get_number(event, "peak_flops"),
                          .bf16_speed_up = get_number(event, "bf16_speed_up")};
  for (const Json& layer : event.value("layers", Json())) {
    profile.layers.emplace_back(get_string(layer, "name"), get_amount(layer, "share"));
  }
  return profile;
}

}  // namespace

RunLogReader::RunLogReader(const fs::path& folder) {
  if (!has_log(folder)) {
    throw InputError("{} has no metrics.jsonl, so it is not a run's folder. Name the run.dir of one.",
                     folder.string());
  }
  log_.folder = folder;
  const fs::path whole = fs::absolute(folder).lexically_normal();
  log_.name = (whole.has_filename() ? whole : whole.parent_path()).filename();
  // Prefer the config as it was launched, since config.ini may have been edited since for the next launch.
  for (const char* name : {".launched.ini", "config.ini"}) {
    if (!log_.config.empty() || !fs::exists(folder / name)) continue;
    for (const auto& setting : config::read_ini(folder / name)) log_.config[setting.key] = setting.value;
  }
}

const RunLog& RunLogReader::read(const ProgressCallback& on_progress) {
  const fs::path path = log_.folder / "metrics.jsonl";
  std::ifstream lines(path, std::ios::binary);
  if (!lines) throw InputError("cannot read {}: {}. Check its permissions.", path.string(), errno_message());
  lines.seekg(offset_);
  for (std::string line; read_line(lines, path, line); on_progress()) {
    const Json event = parse_or_null(line);
    // The run may still be writing the last line, so leave an incomplete one for the next call.
    if (lines.eof() && !event.is_object()) break;
    offset_ += std::ssize(line) + 1;
    if (event.is_object()) {
      read_event(event);
    } else if (!trim(line).empty()) {
      ++log_.unreadable_lines;
    }
  }
  if (log_.launches.empty()) {
    throw InputError("{} has no start event: the run has not begun, or the file is not dtrain's UTF-8 log.",
                     path.string());
  }
  const std::string& reason = log_.launches.back().end_reason;
  log_.status = reason.empty() ? "running" : reason;
  return log_;
}

void RunLogReader::read_event(const Json& event) {
  const std::string kind = get_string(event, "event");
  if (kind == "start") begin_launch(event);
  if (log_.launches.empty()) return;
  RunLog::Launch& launch = log_.launches.back();
  if (kind == "step") {
    read_step_event(event);
  } else if (kind == "valid") {
    read_validation(event);
  } else if (kind == "quick_valid") {
    overheads_.quick_validation_seconds += get_amount(event, "seconds");
    add_time(Phase::validation, get_amount(event, "seconds"));
  } else if (kind == "checkpoint") {
    ++overheads_.saves;
    overheads_.stall_seconds += get_amount(event, "stall_s");
    add_time(Phase::saving, get_amount(event, "stall_s"));
  } else if (kind == "profile") {
    launch.profile = read_profile(event);
  } else if (kind == "warning") {
    log_.warnings.push_back({.kind = get_string(event, "kind"), .message = get_string(event, "message")});
  } else if (kind == "end") {
    launch.end_reason = get_string(event, "reason");
    launch.error = get_string(event, "error");
    launch.seconds = std::max(launch.seconds, get_amount(event, "seconds"));
  } else if (const auto account =
                 kind == "account" ? telemetry::TimeBreakdown::from_event(event) : std::nullopt) {
    launch.times = *account;
    launch.has_rank_times = true;
    launch.seconds = account->mean().total();
  }
  if (!launch.has_rank_times || kind == "account") launch.overheads = overheads_;
}

void RunLogReader::begin_launch(const Json& event) {
  if (!log_.launches.empty()) earlier_seconds_ += log_.launches.back().seconds;
  overheads_ = {};
  const auto at_least_one = [&](const char* name) { return std::max<int64_t>(get_count(event, name), 1); };
  log_.launches.push_back({.nodes = at_least_one("nodes"),
                           .ranks = at_least_one("ranks"),
                           .lanes = at_least_one("lanes"),
                           .threads = at_least_one("threads"),
                           .workers = at_least_one("workers"),
                           .cores = get_number(event, "cores"),
                           .device = get_string(event, "device"),
                           .device_name = get_string(event, "device_name"),
                           .transport = get_string(event, "transport"),
                           .parameters = get_count(event, "parameters"),
                           .trained_parameters = get_count(event, "trained_parameters"),
                           .reduce_bytes = get_amount(event, "reduce_bytes"),
                           .global_batch = get_count(event, "global_batch"),
                           .max_batch = get_count(event, "max_batch"),
                           .most_nodes = get_count(event, "most_nodes"),
                           .scale = get_number(event, "scale"),
                           .peak_lr = get_number(event, "peak_lr"),
                           .guessing_loss = get_number(event, "guessing_loss"),
                           .warmup_steps = get_count(event, "warmup_steps"),
                           .total_steps = get_count(event, "total_steps"),
                           .first_step = get_count(event, "step"),
                           .buckets = read_buckets(event),
                           .times = {.ranks = {telemetry::TimeBreakdown::Rank{}}}});
  if (const std::string metric = get_string(event, "metric"); !metric.empty()) {
    ranking_ = {metric, event.value("higher_is_better", Json()) == true};
  }
  if (log_.validations.empty()) std::tie(log_.metric, log_.higher_is_better) = ranking_;
  if (event.contains("best_step")) continue_basis_of(get_count(event, "best_step"));
}

/// A new basis is named by the number of its first launch, and one from before the log by minus its best
/// step.
void RunLogReader::continue_basis_of(int64_t best_step) {
  const auto best = std::ranges::find(log_.validations, best_step,
                                      [](const RunLog::Validation& one) { return one.at.step; });
  if (best_step == 0) {
    basis_ = std::ssize(log_.launches);
  } else {
    basis_ = best == log_.validations.end() ? -best_step : best->basis;
  }
}

void RunLogReader::read_step_event(const Json& event) {
  RunLog::Launch& launch = log_.launches.back();
  const RunLog::Progress before = log_.steps.empty() ? RunLog::Progress{} : log_.steps.back().at;
  const int64_t step = get_count(event, "step");
  if (step <= before.step) {
    ++log_.unreadable_lines;
    return;
  }
  const int64_t steps = step - std::max(before.step, std::min(launch.first_step, step - 1));
  launch.last_step = step;
  if (!launch.has_rank_times) {
    launch.times.step = step;
    launch.times.steps += steps;
  }
  const Json time = event.value("time", Json());
  for (const Phase phase : telemetry::kStepPhases) {
    add_time(phase, get_amount(time, name_of(phase)) * static_cast<double>(steps));
  }
  if (const double elapsed = get_amount(event, "elapsed_s"); elapsed > 0) launch.seconds = elapsed;
  if (event.contains("first_loss")) log_.first_loss = get_number(event, "first_loss");
  log_.steps.push_back({.at = {.step = step,
                               .samples = before.samples + get_amount(event, "samples"),
                               .seconds = earlier_seconds_ + launch.seconds},
                        .steps = steps,
                        .skipped = get_count(event, "skipped") - get_count(event, "overflowed"),
                        .loss = get_number(event, "loss"),
                        .lr = get_number(event, "lr"),
                        .grad_norm = get_number(event, "grad_norm"),
                        .noise_scale = get_number(event, "noise_scale"),
                        .samples_per_s = get_number(event, "samples_per_s"),
                        .count = get_number(event, "count")});
}

void RunLogReader::read_validation(const Json& event) {
  const RunLog::Launch& launch = log_.launches.back();
  RunLog::Validation validation{
      .set = get_string(event, "set"), .basis = basis_, .duration = get_amount(event, "seconds")};
  std::tie(log_.metric, log_.higher_is_better) = ranking_;
  add_time(Phase::validation, validation.duration);
  overheads_.validation_seconds += validation.duration;
  if (validation.set.empty()) ++overheads_.validations;

  // A validation may fall between two `step` events, so extrapolate its samples and seconds from the last.
  RunLog::Progress& at = validation.at;
  at = {.step = get_count(event, "step"), .seconds = earlier_seconds_ + launch.seconds};
  if (!log_.steps.empty()) {
    const RunLog::StepEvent& last = log_.steps.back();
    const double samples_before = log_.steps.size() > 1 ? log_.steps.rbegin()[1].at.samples : 0;
    const double more = (last.at.samples - samples_before) * static_cast<double>(at.step - last.at.step) /
                        static_cast<double>(last.steps);
    at.samples = last.at.samples + more;
    if (more > 0 && last.samples_per_s > 0) at.seconds += more / last.samples_per_s;
  }
  for (const auto& [name, value] : event.items()) {
    const bool is_score = value.is_number_float() || value.is_null() || name == log_.metric || name == "loss";
    if (is_score && name != "seconds") validation.scores[name] = get_number(event, name);
  }
  log_.validations.push_back(std::move(validation));
}

void RunLogReader::add_time(Phase phase, double seconds) {
  RunLog::Launch& launch = log_.launches.back();
  // A checkpoint is logged once it is on disk, by when the `step` events have already counted its stall.
  if (phase != Phase::saving) launch.seconds += seconds;
  if (!launch.has_rank_times) launch.times.ranks.front().seconds[phase] += seconds;
}

std::vector<fs::path> run_folders(const fs::path& given) {
  if (has_log(given)) return {given};
  std::error_code error;
  if (!fs::exists(given, error)) throw InputError("{} does not exist. Name a run's folder.", given.string());
  std::vector<fs::path> found;
  if (fs::is_directory(given, error)) {
    for (const fs::directory_entry& entry : fs::directory_iterator(given, error)) {
      if (has_log(entry.path())) found.push_back(entry.path());
    }
    // Sort shorter names first, so that a sweep's run 10 comes after its run 9.
    std::ranges::sort(found, {}, [](const fs::path& path) { return std::pair(path.native().size(), path); });
  } else if (const fs::path beside = fs::absolute(given).parent_path(); has_log(beside)) {
    found.push_back(beside);
  } else if (beside.filename() == "checkpoints" && has_log(beside.parent_path())) {
    found.push_back(beside.parent_path());
  }
  if (found.empty()) {
    throw InputError(
        "{} is not a run's folder, a file in one, or a folder of runs: no metrics.jsonl is there. Name the "
        "run.dir of a run.",
        given.string());
  }
  return found;
}

}  // namespace dtrain::report
