#include "dtrain/train/trainer.hpp"

#include <fmt/format.h>

#include <cmath>

#include "dtrain/checkpoint/checkpoint.hpp"
#include "dtrain/core/error.hpp"
#include "dtrain/train/control.hpp"
#include "dtrain/train/reporter.hpp"
#include "dtrain/train/run_folder.hpp"
#include "dtrain/train/validation.hpp"

namespace dtrain {
namespace {

/// Results are read back at least this often, so that a diverged run ends even if it seldom logs.
constexpr int64_t kMostUnreadSteps = 100;
/// Before one has been timed, a validation batch is taken to cost this share of a lane's training.
constexpr double kValidationCostGuess = 0.5;

Feed::Options feed_options(const Run& run, const Group& group) {
  return {.sampler = {.seed = run.config.run.seed,
                      .lanes = run.plan.lanes,
                      .mine = share(run.plan.lanes, group.rank(), group.size()),
                      .agree = run.config.bucket.agree},
          .start = run.progress.position,
          .last_step = run.plan.schedule.total_steps(),
          .ahead = run.config.data.prefetch};
}

class Trainer {
 public:
  Trainer(Run& run, Replica& replica, Reporter& reporter, const Group& group, Stopwatch launch)
      : run_(run),
        group_(group),
        replica_(replica),
        reporter_(reporter),
        workers_(run.config.data.workers),
        feed_(feed_options(run, group), make_deck(run.train, run.plan.buckets, run.config.kind(), group),
              run.plan.buckets, *run.task, *run.train.data, workers_, group),
        control_(run.config, run.plan.schedule, run.progress.position.step, launch, group) {
    if (run.valid) validation_.emplace(*run.valid->data, run.config, group);
  }

  /// Returns why it ended.
  std::string loop() {
    if (control_.stops_at_once()) {
      save();
      return "stopped";
    }
    const Schedule& schedule = run_.plan.schedule;
    Position& position = run_.progress.position;
    clock_.skip();
    while (position.step < schedule.total_steps()) {
      const Step step = feed_.next();
      clock_.charge(Phase::data);

      replica_.run_lanes(step, clock_);
      replica_.reduce();
      clock_.charge(Phase::reduce);

      replica_.update(schedule.lr(step.plan.position.step));
      position = step.plan.position;
      reporter_.samples(step.plan);
      clock_.charge(Phase::update);

      Orders orders = control_.decide(position.step);
      clock_.charge(Phase::wait);
      report(orders);
      if (orders.validate && validate()) orders.save = true;
      // While steps are being skipped, a save would only push a sound checkpoint out.
      if (orders.last || (orders.save && !reporter_.skipping())) save();
      if (orders.stop) return "stopped";
      control_.done(orders);
    }
    return "finished";
  }

 private:
  void report(const Orders& orders) {
    if (orders.log || orders.validate || orders.save || run_.progress.position.step % kMostUnreadSteps == 0) {
      const std::vector<StepResult> results = replica_.take_results();
      // On a GPU, this is where the host waits for the work that it has queued.
      clock_.charge(Phase::compute);
      reporter_.results(results);
    }
    eta_.add_step(clock_.take_step());
    if (orders.log) reporter_.step(clock_.take_phases(), seconds_left(orders));
    reporter_.progress(seconds_left(orders));
  }

  /// Says whether the model is the best so far.
  bool validate() {
    if (!validation_ || !run_.valid) return false;
    const Json event = validation_->run(*run_.task, run_.device.torch, workers_, run_.progress.position.step);
    const TaskKind::Metric& metric = run_.config.kind().metric(run_.config.valid.metric);
    const bool is_best =
        std::isfinite(event["loss"].get<double>()) &&
        run_.progress.note_validation(event.at(metric.name), metric.higher_is_better,
                                      fmt::format("{} on {}", metric.name, run_.valid->fingerprint));
    reporter_.validation(event, is_best);
    validation_seconds_ = clock_.skip();
    return is_best;
  }

  void save() {
    const Progress& progress = run_.progress;
    const int64_t step = progress.position.step;
    group_.on_root([&] {
      const CheckpointStore store(run_.config.run.dir);
      write_checkpoint(store.path_of(step),
                       {.step = step,
                        .config = run_.config.ini(),
                        .data = run_.spec.to_json(),
                        .progress = progress.to_json()},
                       state_of(run_.task->model()), replica_.optimizer().state());
      store.publish(step, progress.best_step(), run_.config.checkpoint.keep);
    });
    saving_seconds_ = clock_.skip();
  }

  [[nodiscard]] double seconds_left(const Orders& orders) const {
    const int64_t step = run_.progress.position.step;
    const int64_t last = run_.plan.schedule.total_steps();
    Eta::Chore saving = control_.saving().chore(step, last);
    saving.seconds = saving_seconds_;
    Eta::Chore validating;
    if (validation_) {
      validating = control_.validating().chore(step, last);
      validating.remaining += orders.validate && step < last ? 1 : 0;
      validating.seconds = validation_seconds_;
      validating.guess_in_steps = kValidationCostGuess *
                                  static_cast<double>(validation_->batches_per_rank()) /
                                  static_cast<double>(ceil_div(run_.plan.lanes, group_.size()));
    }
    return eta_.seconds_left(last - step, validating, saving);
  }

  Run& run_;
  const Group& group_;
  Replica& replica_;
  Reporter& reporter_;
  Workers workers_;
  Feed feed_;
  Control control_;
  std::optional<Validation> validation_;
  PhaseClock clock_;
  Eta eta_;
  std::optional<double> validation_seconds_;
  std::optional<double> saving_seconds_;
};

void say_done(const Run& run, const Group& group) {
  group.on_root([&] {
    const RunFolder folder(run.config.run.dir);
    // A launch that was killed just after its last save left these undone.
    folder.checkpoints().publish(run.progress.position.step, run.progress.best_step(),
                                 run.config.checkpoint.keep);
    folder.set_status("finished");
    Console(Console::Style::lines)
        .line(fmt::format("{} is already finished, at step {}. To train on, give a longer --schedule.length.",
                          run.config.run.dir.string(), with_commas(run.progress.position.step)));
  });
}

void open_folder(Run& run, const Group& group) {
  fs::path& dir = run.config.run.dir;
  group.on_root([&] {
    if (dir.empty()) dir = RunFolder::make_new(run.name);
    const RunFolder folder(dir);
    const int64_t step = run.progress.position.step;
    folder.begin(run.config.ini(), step, run.config.log.samples);
    if (run.checkpoint) {
      folder.checkpoints().publish(step, run.progress.best_step(), run.config.checkpoint.keep);
    }
  });
  dir = group.broadcast(dir.string());
}

}  // namespace

void train(Run& run, const World& world, Stopwatch launch) {
  const Group& group = world.all();
  if (run.progress.position.step >= run.plan.schedule.total_steps()) return say_done(run, group);

  Replica replica(*run.task, run.config, run.device.torch, group, run.progress);
  group.together([&] {
    if (!run.checkpoint) return;
    load_model(*run.checkpoint, state_of(run.task->model()));
    load_optimizer(*run.checkpoint, replica.optimizer().state());
  });
  std::optional<Reporter> reporter;
  try {
    open_folder(run, group);
    reporter.emplace(run, world).start(replica.communicator().name());
    reporter->end(Trainer(run, replica, *reporter, group, launch).loop());
  } catch (const std::exception& error) {
    // If these fail too, as on a full disk, the first error is still the one to tell.
    const bool alone = dynamic_cast<const SharedError*>(&error) == nullptr;
    if (!run.config.run.dir.empty() && (alone || group.is_root())) {
      attempt([&] { RunFolder(run.config.run.dir).set_status("failed"); });
    }
    if (reporter) attempt([&] { reporter->end("failed", message_of(error)); });
    throw;
  }
}

}  // namespace dtrain
