#include "train/step_controller.hpp"

#include "dtrain/mpi/job.hpp"
#include "dtrain/mpi/launch.hpp"
#include "dtrain/telemetry/console.hpp"

namespace dtrain::train {
namespace {

std::optional<double> deadline_of(const run::RunConfig& run, const Stopwatch& launch) {
  const int64_t left = mpi::LaunchEnvironment::of_this_process().end_time().value_or(0) - std::time(nullptr);
  // An end time in the past has since been extended, or belongs to another job.
  if (left <= 0) return std::nullopt;
  const double length = launch.seconds() + static_cast<double>(left);
  return length - (run.time_margin ? run.time_margin->amount : std::clamp(length / 10, 5.0, 120.0));
}

}  // namespace

StepController::StepController(const Options& options, const schedule::Schedule& schedule, int64_t first_step,
                               Stopwatch launch, const mpi::Group& group)
    : group_(group),
      options_(options),
      schedule_(schedule),
      logging_(options.log_every, schedule),
      validating_(options.valid.every, schedule),
      saving_(options.checkpoint.every.value_or(Duration::seconds(run::auto_save_interval(0))), schedule),
      epochs_(Duration::epochs(1), schedule),
      launch_(launch),
      first_step_(first_step),
      deadline_(deadline_of(options.run, launch)) {
  if (options.run.check_every) replica_checks_.emplace(*options.run.check_every, schedule);
  if (options.valid.quick_every) quick_.emplace(*options.valid.quick_every, schedule);
}

StepActions StepController::initial_actions(bool validation_due) const {
  run::StopReason reason = run::StopReason::none;
  if (options_.run.stop_after && options_.run.stop_after->amount == 0) reason = run::StopReason::stop_after;
  if (first_step_ >= schedule_.total_steps()) reason = run::StopReason::finished;
  return {.validate = validation_due && options_.has_validation,
          .save = options_.saves_at_once,
          .stop_reason = reason};
}

StepActions StepController::decide(int64_t step, bool graphs_failed) {
  run::StopReason local_reason = stop_after_reached(step) ? run::StopReason::stop_after : stop_requested();
  if (step == schedule_.total_steps()) local_reason = run::StopReason::finished;
  const bool save_is_due = mpi::job::take_early_notice() ||
                           (saving_.is_due(step) && (options_.checkpoint.every || group_.is_root()));
  std::array<int64_t, 7> votes = {static_cast<int64_t>(local_reason)};
  std::ranges::copy(
      std::array{logging_.is_due(step), replica_checks_ && replica_checks_->is_due(step),
                 validating_.is_due(step), quick_ && quick_->is_due(step), save_is_due, graphs_failed},
      votes.begin() + 1);
  group_.all_reduce_max(votes);
  const auto [agreed, log, check, validate, quick, save, end_graphs] = votes;
  const auto reason = static_cast<run::StopReason>(agreed);
  const bool keep = options_.checkpoint.each_epoch && epochs_.is_due(step);
  return {.log = log != 0 || reason != run::StopReason::none,
          .check_replicas = check != 0,
          .validate = options_.has_validation && (validate != 0 || reason == run::StopReason::finished),
          .validate_quickly = quick != 0 && validate == 0 && reason != run::StopReason::finished,
          .save = save != 0 || keep,
          .keep_epoch = keep,
          .keep_before_cooldown = schedule_.last_stable_step() == step,
          .end_graphs = end_graphs != 0,
          .stop_reason = reason};
}

void StepController::mark_done(const StepActions& actions) {
  if (actions.log) logging_.restart();
  if (actions.check_replicas && replica_checks_) replica_checks_->restart();
  if (actions.validate) validating_.restart();
  if ((actions.validate || actions.validate_quickly) && quick_) quick_->restart();
  if (actions.save) saving_.restart();
}

void StepController::set_save_seconds(double seconds) {
  if (!options_.checkpoint.every) saving_.set_seconds(run::auto_save_interval(seconds));
}

run::StopReason StepController::stop_requested() const {
  if (mpi::job::stop_signal_received() || telemetry::output_is_closed()) return run::StopReason::signal;
  if (!deadline_) return run::StopReason::none;
  // Until a save has been timed the reserve is a guess, so it may take at most a quarter of the allocation.
  const double reserved = options_.run.time_margin ? 0 : std::min(reserve_, *deadline_ / 4);
  return launch_.seconds() + reserved >= *deadline_ ? run::StopReason::time_limit : run::StopReason::none;
}

bool StepController::stop_after_reached(int64_t step) const {
  const std::optional<Duration>& duration = options_.run.stop_after;
  if (!duration) return false;
  if (duration->is_time()) return launch_.seconds() >= duration->amount;
  return step - first_step_ >= duration->in_steps(schedule_.steps_per_epoch());
}

}  // namespace dtrain::train
