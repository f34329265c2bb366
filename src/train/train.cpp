#include "dtrain/train/train.hpp"

#include "dtrain/device/tuning.hpp"
#include "dtrain/mpi/job.hpp"
#include "dtrain/run/lengths.hpp"
#include "dtrain/run/run_folder.hpp"
#include "train/logging/banner.hpp"
#include "train/trainer.hpp"

namespace dtrain {
namespace {

/// The stages of one launch, which `train` calls in order. All public methods are collective.
class TrainingLaunch {
 public:
  TrainingLaunch(Run& run, const TrainOptions& options, World& world)
      : run_(run), options_(options), world_(world) {}

  void report_already_finished() const {
    group_.on_root([&] {
      const RunFolder folder(claim_.dir);
      claim_.lock->check();
      repair_checkpoints(claim_.lock->checking(group_.activity().pulser()));
      if (!folder.has_status("finished")) folder.end(progress_.position.step, 0, Ending::finished);
      write_job_notes();
      job::note("cause", name_of(Ending::finished));
      Console(Console::Style::lines)
          .line(fmt::format("{} is already finished, at step {}. To train further, give a {}.",
                            claim_.dir.string(), with_commas(progress_.position.step),
                            progress_.gave_up ? "larger --valid.patience" : "longer --schedule.length"));
    });
  }

  void build_replica() {
    cudnn_benchmark_.emplace(has_few_shapes());
    communicator_ = make_communicator(run_.device, world_);
    group_.together([&] {
      replica_ = std::make_unique<Replica>(*run_.model.task, options_.replica, run_.device, *communicator_,
                                           group_, progress_.fixed_point_bits);
    });
  }

  void check_training_step() {
    // Synchronised BatchNorm needs the dry run, which shows it the all-reduces that a pass makes.
    execution_ = dry_run_step({.train = data_.train,
                               .plan = plan_,
                               .task = *run_.model.task,
                               .device = run_.device,
                               .graphs = options_.run.graphs,
                               .always = has_user_code_ || options_.replica.sync_norm},
                              progress_.position.step, *replica_, group_, run_.warnings);
    if (execution_.kernels_failed) progress_.device = run_.device.description;
  }

  void load_weights() {
    if (!claim_.checkpoint) replica_->take_first_weights_from_root();
    group_.activity().enter("loading the checkpoint");
    group_.together([&] {
      if (claim_.checkpoint) replica_->load(*claim_.checkpoint, claim_.saved_optimizer);
    });
  }

  void build_checkpointer() {
    checkpointer_ = std::make_unique<Saver>(claim_, spec_, options_.checkpoint.keep,
                                            options_.run.check_every.has_value(), *replica_, group_);
  }

  void check_validation() {
    if (!has_user_code_ || data_.valid.empty()) return;
    Validation evaluator(*data_.valid.front().data, options_.evaluator, run_.device, group_, {.samples = 2});
    dry_run_validation(evaluator, options_.valid.metric, *replica_);
  }

  /// Rank 0 creates and locks the run's folder, unless it holds the lock already because the folder existed.
  void claim_folder() {
    group_.activity().enter("opening the run's folder");
    group_.on_root([&] {
      if (claim_.lock) return;
      if (claim_.dir.empty()) claim_.dir = RunFolder::make_new(claim_.name);
      const RunFolder folder(claim_.dir);
      claim_.lock = folder.lock(group_.activity().pulser());
      if (!folder.holds_run()) return;
      throw InputError("another job has begun a run in {} since this one started. Give each its own run.dir.",
                       claim_.dir.string());
    });
    claim_.dir = group_.broadcast(claim_.dir.string());
    claim_.config_ini = options_.config_ini(claim_.dir);
  }

  /// Trains, and records in the run's folder how the launch ended, even if it failed.
  void train_and_record(Stopwatch launch) {
    const auto record_failure = [folder = RunFolder(claim_.dir), since_start = Stopwatch(),
                                 lock = std::weak_ptr(claim_.lock),
                                 &status = group_.activity()](const std::exception& error) {
      if (const auto held = lock.lock(); held && held->lost()) return;
      folder.fail(status.beat().step, since_start.seconds(), error);
    };
    world_.add_alarm(record_failure);
    bool has_begun = false;
    try {
      open_folder();
      Reporter logger({.dir = claim_.dir,
                       .log = options_.log,
                       .metric = options_.valid.metric,
                       .takes_one_input = spec_.has_target && data_.train.kind.inputs(spec_).size() == 1},
                      run_.state, *run_.model.task, run_.device, group_);
      log_start(logger);
      has_begun = true;
      const Ending stop_reason = run_loop(logger, launch);
      communicator_->close();
      group_.on_root([&] {
        claim_.lock->check();
        logger.end(stop_reason);
      });
    } catch (const std::exception& error) {
      // Destroying the checkpointer waits for a write in progress, which is a good checkpoint.
      checkpointer_.reset();
      const bool only_this_rank = dynamic_cast<const SharedError*>(&error) == nullptr;
      // If recording the failure fails too, as on a full disk, the user must still see the first error.
      if (only_this_rank || group_.is_root()) attempt([&] { record_failure(error); });
      if (has_begun && group_.is_root() && !claim_.lock->lost()) {
        attempt([&] {
          Console(Console::Style::lines).line(Reviewer(claim_.dir, group_.activity().pulser()).conclude());
        });
      }
      throw;
    }
  }

 private:
  /// Whether the batches have so few shapes that it pays to let cuDNN time its algorithms for each.
  [[nodiscard]] bool has_few_shapes() const {
    if (spec_.script && data_.train.kind.scripts_vary_shapes) return false;
    return data_.train.kind.by_shape ? data_.train.histogram.size() == 1 : !data_.train.is_bucketed;
  }

  /// Cleans up after a save that was killed or damaged, and links latest.h5 and best.h5 again.
  void repair_checkpoints(const Pulse& on_progress) const {
    const CheckpointStore store(claim_.dir);
    store.tidy(claim_.damaged, on_progress);
    if (!claim_.checkpoint) return;
    store.publish(progress_.position.step, progress_.retention(options_.checkpoint.keep), on_progress);
  }

  void write_job_notes() const {
    job::note("dir", fs::absolute(claim_.dir).string());
    job::note("lanes", std::to_string(plan_.lanes));
    job::note("step", std::to_string(progress_.position.step));
  }

  void open_folder() {
    group_.activity().set_step(progress_.position.step);
    group_.on_root([&] {
      const Pulse on_progress = claim_.lock->checking(group_.activity().pulser());
      RunFolder(claim_.dir).begin(claim_.config_ini, progress_, options_.log.samples, on_progress);
      repair_checkpoints(on_progress);
      write_job_notes();
    });
    if (group_.max(std::ssize(claim_.damaged)) == 0) return;
    // The run has fallen back to an older checkpoint, whose list of best checkpoints may name deleted files.
    std::erase_if(progress_.best.entries, [&](const Ranking::Entry& entry) {
      const bool lost = group_.is_root() && !fs::exists(CheckpointStore(claim_.dir).path_of(entry.step));
      return group_.max(lost ? 1 : 0) == 1;
    });
  }

  void log_start(Reporter& logger) {
    const Transport transport = communicator_->transport();
    if (transport.fallback)
      run_.warnings.push_back({.kind = "socket_fallback", .message = *transport.fallback});
    const LaunchSummary summary{.run = run_,
                                .options = options_,
                                .execution = execution_,
                                .world = world_,
                                .transport = transport.name};
    logger.start(summary.banner(), summary.start_event(), run_.warnings);
  }

  /// Builds the objects that live only as long as the training loop does, and runs the loop.
  Ending run_loop(Reporter& logger, Stopwatch launch) {
    Workers workers(options_.data.workers);
    Feed loader({.sampler = plan_.sampler_options(group_.rank(), group_.size()),
                 .start = progress_.position,
                 .closed_deals = progress_.closed_deals,
                 .last_step = plan_.schedule.total_steps(),
                 .ahead = options_.data.prefetch,
                 .device = run_.device,
                 .cache = data_.cache.get(),
                 .kind = &data_.train.kind,
                 .closing_steps = options_.mosaic_off.in_steps(plan_.schedule.steps_per_epoch())},
                make_deck(data_.train, plan_, group_), plan_.buckets, *run_.model.task, *data_.train.data,
                workers, group_);
    Control controller({.run = options_.run,
                        .checkpoint = options_.checkpoint,
                        .valid = options_.valid,
                        .log_every = options_.log.every,
                        .validates = !data_.valid.empty()},
                       plan_.schedule, progress_.position.step, launch, group_);
    std::unique_ptr<Validator> validator;
    if (!data_.valid.empty()) {
      validator = std::make_unique<Validator>(options_.valid, options_.ranking, options_.evaluator,
                                              data_.valid, run_.state, *replica_, logger, workers, group_);
    }
    Accountant timer(plan_, options_.log.trace, claim_.dir, run_.device, *communicator_, group_, launch);
    return run_training_loop({loader, *replica_, controller, validator.get(), *checkpointer_, logger, timer,
                              progress_, plan_, execution_, group_});
  }

  Run& run_;
  const TrainOptions& options_;
  World& world_;
  const Group& group_ = world_.all();
  FolderClaim& claim_ = run_.folder;
  Progress& progress_ = run_.state.progress;
  const Plan& plan_ = run_.state.plan;
  const RunData& data_ = run_.data;
  const DataSpec& spec_ = run_.model.spec;
  bool has_user_code_ = spec_.script || options_.has_plugins;

  std::optional<device::ConvolutionTuning> cudnn_benchmark_;
  std::unique_ptr<Communicator> communicator_;
  std::unique_ptr<Replica> replica_;
  Execution execution_;
  std::unique_ptr<Saver> checkpointer_;
};

}  // namespace

void train(Run& run, const TrainOptions& options, World& world, Stopwatch launch) {
  TrainingLaunch stages(run, options, world);
  if (run.state.finished) return stages.report_already_finished();
  stages.build_replica();
  stages.check_training_step();
  stages.load_weights();
  stages.build_checkpointer();
  stages.check_validation();
  stages.claim_folder();
  stages.train_and_record(launch);
}

}  // namespace dtrain
