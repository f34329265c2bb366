#include "dtrain/train/train.hpp"

#include <fmt/format.h>

#include "dtrain/device/tuning.hpp"
#include "dtrain/mpi/job.hpp"
#include "dtrain/run/lengths.hpp"
#include "dtrain/run/plan_text.hpp"
#include "dtrain/run/run_folder.hpp"
#include "train/dry_run.hpp"
#include "train/logging/banner.hpp"
#include "train/trainer.hpp"

namespace dtrain {
namespace {

/// Rank 0 makes and locks the folder, unless it was there before.
void claim_folder(FolderClaim& claim, const Group& group) {
  group.on_root([&] {
    if (claim.lock) return;
    if (claim.dir.empty()) claim.dir = RunFolder::make_new(claim.name);
    const RunFolder folder(claim.dir);
    claim.lock = folder.lock(group.activity().pulser());
    if (!folder.holds_run()) return;
    throw InputError("another job has begun a run in {} since this one started. Give each its own run.dir.",
                     claim.dir.string());
  });
  claim.dir = group.broadcast(claim.dir.string());
}

/// Finishes what a killed or damaged save left undone. `keep` is checkpoint.keep.
void mend_checkpoints(const FolderClaim& claim, const Progress& progress, int64_t keep, const Pulse& pulse) {
  const CheckpointStore store(claim.dir);
  store.tidy(claim.damaged, pulse);
  if (claim.checkpoint) store.publish(progress.position.step, progress.retention(keep), pulse);
}

/// After a fall-back to an older checkpoint, what was the best then may have been removed since.
void forget_lost_bests(const FolderClaim& claim, std::vector<Ranking::Entry>& entries, const Group& group) {
  if (group.max(std::ssize(claim.damaged)) == 0) return;
  const CheckpointStore store(claim.dir);
  for (auto entry = entries.begin(); entry != entries.end();) {
    const bool lost = group.is_root() && !fs::exists(store.path_of(entry->step));
    entry = group.max(lost ? 1 : 0) == 1 ? entries.erase(entry) : entry + 1;
  }
}

void note_start(const fs::path& dir, const Continuation& state) {
  job::note("dir", fs::absolute(dir).string());
  job::note("lanes", std::to_string(state.plan.lanes));
  job::note("step", std::to_string(state.progress.position.step));
}

void say_done(const FolderClaim& claim, const Continuation& state, int64_t keep, const Pulse& pulse) {
  const RunFolder folder(claim.dir);
  const Progress& progress = state.progress;
  claim.lock->check();
  mend_checkpoints(claim, progress, keep, claim.lock->checking(pulse));
  if (!folder.has_status("finished")) folder.end(progress.position.step, 0, Ending::finished);
  note_start(claim.dir, state);
  job::note("cause", name_of(Ending::finished));
  Console(Console::Style::lines)
      .line(fmt::format("{} is already finished, at step {}. To train on, give a {}.", claim.dir.string(),
                        with_commas(progress.position.step),
                        progress.gave_up ? "larger --valid.patience" : "longer --schedule.length"));
}

void open_folder(const FolderClaim& claim, Continuation& state, int64_t keep, bool log_samples,
                 const Group& group) {
  group.on_root([&] {
    const Pulse pulse = claim.lock->checking(group.activity().pulser());
    RunFolder(claim.dir).begin(claim.config_ini, state.progress, log_samples, pulse);
    mend_checkpoints(claim, state.progress, keep, pulse);
    note_start(claim.dir, state);
  });
  forget_lost_bests(claim, state.progress.best.entries, group);
}

/// Whether the batches have so few shapes that it pays to let cuDNN time its algorithms for each.
bool has_few_shapes(const Survey& train, const DataSpec& spec) {
  if (spec.script && train.kind.scripts_vary_shapes) return false;
  return train.kind.by_shape ? train.histogram.size() == 1 : !train.is_bucketed;
}

/// Builds the parts of the training loop that live only as long as it does, and runs it.
Ending run_loop(Run& run, const TrainOptions& options, Replica& replica, Saver& saver, Reporter& reporter,
                Execution& execution, const Group& group, Stopwatch launch) {
  const Plan& plan = run.state.plan;
  const Progress& progress = run.state.progress;
  const RunData& data = run.data;
  Workers workers(options.data.workers);
  Feed loader({.sampler = plan.sampler_options(group.rank(), group.size()),
               .start = progress.position,
               .closed_deals = progress.closed_deals,
               .last_step = plan.schedule.total_steps(),
               .ahead = options.data.prefetch,
               .device = run.device,
               .cache = data.cache.get(),
               .kind = &data.train.kind,
               .closing_steps = options.mosaic_off.in_steps(plan.schedule.steps_per_epoch())},
              make_deck(data.train, plan, group), plan.buckets, replica.task(), *data.train.data, workers,
              group);
  Control control({.run = options.run,
                   .checkpoint = options.checkpoint,
                   .valid = options.valid,
                   .log_every = options.log.every,
                   .validates = !data.valid.empty()},
                  plan.schedule, progress.position.step, launch, group);
  std::unique_ptr<Validator> validator;
  if (!data.valid.empty()) {
    validator = std::make_unique<Validator>(
        Validator::Options{
            .valid = options.valid, .ranking = options.ranking, .evaluator = options.evaluator},
        data.valid, run.state, replica, reporter, workers, group);
  }
  Accountant timer(plan, options.log.trace, run.folder.dir, run.device, replica.communicator(), group,
                   launch);
  return Trainer({.loader = loader,
                  .replica = replica,
                  .control = control,
                  .validator = validator.get(),
                  .saver = saver,
                  .reporter = reporter,
                  .timer = timer},
                 run.state, execution, group)
      .loop();
}

}  // namespace

void train(Run& run, const TrainOptions& options, World& world, Stopwatch launch) {
  const Group& group = world.all();
  FolderClaim& claim = run.folder;
  Progress& progress = run.state.progress;
  Task& task = *run.model.task;
  const DataSpec& spec = run.model.spec;
  const int64_t keep = options.checkpoint.keep;
  if (run.state.finished)
    return group.on_root([&] { say_done(claim, run.state, keep, group.activity().pulser()); });

  const device::ConvolutionTuning tuning(has_few_shapes(run.data.train, spec));
  const std::unique_ptr<Communicator> communicator = make_communicator(run.device, world);
  std::unique_ptr<Replica> replica;
  group.together([&] {
    replica = std::make_unique<Replica>(task, options.replica, run.device, *communicator, group,
                                        progress.fixed_point_bits);
  });
  const bool has_users_code = spec.script || options.has_plugins;
  // Synchronised BatchNorm learns from the dry run which all-reduces a pass makes.
  Execution execution = dry_run_step({.train = run.data.train,
                                      .plan = run.state.plan,
                                      .task = task,
                                      .device = run.device,
                                      .graphs = options.run.graphs,
                                      .always = has_users_code || options.replica.sync_norm},
                                     progress.position.step, *replica, group, run.warnings);
  if (execution.kernels_failed) progress.device = run.device.description;

  if (!claim.checkpoint) replica->take_first_weights_from_root();
  group.activity().enter("loading the checkpoint");
  group.together([&] {
    if (claim.checkpoint) replica->load(*claim.checkpoint, claim.saved_optimizer);
  });
  std::optional<Saver> saver(std::in_place, claim, spec, keep, options.run.check_every.has_value(), *replica,
                             group);
  if (has_users_code && !run.data.valid.empty()) {
    dry_run_validation(
        Validation(*run.data.valid.front().data, options.evaluator, run.device, group, {.samples = 2}), task,
        options.valid.metric, *replica);
  }

  group.activity().enter("opening the run's folder");
  claim_folder(claim, group);
  claim.config_ini = options.config_ini(claim.dir);
  const auto record_failure = [folder = RunFolder(claim.dir), since_start = Stopwatch(),
                               lock = std::weak_ptr(claim.lock),
                               &activity = group.activity()](const std::exception& error) {
    if (const auto held = lock.lock(); held && held->lost()) return;
    folder.fail(activity.beat().step, since_start.seconds(), error);
  };
  world.add_alarm(record_failure);
  bool has_begun = false;
  try {
    group.activity().set_step(progress.position.step);
    open_folder(claim, run.state, keep, options.log.samples, group);
    Reporter reporter({.dir = claim.dir,
                       .log = options.log,
                       .metric = options.valid.metric,
                       .takes_one_input = spec.has_target && run.data.train.kind.inputs(spec).size() == 1},
                      run.state, task, run.device, group);
    const Transport transport = communicator->transport();
    if (transport.fallback)
      run.warnings.push_back({.kind = "socket_fallback", .message = *transport.fallback});
    const LaunchSummary summary{
        .run = run, .options = options, .execution = execution, .world = world, .transport = transport.name};
    reporter.start(summary.banner(), summary.start_event(), run.warnings);
    has_begun = true;
    const Ending ending = run_loop(run, options, *replica, *saver, reporter, execution, group, launch);
    communicator->close();
    group.on_root([&] {
      claim.lock->check();
      reporter.end(ending);
    });
  } catch (const std::exception& error) {
    // A checkpoint that is being written is sound, and worth the wait.
    saver.reset();
    const bool alone = dynamic_cast<const SharedError*>(&error) == nullptr;
    // If this fails too, as on a full disk, the first error is still the one to tell.
    if (alone || group.is_root()) attempt([&] { record_failure(error); });
    if (has_begun && group.is_root() && !claim.lock->lost()) {
      attempt([&] {
        Console(Console::Style::lines).line(Reviewer(claim.dir, group.activity().pulser()).conclude());
      });
    }
    throw;
  }
}

}  // namespace dtrain
