#include "train/logging/logger.hpp"

#include "dtrain/device/gpu.hpp"
#include "dtrain/mpi/job.hpp"
#include "dtrain/mpi/launch.hpp"
#include "dtrain/telemetry/eta.hpp"

namespace dtrain::train {
namespace {

constexpr double kSecondsBetweenBars = 0.2;

const char* stop_reason_suffix(run::StopReason stop_reason) {
  if (stop_reason == run::StopReason::signal) return ", on a signal";
  return stop_reason == run::StopReason::time_limit ? ", ahead of the job's time limit" : "";
}

}  // namespace

telemetry::Console::Style console_style(const std::string& wanted, const mpi::Group& group) {
  if (!group.is_root()) return telemetry::Console::Style::silent;
  const bool bar =
      wanted == "bar" || (wanted == "auto" && mpi::LaunchEnvironment::of_this_process().output_is_terminal());
  return bar ? telemetry::Console::Style::bar : telemetry::Console::Style::lines;
}

Logger::Logger(Options options, const run::RunState& state, const Task& task, const device::Device& device,
               const mpi::Group& group)
    : options_(std::move(options)),
      progress_(state.progress),
      schedule_(state.plan.schedule),
      task_(task),
      device_(device),
      group_(group),
      console_(console_style(options_.log.progress, group)),
      diagnostics_(options_.dir, group.rank_status().progress_callback()) {
  const run::RunFolder folder(options_.dir);
  group.run_on_all([&] {
    if (group.is_root()) {
      metrics_.emplace(folder.metrics_path());
      tensorboard_.emplace(options_.dir / "tensorboard", progress_.position.step);
    }
    if (options_.log.samples) samples_.emplace(folder.samples_path(group.rank()));
  });
}

void Logger::log_start(const std::string& banner, const Json& event, std::span<const run::Warning> warnings) {
  console_.line(banner);
  write(event);
  for (const run::Warning& warning : warnings) warn(warning);
}

void Logger::log_samples(const sampling::StepPlan& plan) {
  if (!samples_) return;
  group_.run_on_all([&] {
    for (const sampling::LanePlan& lane : plan.lanes) {
      samples_->write({{"step", plan.position.step},
                       {"epoch", plan.position.epoch},
                       {"lane", lane.lane},
                       {"bucket", lane.bucket},
                       {"samples", lane.samples}});
    }
  });
}

void Logger::add_result(const StepResult& result) {
  ++window_.steps;
  window_.samples += result.samples;
  window_.loss_scale = result.loss_scale;
  if (!result.applied) ++window_.skipped;
  if (result.overflowed) ++window_.overflowed;
  // A step that was skipped only because its fp16 gradient overflowed still has a valid loss.
  if (!result.applied && !result.overflowed) return;
  if (result.plan.position.step == 1) window_.first_loss = result.loss_sum / result.count;
  window_.loss_sum += result.loss_sum;
  window_.count += result.count;
  if (result.applied) window_.grad_norm += result.grad_norm;
  window_.scalars.resize(result.scalars.size());
  for (size_t i = 0; i < result.scalars.size(); ++i) window_.scalars[i] += result.scalars[i];
}

void Logger::log_step(telemetry::PhaseSeconds phases, double elapsed, double eta) {
  if (window_.steps == 0) return;
  group_.all_reduce_sum(phases.values);
  const int64_t memory = group_.all_reduce_max(std::llround(telemetry::peak_memory_mb()));
  const Window window = std::exchange(window_, {});
  Json time;
  for (const telemetry::Phase phase : telemetry::kStepPhases) {
    time[telemetry::name_of(phase)] = phases[phase] / static_cast<double>(group_.size() * window.steps);
  }
  const double seconds = phases.step_total() / group_.size();
  const sampling::Position& at = progress_.position;
  const double loss = window.count > 0 ? window.loss_sum / window.count : NAN;
  const double throughput = static_cast<double>(window.samples) / seconds;
  Json event = {{"event", "step"},
                {"step", at.step},
                {"epoch", at.epoch},
                {"loss", loss},
                {"lr", schedule_.lr(at.step)},
                {"grad_norm", window.grad_norm / static_cast<double>(window.steps - window.skipped)},
                {"noise_scale", progress_.noise.value().value_or(NAN)},
                {"samples", window.samples},
                {"count", window.count},
                {"samples_per_s", throughput},
                {"elapsed_s", elapsed},
                {"eta_s", eta},
                {"max_memory_mb", memory},
                {"skipped", window.skipped},
                {"time", time}};
  if (window.first_loss) event["first_loss"] = *window.first_loss;
  if (device_.precision == "fp16") {
    event.update({{"loss_scale", window.loss_scale}, {"overflowed", window.overflowed}});
  }
  const std::vector<std::string> names = task_.scalar_names();
  for (size_t i = 0; i < names.size(); ++i) {
    event[names[i]] = window.count > 0 ? window.scalars.at(i) / window.count : NAN;
  }
  if (device_.is_gpu()) {
    event["max_gpu_memory_mb"] =
        static_cast<double>(group_.all_reduce_max(device::gpu::peak_bytes(device_.torch))) / (1 << 20);
  }
  write(event);

  recent_ = fmt::format("loss {:#.4g}  {}/s  ", loss, telemetry::rate_text(throughput));
  if (console_.has_bar()) return;
  const std::string total = std::to_string(schedule_.total_steps());
  console_.line(fmt::format("step {:>{}}/{}  epoch {:>3}  loss {:<#9.4g} lr {:.2e}  {:>9} samples/s  eta {}",
                            at.step, total.size(), total, at.epoch, loss, schedule_.lr(at.step),
                            telemetry::rate_text(throughput), duration_text(eta)));
}

void Logger::log_time_breakdown(const telemetry::TimeBreakdown& breakdown) {
  if (metrics_) write(breakdown.to_event());
}

void Logger::warn_of_findings() {
  if (!metrics_) return;
  for (const report::Finding& finding : diagnostics_.new_findings("running")) {
    log_finding(finding);
    console_.warning(fmt::format("{}: {}", finding.kind, finding.message()));
  }
}

void Logger::draw_progress(double eta) {
  if (!console_.has_bar() || since_start_.seconds() < next_draw_) return;
  next_draw_ = since_start_.seconds() + kSecondsBetweenBars;
  const int64_t step = progress_.position.step;
  const int64_t total = schedule_.total_steps();
  console_.progress(static_cast<double>(step) / static_cast<double>(total),
                    fmt::format("{}/{}  {}eta {}", step, total, recent_, duration_text(eta)));
}

void Logger::log_validation(const Json& event, bool is_best) {
  write(event);
  console_.line(fmt::format("{}{} at step {}: {}{}", event["event"] == "valid" ? "valid" : "quick",
                            event.contains("set") ? " on " + event["set"].get<std::string>() : "",
                            progress_.position.step, tasks::validation_text(event), is_best ? "  best" : ""));
}

void Logger::log_early_stop() {
  const int64_t stale = progress_.best.stale_validations;
  write({{"event", "early_stop"}, {"step", progress_.position.step}, {"validations", stale}});
  console_.line(fmt::format("{} has not improved in {}, so valid.patience ends the run.", options_.metric,
                            pluralize(stale, "validation")));
}

void Logger::log_end(run::StopReason stop_reason) {
  console_.remove_bar();
  const fs::path& dir = options_.dir;
  const int64_t step = progress_.position.step;
  const bool finished = stop_reason == run::StopReason::finished;
  for (const report::Finding& finding : diagnostics_.new_findings(run::status_of(stop_reason))) {
    log_finding(finding);
  }
  run::RunFolder(dir).end(step, since_start_.seconds(), stop_reason);
  mpi::job::write_note("cause", run::name_of(stop_reason));

  std::string text = fmt::format("{} at step {} after {}{}.", run::status_of(stop_reason), with_commas(step),
                                 duration_text(since_start_.seconds()), stop_reason_suffix(stop_reason));
  if (const auto& best = progress_.best.entries; !best.empty()) {
    text += fmt::format(" Best {}: {:.4g}, at step {}.", options_.metric, best.front().value,
                        with_commas(best.front().step));
  }
  console_.line(text);
  console_.line(diagnostics_.write_report());
  console_.line(finished ? fmt::format("To use it: dtrain predict {} {}", shell_quote(dir.string()),
                                       options_.takes_one_input ? "INPUT" : "--data DIR")
                         : fmt::format("To go on: dtrain --run.dir {}", shell_quote(dir.string())));
}

void Logger::warn(const run::Warning& warning) {
  Json event = {{"event", "warning"}, {"kind", warning.kind}, {"message", warning.message}};
  event.update(warning.details);
  write(event);
  console_.warning(warning.message);
}

void Logger::log_finding(const report::Finding& finding) {
  Json event = {{"event", "warning"}, {"step", progress_.position.step}};
  event.update(finding.to_json());
  write(event);
}

void Logger::write(const Json& event) {
  if (metrics_) metrics_->write(event);
  if (tensorboard_) tensorboard_->write(event);
}

}  // namespace dtrain::train
