#include "train/trainer.hpp"

#include <algorithm>
#include <utility>

#include "train/dry_run.hpp"

namespace dtrain {
namespace {

/// Results are read back at least this often, so that a diverged run ends even if it seldom logs.
constexpr int64_t kMostUnreadSteps = 100;
/// The noise scale is measured about this often in a run, so that its running means keep up with a short one.
constexpr int64_t kNoiseSamples = 1000;
constexpr int64_t kMostStepsPerNoiseSample = 10;
/// Before one has been timed, a validation batch is taken to cost this share of a lane's training.
constexpr double kValidationCostGuess = 0.5;
/// One is timed in part after this share of a launch's steps, if none has come by then and there is this long
/// to go.
constexpr int64_t kStepsPerStepBeforeTrial = 16;
constexpr double kSecondsWorthATrial = 20;
/// The run is diagnosed after so many seconds, and then whenever the launch is twice as old, up to a longest
/// gap.
constexpr double kFirstReview = 30;
constexpr double kLongestBetweenReviews = 600;

}  // namespace

Trainer::Trainer(const Parts& parts, Continuation& state, Execution& execution, const Group& group)
    : progress_(state.progress),
      plan_(state.plan),
      execution_(execution),
      group_(group),
      loader_(parts.loader),
      replica_(parts.replica),
      control_(parts.control),
      validator_(parts.validator),
      saver_(parts.saver),
      reporter_(parts.reporter),
      timer_(parts.timer),
      skips_(plan_.schedule.total_steps(), group),
      next_review_(timer_.elapsed() + kFirstReview) {}

Ending Trainer::loop() {
  Activity& activity = group_.activity();
  Ending ending = carry_out(control_.first_orders(progress_.validation_due));
  while (ending == Ending::none) {
    const int64_t number = progress_.position.step + 1;
    activity.set_step(number);
    activity.enter("data");
    StepInput step = loader_.next();
    if (!step.failure) step.failure = saver_.trouble();
    timer_.begin_step(step);
    clock_.charge(Phase::data);

    activity.enter("compute");
    replica_.run_lanes(step, measures_noise(number), clock_);
    timer_.add_norm_seconds(replica_.norm_seconds());
    activity.enter("reduce");
    replica_.reduce();
    clock_.charge(Phase::reduce);

    activity.enter("update");
    replica_.update(plan_.schedule.lr(number));
    progress_.move_to(step.plan.position);
    reporter_.samples(step.plan);
    clock_.charge(Phase::update);
    // A GPU then has one whole step in hand, and the host's clock and votes keep close to it.
    clock_.catch_up(/*steps_ahead=*/1);

    const Orders orders = control_.decide(number, execution_.graphs && !replica_.executor().has_graphs());
    clock_.charge(Phase::wait);
    report(orders);
    ending = carry_out(orders);
  }
  saver_.finish();
  timer_.set_aside(Phase::saving);
  timer_.close();
  reporter_.account(timer_.account(progress_.position.step));
  return ending;
}

Ending Trainer::carry_out(Orders orders) {
  if (orders.end_graphs) {
    if (const auto warning = share_graph_failure(execution_, progress_.position.step, replica_, group_))
      reporter_.warn(*warning);
  }
  if (orders.check_replicas && group_.size() > 1) {
    check_replicas(replica_.checksum(), progress_.position.step, group_);
    timer_.set_aside(Phase::logging);
  }
  // While steps are being skipped, a periodic save would only push a sound checkpoint out.
  orders.save = orders.keep || (orders.save && !skips_.skipping());
  if (orders.validate) {
    validate(orders);
  } else {
    progress_.validation_due = false;
    if (orders.log && orders.ending == Ending::none) foresee_validation();
  }
  if (orders.validate_quickly && validator_ != nullptr) {
    validator_->validate_quickly([&] { return control_.emergency() != Ending::none; });
    quick_seconds_ = timer_.set_aside(Phase::validation);
  }
  if (orders.save || orders.ending != Ending::none) {
    if (orders.keep) progress_.epoch_ends[progress_.position.epoch] = progress_.position.step;
    saver_.save(progress_);
    saving_seconds_ = timer_.set_aside(Phase::saving);
  }
  control_.done(orders);
  // A save may have to wait for the one before it.
  control_.reserve((2 * saver_.write_seconds()) + eta_.seconds_per_step());
  return orders.ending;
}

void Trainer::report(const Orders& orders) {
  const bool due =
      orders.log || orders.validate || orders.validate_quickly || orders.save || orders.check_replicas;
  if (due || progress_.position.step % kMostUnreadSteps == 0) {
    clock_.catch_up(/*steps_ahead=*/0);
    const std::vector<StepResult> results = replica_.take_results();
    clock_.charge(Phase::compute);
    for (const StepResult& result : results) {
      reporter_.result(result);
      for (const Warning& warning : skips_.note(result)) reporter_.warn(warning);
      if (result.applied && result.measured) {
        progress_.noise.add(result.counting_lanes, result.count, result.lane_squares, result.grad_norm);
      }
    }
    skips_.check();
  }
  eta_.add_step(clock_.take_step() + std::exchange(logging_seconds_, 0));
  if (orders.log) log(seconds_left(orders));
  reporter_.progress(seconds_left(orders));
}

void Trainer::log(double eta) {
  const double elapsed = timer_.elapsed();
  reporter_.step(timer_.take_steps(), elapsed, eta);
  if (group_.first_where(elapsed >= next_review_)) {
    next_review_ = elapsed + std::min(elapsed, kLongestBetweenReviews);
    reporter_.account(timer_.account(progress_.position.step));
    reporter_.review();
  }
  // Rank 0 alone writes, and the others' wait for that is no fault of any loader's.
  group_.together([] {});
  logging_seconds_ = timer_.set_aside(Phase::logging);
}

/// A search or a large set can cost any number of steps, so the ETA needs a measurement long before the first
/// is due.
void Trainer::foresee_validation() {
  const int64_t last = plan_.schedule.total_steps();
  const int64_t taken = progress_.position.step - first_step_;
  if (validator_ == nullptr || validation_seconds_ || foreseen_ ||
      taken * kStepsPerStepBeforeTrial < last - first_step_) {
    return;
  }
  foreseen_ = true;
  if (!group_.first_where(seconds_left({}) >= kSecondsWorthATrial)) return;
  validation_seconds_ = validator_->foresee_seconds();
  timer_.set_aside(Phase::validation);
}

/// Orders a save if the model is among the best. If a stop cuts in, it orders that, and the next launch
/// validates.
void Trainer::validate(Orders& orders) {
  if (validator_ == nullptr) return;
  // One that outlasts a whole allocation would otherwise be put off for ever.
  const Ending least = progress_.validation_due ? Ending::signal : Ending::time_limit;
  const std::optional<Validator::Verdict> verdict =
      validator_->validate([&] { return control_.emergency() >= least; });
  const double seconds = timer_.set_aside(Phase::validation);
  progress_.validation_due = !verdict;
  if (!verdict) {
    const auto emergency = static_cast<Ending>(group_.max(static_cast<int64_t>(control_.emergency())));
    if (orders.ending != Ending::stop_after) orders.ending = emergency;
    return;
  }
  orders.save |= verdict->keep;
  validation_seconds_ = seconds;
  progress_.gave_up = verdict->give_up;
  if (!verdict->give_up) return;
  orders.ending = Ending::finished;
  log(/*eta=*/0);
  reporter_.early_stop();
}

bool Trainer::measures_noise(int64_t step) const {
  const int64_t every =
      std::clamp<int64_t>(plan_.schedule.total_steps() / kNoiseSamples, 1, kMostStepsPerNoiseSample);
  return plan_.lanes > 1 && (step - 1) % every == 0;
}

double Trainer::seconds_left(const Orders& orders) const {
  const int64_t step = progress_.position.step;
  const int64_t last = plan_.schedule.total_steps();
  Eta::Chore saving = control_.saving().chore(step, last);
  saving.seconds = saving_seconds_;
  Eta::Chore validating;
  if (validator_ != nullptr) {
    validating = control_.validating().chore(step, last);
    validating.remaining += orders.validate && step < last ? 1 : 0;
    validating.seconds = validation_seconds_;
    validating.guess_in_steps = kValidationCostGuess * static_cast<double>(validator_->batches_per_rank()) /
                                static_cast<double>(ceil_div(plan_.lanes, group_.size()));
  }
  Eta::Chore quick;
  if (const std::optional<Period>& period = control_.validating_quickly()) {
    quick = period->chore(step, last);
    quick.seconds = quick_seconds_;
  }
  return eta_.seconds_left(last - step, {validating, quick, saving});
}

}  // namespace dtrain
