#include "dtrain/train/train.hpp"

#include "dtrain/checkpoint/loading.hpp"
#include "dtrain/device/cudnn_benchmark.hpp"
#include "dtrain/mpi/job.hpp"
#include "dtrain/run/lengths.hpp"
#include "dtrain/run/run_folder.hpp"
#include "train/logging/banner.hpp"
#include "train/trainer.hpp"

namespace dtrain::train {
namespace {

/// The stages of one launch, which `train` calls in order. All public methods are collective.
class TrainingLaunch {
 public:
  TrainingLaunch(run::Run& run, const TrainOptions& options, mpi::World& world)
      : run_(run), options_(options), world_(world) {}

  void report_already_finished() const {
    group_.run_on_root([&] {
      const run::RunFolder folder(claim_.dir);
      claim_.lock->check_still_held();
      repair_checkpoints(claim_.lock->with_lock_check(group_.rank_status().progress_callback()));
      if (!folder.has_status("finished")) folder.end(progress_.position.step, 0, run::StopReason::finished);
      write_job_notes();
      mpi::job::write_note("cause", run::name_of(run::StopReason::finished));
      const char* remedy = progress_.stopped_early ? "larger --valid.patience" : "longer --schedule.length";
      telemetry::Console(telemetry::Console::Style::lines)
          .line(fmt::format("{} is already finished, at step {}. To train further, give a {}.",
                            claim_.dir.string(), with_commas(progress_.position.step), remedy));
    });
  }

  void build_replica() {
    cudnn_benchmark_.emplace(has_few_shapes(run_));
    communicator_ = comm::make_communicator(run_.device, world_);
    // A checkpoint's copy of an exported model has no parameters, and the dry run needs real ones.
    if (claim_.checkpoint && spec_.script) {
      const NamedTensors parameters = distinct(run_.model.task->model().named_parameters().pairs());
      checkpoint::load_state(*claim_.checkpoint, device::replicated(in_group("model", parameters)), group_);
    }
    group_.run_on_all([&] {
      replica_ = std::make_unique<Replica>(*run_.model.task, options_.replica, run_.device, *communicator_,
                                           group_, progress_.fixed_point_bits);
    });
    if (!claim_.checkpoint) replica_->broadcast_initial_weights();
    device::release_free_memory();
  }

  void check_training_step() {
    // Synchronised BatchNorm needs the dry run, which shows it the all-reduces that a pass makes.
    with_advice_on_sizes([&] {
      execution_ = dry_run_step({.train = data_.train,
                                 .plan = plan_,
                                 .task = *run_.model.task,
                                 .device = run_.device,
                                 .summed_buffers = progress_.summed_buffers,
                                 .graphs = options_.run.graphs,
                                 .has_user_code = has_user_code_,
                                 .always = options_.replica.sync_norm},
                                progress_.position.step, *replica_, group_, run_.warnings);
    });
    if (execution_.kernels_failed) progress_.device = run_.device.description;
  }

  void load_checkpoint() {
    group_.rank_status().enter_phase("loading the checkpoint");
    if (!claim_.checkpoint) return;
    replica_->load(*claim_.checkpoint, claim_.saved_optimizer);
    group_.run_on_root([&] {
      if (!claim_.is_branch || checkpoint::read_header(*claim_.checkpoint).step == progress_.position.step) {
        return;
      }
      throw InputError("run.from: {} was replaced while it was read. Give a copy of it.",
                       claim_.checkpoint->string());
    });
  }

  void build_checkpointer() {
    checkpointer_ = std::make_unique<Checkpointer>(claim_, spec_, options_.checkpoint.keep,
                                                   options_.run.check_every.has_value(), *replica_, group_);
  }

  void check_validation() {
    // With two sizes and no validation, only eval or predict would find that the model cannot take the other.
    const bool validates = !data_.valid.empty();
    if (!has_user_code_ || !(validates || options_.has_two_image_sizes)) return;
    step::Evaluator evaluator(*(validates ? data_.valid.front() : data_.train).data, options_.evaluator,
                              run_.device, group_, {.samples = 2});
    with_advice_on_sizes(
        [&] { dry_run_validation(evaluator, validates ? options_.valid.metric : "loss", *replica_); });
  }

  void index_buckets() {
    group_.rank_status().enter_phase("scanning the data");
    bucket_index_ = run::make_bucket_index(data_.train, plan_, group_);
  }

  /// Rank 0 creates and locks the run's folder, unless it holds the lock already because the folder existed.
  void claim_folder() {
    group_.rank_status().enter_phase("opening the run's folder");
    group_.run_on_root([&] {
      if (claim_.lock) return;
      if (claim_.dir.empty()) claim_.dir = run::RunFolder::make_new(claim_.name);
      const run::RunFolder folder(claim_.dir);
      claim_.lock = folder.lock(group_.rank_status().progress_callback());
      if (!folder.holds_run()) return;
      throw InputError("another job has begun a run in {} since this one started. Give each its own run.dir.",
                       claim_.dir.string());
    });
    claim_.dir = group_.broadcast(claim_.dir.string());
    claim_.config_ini = options_.config_ini(claim_.dir);
  }

  /// Trains, and records in the run's folder how the launch ended, even if it failed.
  void train_and_record(Stopwatch launch) {
    const auto record_failure = [folder = run::RunFolder(claim_.dir), since_start = Stopwatch(),
                                 lock = std::weak_ptr(claim_.lock),
                                 &status = group_.rank_status()](const std::exception& error) {
      if (const auto held = lock.lock(); held && held->is_lost()) return;
      folder.fail(status.heartbeat().step, since_start.seconds(), error);
    };
    world_.add_abort_handler(record_failure);
    bool has_begun = false;
    try {
      open_folder();
      Logger logger({.dir = claim_.dir,
                     .log = options_.log,
                     .metric = options_.valid.metric,
                     .takes_one_input =
                         !data_.train.kind.takes_all_fields() && data_.train.kind.inputs(spec_).size() == 1},
                    run_.state, *run_.model.task, run_.device, group_);
      log_start(logger);
      has_begun = true;
      const run::StopReason stop_reason = run_loop(logger, launch);
      communicator_->close();
      group_.run_on_root([&] {
        claim_.lock->check_still_held();
        logger.log_end(stop_reason);
      });
    } catch (const std::exception& error) {
      const bool only_this_rank = dynamic_cast<const mpi::SharedError*>(&error) == nullptr;
      if (only_this_rank && !checkpointer_->wait_unless_abandoned()) {
        world_.abort_job(mpi::SharedError(fmt::format("on rank {}: {}", group_.rank(), message_of(error)),
                                          blame_of(error)));
      }
      // Destroying the checkpointer waits for a write in progress, which is a good checkpoint.
      checkpointer_.reset();
      // MPI cannot shut down while the weights are still being gathered.
      if (!only_this_rank) catch_exception([&] { communicator_->wait(); });
      blame_a_missing_folder(only_this_rank);
      // If recording the failure fails too, as on a full disk, the user must still see the first error.
      if (only_this_rank || group_.is_root()) catch_exception([&] { record_failure(error); });
      if (has_begun && group_.is_root() && !claim_.lock->is_lost()) {
        catch_exception([&] {
          telemetry::Console(telemetry::Console::Style::lines)
              .line(RunDiagnostics(claim_.dir, group_.rank_status().progress_callback()).write_report());
        });
      }
      throw;
    }
  }

 private:
  void with_advice_on_sizes(const std::function<void()>& dry_run) const {
    try {
      dry_run();
    } catch (const mpi::SharedError& error) {
      if (!has_user_code_ || !options_.has_two_image_sizes) throw;
      throw mpi::SharedError(
          fmt::format("{}\nIf the images' size is the cause: the model must take both image.train_size and "
                      "image.size. For a model of one size, give only image.size.",
                      error.what()),
          error.blame());
    }
  }

  /// Once the run's folder is gone, any write may be the first to fail, with an error that hides the cause.
  /// Collective, unless the error is of this rank only.
  void blame_a_missing_folder(bool only_this_rank) const {
    const auto check = [&] {
      try {
        if (claim_.lock) claim_.lock->check_folder_exists();
      } catch (const fs::filesystem_error&) {
        return;
      }
    };
    if (only_this_rank) return check();
    group_.run_on_root(check);
  }

  /// Cleans up after a save that was killed or damaged, and links latest.h5 and best.h5 again.
  void repair_checkpoints(const ProgressCallback& on_progress) const {
    const checkpoint::CheckpointStore store(claim_.dir);
    store.clean_up(claim_.damaged, on_progress);
    if (!claim_.checkpoint || claim_.is_branch) return;
    store.publish(progress_.position.step, progress_.retention(), on_progress);
  }

  void write_job_notes() const {
    mpi::job::write_note("dir", fs::absolute(claim_.dir).string());
    mpi::job::write_note("lanes", std::to_string(plan_.lanes));
    mpi::job::write_note("step", std::to_string(progress_.position.step));
  }

  void open_folder() {
    group_.rank_status().set_step(progress_.position.step);
    group_.run_on_root([&] {
      const auto on_progress = claim_.lock->with_lock_check(group_.rank_status().progress_callback());
      run::RunFolder(claim_.dir).begin(claim_.config_ini, progress_, options_.log.samples, on_progress);
      repair_checkpoints(on_progress);
      write_job_notes();
    });
    if (group_.all_reduce_max(std::ssize(claim_.damaged)) == 0) return;
    // The run has fallen back to an older checkpoint, whose list of best checkpoints may name deleted files.
    std::erase_if(progress_.best.entries, [&](const run::BestCheckpoints::Entry& entry) {
      const fs::path file = checkpoint::CheckpointStore(claim_.dir).path_of(entry.step);
      return group_.all_reduce_max(group_.is_root() && !fs::exists(file) ? 1 : 0) == 1;
    });
  }

  void log_start(Logger& logger) {
    const comm::Transport transport = communicator_->transport();
    if (transport.socket_warning) {
      run_.warnings.push_back({.kind = "socket_fallback", .message = *transport.socket_warning});
    }
    const LaunchSummary summary{run_,
                                options_,
                                execution_,
                                world_,
                                transport.name,
                                replica_->optimizer().describe(),
                                replica_->model().is_sharded()};
    logger.log_start(summary.banner(), summary.start_event(), run_.warnings);
  }

  /// Builds the objects that live only as long as the training loop does, and runs the loop.
  run::StopReason run_loop(Logger& logger, Stopwatch launch) {
    loader::ThreadPool workers(options_.data.workers);
    DataLoader loader({.prefetch = options_.data.prefetch,
                       .device = run_.device,
                       .cache = data_.cache.get(),
                       .mosaic_off = options_.mosaic_off},
                      std::move(bucket_index_), run_.state, data_.train, *run_.model.task, workers, group_);
    StepController controller({.run = options_.run,
                               .checkpoint = options_.checkpoint,
                               .valid = options_.valid,
                               .log_every = options_.log.every,
                               .has_validation = !data_.valid.empty(),
                               .saves_at_once = claim_.is_branch},
                              plan_.schedule, progress_.position.step, launch, group_);
    std::unique_ptr<Validator> validator;
    if (!data_.valid.empty()) {
      validator =
          std::make_unique<Validator>(options_.valid, options_.ranking, options_.evaluator, data_.valid,
                                      run_.state, *replica_, logger, workers, claim_.dir, group_);
    }
    PhaseTimer timer(plan_, options_.log.trace, claim_.dir, run_.device, *communicator_, group_, launch);
    return run_training_loop({loader, *replica_, controller, validator.get(), *checkpointer_, logger, timer,
                              progress_, plan_, execution_, group_});
  }

  run::Run& run_;
  const TrainOptions& options_;
  mpi::World& world_;
  const mpi::Group& group_ = world_.all();
  run::FolderClaim& claim_ = run_.folder;
  run::Progress& progress_ = run_.state.progress;
  const run::Plan& plan_ = run_.state.plan;
  const run::RunData& data_ = run_.data;
  const DataSpec& spec_ = run_.model.spec;
  bool has_user_code_ = spec_.script || options_.has_plugins;

  std::optional<device::CudnnBenchmarkGuard> cudnn_benchmark_;
  std::unique_ptr<comm::Communicator> communicator_;
  std::unique_ptr<Replica> replica_;
  ExecutionMode execution_;
  sampling::BucketIndex bucket_index_;
  std::unique_ptr<Checkpointer> checkpointer_;
};

}  // namespace

void train(run::Run& run, const TrainOptions& options, mpi::World& world, Stopwatch launch) {
  TrainingLaunch stages(run, options, world);
  if (run.state.finished) return stages.report_already_finished();
  stages.build_replica();
  stages.check_training_step();
  stages.load_checkpoint();
  stages.build_checkpointer();
  stages.check_validation();
  stages.index_buckets();
  if (!options.may_begin()) return;
  stages.claim_folder();
  stages.train_and_record(launch);
}

}  // namespace dtrain::train
