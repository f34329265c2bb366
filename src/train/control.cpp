#include "train/control.hpp"

#include <algorithm>
#include <array>
#include <ctime>

#include "dtrain/mpi/job.hpp"
#include "dtrain/mpi/launch.hpp"

namespace dtrain {
namespace {

std::optional<double> deadline_of(const RunConfig& run, const Stopwatch& launch) {
  const int64_t left = Launch::of_this_process().end_time().value_or(0) - std::time(nullptr);
  // An end time in the past has since been extended, or belongs to another job.
  if (left <= 0) return std::nullopt;
  const double length = launch.seconds() + static_cast<double>(left);
  return length - (run.time_margin ? run.time_margin->amount : std::clamp(length / 10, 5.0, 120.0));
}

}  // namespace

Control::Control(const Options& options, const Schedule& schedule, int64_t first_step, Stopwatch launch,
                 const Group& group)
    : group_(group),
      options_(options),
      schedule_(schedule),
      logging_(options.log_every, schedule),
      validating_(options.valid.every, schedule),
      saving_(options.checkpoint.every, schedule),
      epochs_(Span::epochs(1), schedule),
      launch_(launch),
      first_step_(first_step),
      deadline_(deadline_of(options.run, launch)) {
  if (options.run.check_every) checking_.emplace(*options.run.check_every, schedule);
  if (options.valid.quick_every) quick_.emplace(*options.valid.quick_every, schedule);
}

Orders Control::first_orders(bool validation_due) const {
  Ending reason = Ending::none;
  if (options_.run.stop_after && options_.run.stop_after->amount == 0) reason = Ending::stop_after;
  if (first_step_ >= schedule_.total_steps()) reason = Ending::finished;
  return {.validate = validation_due && options_.validates, .ending = reason};
}

Orders Control::decide(int64_t step, bool graphs_failed) {
  Ending local_reason = stop_after_reached(step) ? Ending::stop_after : emergency();
  if (step == schedule_.total_steps()) local_reason = Ending::finished;
  std::array<int64_t, 7> votes = {static_cast<int64_t>(local_reason)};
  std::ranges::copy(std::array{logging_.due(step), checking_ && checking_->due(step), validating_.due(step),
                               quick_ && quick_->due(step), saving_.due(step), graphs_failed},
                    votes.begin() + 1);
  group_.max(votes);
  const auto [agreed, log, check, validate, quick, save, end_graphs] = votes;
  const auto reason = static_cast<Ending>(agreed);
  const bool keep = options_.checkpoint.each_epoch && epochs_.due(step);
  return {.log = log != 0 || reason != Ending::none,
          .check_replicas = check != 0,
          .validate = options_.validates && (validate != 0 || reason == Ending::finished),
          .validate_quickly = quick != 0 && validate == 0 && reason != Ending::finished,
          .save = save != 0 || keep,
          .keep = keep,
          .end_graphs = end_graphs != 0,
          .ending = reason};
}

void Control::done(const Orders& actions) {
  if (actions.log) logging_.restart();
  if (actions.check_replicas && checking_) checking_->restart();
  if (actions.validate) validating_.restart();
  if ((actions.validate || actions.validate_quickly) && quick_) quick_->restart();
  if (actions.save) saving_.restart();
}

Ending Control::emergency() const {
  if (job::signalled()) return Ending::signal;
  if (!deadline_) return Ending::none;
  // Until a save has been timed the reserve is a guess, so it may take at most a quarter of the allocation.
  const double reserved = options_.run.time_margin ? 0 : std::min(reserve_, *deadline_ / 4);
  return launch_.seconds() + reserved >= *deadline_ ? Ending::time_limit : Ending::none;
}

bool Control::stop_after_reached(int64_t step) const {
  const std::optional<Span>& duration = options_.run.stop_after;
  if (!duration) return false;
  if (duration->is_time()) return launch_.seconds() >= duration->amount;
  return step - first_step_ >= duration->in_steps(schedule_.steps_per_epoch());
}

}  // namespace dtrain
