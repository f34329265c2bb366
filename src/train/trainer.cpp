#include "train/trainer.hpp"

#include "train/standby_saver.hpp"
#include "train/timing/profile_event.hpp"

namespace dtrain::train {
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

  run::StopReason loop() {
    run::StopReason stop_reason = apply(controller.initial_actions(progress.validation_due));
    while (stop_reason == run::StopReason::none) {
      const int64_t step = progress.position.step + 1;
      train_step(step);
      const StepActions actions =
          controller.decide(step, execution.graphs && !replica.executor().has_graphs());
      clock_.end_phase(telemetry::Phase::wait);
      report(actions);
      stop_reason = apply(actions);
    }
    checkpointer.finish();
    timer.record(telemetry::Phase::saving);
    timer.close();
    logger.log_time_breakdown(timer.time_breakdown(progress.position.step));
    return stop_reason;
  }

  /// Saves the steps since the last checkpoint, after an error that all ranks share and that changed no
  /// weight. If the save fails too, the first error is the one to report. Collective.
  void save_after_failure() {
    if (progress.position.step == saved_step_) return;
    catch_exception([&] {
      checkpointer.save(progress);
      checkpointer.finish();
    });
  }

 private:
  /// Loads a step's batches, and sums their gradients over all ranks. It changes no weight.
  void compute_gradients(int64_t step, StepInput& input, const std::exception_ptr& save_error) {
    mpi::RankStatus& status = group.rank_status();
    status.set_step(step);
    status.enter_phase("data");
    input = loader.next();
    if (!input.failure) input.failure = save_error;
    timer.begin_step(input);
    clock_.end_phase(telemetry::Phase::data);

    status.enter_phase("compute");
    replica.run_lanes(input, measures_noise(step), clock_);
    timer.add_sync_norm_seconds(replica.sync_norm_seconds());
    status.enter_phase("reduce");
    replica.reduce();
    clock_.end_phase(telemetry::Phase::reduce);
  }

  /// Runs `work`, during which the steps since the last checkpoint are saved if the job is about to end.
  void with_standby(bool swaps_weights, const std::function<void()>& work) {
    if (progress.position.step == saved_step_) return work();
    standby_.cover(progress, swaps_weights, work);
  }

  void train_step(int64_t step) {
    StepInput input;
    with_standby(/*swaps_weights=*/false, [&, save_error = checkpointer.pending_error()] {
      compute_gradients(step, input, save_error);
    });
    group.rank_status().enter_phase("update");
    replica.update(plan.schedule.lr(step));
    progress.move_to(input.plan.position);
    logger.log_samples(input.plan);
    if (group.is_root() && !has_profiled_ && input.batches.front().samples > 0) {
      latest_batch_ = {std::move(input.batches.front()), input.timings.front().stats.padded_tokens};
    }
    clock_.end_phase(telemetry::Phase::update);
    // The host stays one step ahead of a GPU: the GPU never idles, and decisions by the clock are not stale.
    clock_.wait_for_device(/*steps_ahead=*/1);
  }

  /// Validates and saves as `actions` says, and returns the reason to stop, if there is one.
  run::StopReason apply(StepActions actions) {
    const int64_t step = progress.position.step;
    if (actions.end_graphs) {
      if (const auto warning = share_graph_failure(execution, step, replica, group)) logger.warn(*warning);
    }
    if (actions.check_replicas && group.size() > 1) {
      check_replicas(replica.checksum(), step, group);
      timer.record(telemetry::Phase::logging);
    }
    // While steps are skipped as not finite, a periodic save would only displace a good checkpoint.
    actions.save = actions.keep_epoch || actions.keep_before_cooldown ||
                   (actions.save && !divergence_.last_step_skipped());
    if (actions.keep_epoch) progress.epoch_ends[progress.position.epoch] = step;
    if (actions.keep_before_cooldown) progress.before_cooldown = step;
    if (actions.validate) {
      validate(actions);
    } else {
      progress.validation_due = false;
      if (actions.log && actions.stop_reason == run::StopReason::none) estimate_validation_time();
    }
    if (actions.validate_quickly && validator != nullptr) {
      with_standby(validator->uses_ema(), [&] {
        validator->validate_quickly([&] { return controller.stop_requested() != run::StopReason::none; });
      });
      quick_validation_seconds_ = timer.record(telemetry::Phase::validation);
    }
    if (actions.save || actions.stop_reason != run::StopReason::none) {
      checkpointer.save(progress);
      saved_step_ = step;
      saving_seconds_ = timer.record(telemetry::Phase::saving);
    }
    controller.mark_done(actions);
    controller.set_save_seconds(checkpointer.save_seconds());
    // Time is reserved for two writes, because the last save may have to wait for the one before it.
    controller.reserve_seconds((2 * checkpointer.write_seconds()) + eta_.seconds_per_step());
    return actions.stop_reason;
  }

  /// Reads the results of recent steps from the device if they are needed, and updates the log and the ETA.
  void report(const StepActions& actions) {
    if (actions.log || actions.validate || actions.validate_quickly || actions.save ||
        actions.keep_before_cooldown || actions.check_replicas ||
        progress.position.step % kMaxUnreadSteps == 0) {
      clock_.wait_for_device(/*steps_ahead=*/0);
      const std::vector<StepResult> results = replica.take_results();
      clock_.end_phase(telemetry::Phase::compute);
      for (const StepResult& result : results) {
        logger.add_result(result);
        for (const run::Warning& warning : divergence_.record(result)) logger.warn(warning);
        if (result.applied && result.measured_noise) {
          progress.noise.add(result.counting_lanes, result.count, result.lane_squares, result.grad_norm);
        }
      }
      divergence_.check();
    }
    eta_.add_step(clock_.take_step_seconds() + std::exchange(logging_seconds_, 0));
    if (actions.log) profile_if_slow(actions.stop_reason);
    if (actions.log) log(seconds_left(actions));
    logger.draw_progress(seconds_left(actions));
  }

  /// Once in a launch, if the run is long enough for compute_bound, rank 0 measures where a lane's time goes.
  void profile_if_slow(run::StopReason stop_reason) {
    if (has_profiled_ ||
        (stop_reason != run::StopReason::none && stop_reason != run::StopReason::stop_after)) {
      return;
    }
    const bool is_slow = latest_batch_ && eta_.seconds_per_step() * static_cast<double>(last_step_) >=
                                              report::kLongRunSeconds / 2;
    if (!group.first_rank_where(is_slow)) return;
    has_profiled_ = true;
    with_standby(/*swaps_weights=*/false, [&] {
      group.run_on_all([&] {
        if (!latest_batch_) return;
        // A profile that fails, as for lack of memory, must not end the run.
        catch_exception([&] {
          logger.log_profile(profile_event(progress.position.step, latest_batch_->first,
                                           latest_batch_->second, replica,
                                           group.rank_status().progress_callback()));
        });
      });
    });
    latest_batch_.reset();
    timer.record(telemetry::Phase::logging);
  }

  void log(double eta) {
    const double elapsed = timer.elapsed();
    logger.log_step(timer.take_step_times(), elapsed, eta);
    if (group.first_rank_where(elapsed >= next_diagnosis_)) {
      next_diagnosis_ = elapsed + std::min(elapsed, kMaxSecondsBetweenDiagnoses);
      logger.log_time_breakdown(timer.time_breakdown(progress.position.step));
      logger.warn_of_findings();
    }
    // All ranks wait here for rank 0 to write the log, or that wait would count as data loading.
    group.run_on_all([] {});
    logging_seconds_ = timer.record(telemetry::Phase::logging);
  }

  /// Times a few validation batches for the ETA, since a beam search or a large set can cost many steps. This
  /// happens once, after 1/16 of the launch's steps, if no validation has run yet and 20 s or more are left.
  void estimate_validation_time() {
    if (validator == nullptr || validation_seconds_ || tried_estimate_) return;
    if ((progress.position.step - first_step_) * 16 < last_step_ - first_step_) return;
    tried_estimate_ = true;
    if (!group.first_rank_where(seconds_left({}) >= 20)) return;
    with_standby(validator->uses_ema(), [&] { validation_seconds_ = validator->estimate_seconds(); });
    timer.record(telemetry::Phase::validation);
  }

  /// Validates, and adds a save to `actions` if the model is among the best. If a signal or the time limit
  /// interrupts the validation, this launch stops and the next one validates.
  void validate(StepActions& actions) {
    if (validator == nullptr) return;
    // The time limit postpones a validation only once, or one longer than the allocation would never run.
    const run::StopReason interrupts =
        progress.validation_due ? run::StopReason::signal : run::StopReason::time_limit;
    progress.validation_due = true;
    std::optional<Validator::Outcome> outcome;
    with_standby(validator->uses_ema(), [&] {
      outcome = validator->validate([&] { return controller.stop_requested() >= interrupts; });
    });
    const double seconds = timer.record(telemetry::Phase::validation);
    progress.validation_due = !outcome;
    if (!outcome) {
      const auto requested = static_cast<run::StopReason>(
          group.all_reduce_max(static_cast<int64_t>(controller.stop_requested())));
      if (actions.stop_reason != run::StopReason::stop_after) actions.stop_reason = requested;
      return;
    }
    actions.save |= outcome->is_among_best;
    validation_seconds_ = seconds;
    progress.stopped_early = outcome->stop_early;
    if (!outcome->stop_early) return;
    actions.stop_reason = run::StopReason::finished;
    log(/*eta=*/0);
    logger.log_early_stop();
  }

  [[nodiscard]] bool measures_noise(int64_t step) const {
    const int64_t every = std::clamp<int64_t>(last_step_ / kNoiseSamples, 1, kMaxStepsPerNoiseSample);
    return plan.lanes > 1 && (step - 1) % every == 0;
  }

  [[nodiscard]] double seconds_left(const StepActions& actions) const {
    const int64_t step = progress.position.step;
    telemetry::Eta::PeriodicCost saving = controller.save_period().periodic_cost(step, last_step_);
    saving.seconds = saving_seconds_;
    telemetry::Eta::PeriodicCost validating;
    if (validator != nullptr) {
      validating = controller.validation_period().periodic_cost(step, last_step_);
      validating.remaining += actions.validate && step < last_step_ ? 1 : 0;
      validating.seconds = validation_seconds_;
      validating.guess_in_steps = kValidationCostGuess * static_cast<double>(validator->batches_per_rank()) /
                                  static_cast<double>(ceil_div(plan.lanes, group.size()));
    }
    telemetry::Eta::PeriodicCost quick;
    if (const std::optional<run::Period>& period = controller.quick_validation_period()) {
      quick = period->periodic_cost(step, last_step_);
      quick.seconds = quick_validation_seconds_;
    }
    return eta_.seconds_left(last_step_ - step, {validating, quick, saving});
  }

  int64_t first_step_ = progress.position.step;
  int64_t saved_step_ = first_step_;
  int64_t last_step_ = plan.schedule.total_steps();
  DivergenceGuard divergence_{last_step_, group};
  telemetry::PhaseClock& clock_ = timer.clock();
  double next_diagnosis_ = timer.elapsed() + kFirstDiagnosisSeconds;
  telemetry::Eta eta_;
  /// The time that the last step event took to log, which the ETA counts as part of the next step.
  double logging_seconds_ = 0;
  bool tried_estimate_ = false;
  bool has_profiled_ = false;
  /// Until then, rank 0 keeps a batch to profile, with its padded tokens.
  std::optional<std::pair<Batch, double>> latest_batch_;
  std::optional<double> validation_seconds_;
  std::optional<double> quick_validation_seconds_;
  std::optional<double> saving_seconds_;
  StandbySaver standby_{checkpointer, replica, group};
};

}  // namespace

run::StopReason run_training_loop(const TrainerParts& parts) {
  Trainer trainer(parts);
  try {
    return trainer.loop();
  } catch (const mpi::SharedError& error) {
    // A bad sample, or a user's model that fails on one, says nothing against the weights.
    if (error.blame() == Blame::input) trainer.save_after_failure();
    throw;
  }
}

}  // namespace dtrain::train
