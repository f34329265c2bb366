#include "train/trainer.hpp"

#include <algorithm>
#include <utility>

namespace dtrain {
namespace {

/// Results are read from the device at least this often, so that a diverged run ends even if it seldom logs.
constexpr int64_t kMaxUnreadSteps = 100;
/// A run measures the gradient noise scale about this many times, so that the means keep up with a short run.
constexpr int64_t kNoiseSamples = 1000;
constexpr int64_t kMaxStepsPerNoiseSample = 10;
/// Until validation has been timed, the ETA counts each of its batches as this fraction of a training batch.
constexpr double kValidationCostGuess = 0.5;
/// The log is first diagnosed after 30 s, and then whenever the launch's age has doubled, or after 10 min.
constexpr double kFirstDiagnosisSeconds = 30;
constexpr double kMaxSecondsBetweenDiagnoses = 600;

class Trainer : private TrainerParts {
 public:
  explicit Trainer(const TrainerParts& parts) : TrainerParts(parts) {}

  Ending loop() {
    Ending stop_reason = apply(controller.first_orders(progress.validation_due));
    while (stop_reason == Ending::none) {
      const int64_t step = progress.position.step + 1;
      train_step(step);
      const Orders actions = controller.decide(step, execution.graphs && !replica.executor().has_graphs());
      clock_.charge(Phase::wait);
      report(actions);
      stop_reason = apply(actions);
    }
    checkpointer.finish();
    timer.set_aside(Phase::saving);
    timer.close();
    logger.account(timer.account(progress.position.step));
    return stop_reason;
  }

 private:
  void train_step(int64_t step) {
    Activity& status = group.activity();
    status.set_step(step);
    status.enter("data");
    StepInput input = loader.next();
    if (!input.failure) input.failure = checkpointer.trouble();
    timer.begin_step(input);
    clock_.charge(Phase::data);

    status.enter("compute");
    replica.run_lanes(input, measures_noise(step), clock_);
    timer.add_norm_seconds(replica.norm_seconds());
    status.enter("reduce");
    replica.reduce();
    clock_.charge(Phase::reduce);

    status.enter("update");
    replica.update(plan.schedule.lr(step));
    progress.move_to(input.plan.position);
    logger.samples(input.plan);
    clock_.charge(Phase::update);
    // The host stays one step ahead of a GPU: the GPU never idles, and decisions by the clock are not stale.
    clock_.catch_up(/*steps_ahead=*/1);
  }

  /// Validates and saves as `actions` says, and returns the reason to stop, if there is one.
  Ending apply(Orders actions) {
    const int64_t step = progress.position.step;
    if (actions.end_graphs) {
      if (const auto warning = share_graph_failure(execution, step, replica, group)) logger.warn(*warning);
    }
    if (actions.check_replicas && group.size() > 1) {
      check_replicas(replica.checksum(), step, group);
      timer.set_aside(Phase::logging);
    }
    // While steps are skipped as not finite, a periodic save would only displace a good checkpoint.
    actions.save = actions.keep || (actions.save && !skipped_steps_.skipping());
    if (actions.validate) {
      validate(actions);
    } else {
      progress.validation_due = false;
      if (actions.log && actions.ending == Ending::none) estimate_validation_time();
    }
    if (actions.validate_quickly && validator != nullptr) {
      validator->validate_quickly([&] { return controller.emergency() != Ending::none; });
      quick_validation_seconds_ = timer.set_aside(Phase::validation);
    }
    if (actions.save || actions.ending != Ending::none) {
      if (actions.keep) progress.epoch_ends[progress.position.epoch] = step;
      checkpointer.save(progress);
      saving_seconds_ = timer.set_aside(Phase::saving);
    }
    controller.done(actions);
    // Time is reserved for two writes, because the last save may have to wait for the one before it.
    controller.reserve((2 * checkpointer.write_seconds()) + eta_.seconds_per_step());
    return actions.ending;
  }

  /// Reads the results of recent steps from the device if they are needed, and updates the log and the ETA.
  void report(const Orders& actions) {
    if (actions.log || actions.validate || actions.validate_quickly || actions.save ||
        actions.check_replicas || progress.position.step % kMaxUnreadSteps == 0) {
      clock_.catch_up(/*steps_ahead=*/0);
      const std::vector<StepResult> results = replica.take_results();
      clock_.charge(Phase::compute);
      for (const StepResult& result : results) {
        logger.result(result);
        for (const Warning& warning : skipped_steps_.note(result)) logger.warn(warning);
        if (result.applied && result.measured) {
          progress.noise.add(result.counting_lanes, result.count, result.lane_squares, result.grad_norm);
        }
      }
      skipped_steps_.check();
    }
    eta_.add_step(clock_.take_step() + std::exchange(logging_seconds_, 0));
    if (actions.log) log(seconds_left(actions));
    logger.progress(seconds_left(actions));
  }

  void log(double eta) {
    const double elapsed = timer.elapsed();
    logger.step(timer.take_steps(), elapsed, eta);
    if (group.first_where(elapsed >= next_diagnosis_)) {
      next_diagnosis_ = elapsed + std::min(elapsed, kMaxSecondsBetweenDiagnoses);
      logger.account(timer.account(progress.position.step));
      logger.review();
    }
    // All ranks wait here for rank 0 to write the log, or that wait would count as data loading.
    group.together([] {});
    logging_seconds_ = timer.set_aside(Phase::logging);
  }

  /// Times a few validation batches for the ETA, since a beam search or a large set can cost many steps. This
  /// happens once, after 1/16 of the launch's steps, if no validation has run yet and 20 s or more are left.
  void estimate_validation_time() {
    if (validator == nullptr || validation_seconds_ || tried_estimate_) return;
    if ((progress.position.step - first_step_) * 16 < last_step_ - first_step_) return;
    tried_estimate_ = true;
    if (!group.first_where(seconds_left({}) >= 20)) return;
    validation_seconds_ = validator->foresee_seconds();
    timer.set_aside(Phase::validation);
  }

  /// Validates, and adds a save to `actions` if the model is among the best. If a signal or the time limit
  /// interrupts the validation, this launch stops and the next one validates.
  void validate(Orders& actions) {
    if (validator == nullptr) return;
    // The time limit postpones a validation only once, or one longer than the allocation would never run.
    const Ending interrupts = progress.validation_due ? Ending::signal : Ending::time_limit;
    const auto outcome = validator->validate([&] { return controller.emergency() >= interrupts; });
    const double seconds = timer.set_aside(Phase::validation);
    progress.validation_due = !outcome;
    if (!outcome) {
      const auto requested = static_cast<Ending>(group.max(static_cast<int64_t>(controller.emergency())));
      if (actions.ending != Ending::stop_after) actions.ending = requested;
      return;
    }
    actions.save |= outcome->keep;
    validation_seconds_ = seconds;
    progress.gave_up = outcome->give_up;
    if (!outcome->give_up) return;
    actions.ending = Ending::finished;
    log(/*eta=*/0);
    logger.early_stop();
  }

  [[nodiscard]] bool measures_noise(int64_t step) const {
    const int64_t every = std::clamp<int64_t>(last_step_ / kNoiseSamples, 1, kMaxStepsPerNoiseSample);
    return plan.lanes > 1 && (step - 1) % every == 0;
  }

  [[nodiscard]] double seconds_left(const Orders& actions) const {
    const int64_t step = progress.position.step;
    Eta::Chore saving = controller.saving().chore(step, last_step_);
    saving.seconds = saving_seconds_;
    Eta::Chore validating;
    if (validator != nullptr) {
      validating = controller.validating().chore(step, last_step_);
      validating.remaining += actions.validate && step < last_step_ ? 1 : 0;
      validating.seconds = validation_seconds_;
      validating.guess_in_steps = kValidationCostGuess * static_cast<double>(validator->batches_per_rank()) /
                                  static_cast<double>(ceil_div(plan.lanes, group.size()));
    }
    Eta::Chore quick;
    if (const std::optional<Period>& period = controller.validating_quickly()) {
      quick = period->chore(step, last_step_);
      quick.seconds = quick_validation_seconds_;
    }
    return eta_.seconds_left(last_step_ - step, {validating, quick, saving});
  }

  int64_t first_step_ = progress.position.step;
  int64_t last_step_ = plan.schedule.total_steps();
  SkipWatch skipped_steps_{last_step_, group};
  PhaseClock& clock_ = timer.clock();
  double next_diagnosis_ = timer.elapsed() + kFirstDiagnosisSeconds;
  Eta eta_;
  /// The time that the last step event took to log, which the ETA counts as part of the next step.
  double logging_seconds_ = 0;
  bool tried_estimate_ = false;
  std::optional<double> validation_seconds_;
  std::optional<double> quick_validation_seconds_;
  std::optional<double> saving_seconds_;
};

}  // namespace

Ending run_training_loop(const TrainerParts& parts) { return Trainer(parts).loop(); }

}  // namespace dtrain
