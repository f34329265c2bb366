#include "dtrain/train/train.hpp"

#include <cmath>

#include "commands.hpp"
#include "dtrain/comm/nccl_environment.hpp"
#include "dtrain/models/scripted.hpp"
#include "dtrain/mpi/job.hpp"
#include "dtrain/run/config/prepare.hpp"
#include "replica_options.hpp"
#include "startup_guard.hpp"

namespace dtrain::app {
namespace {

constexpr const char* kUsage = R"(Examples:
  $ dtrain                                      train the default recipe, a demo of a few minutes
  $ dtrain --config my.ini --run.dir runs/a     train your recipe, or resume the run in runs/a
  $ sbatch -N 4 slurm/train.sh --config my.ini  train your recipe on four nodes
  $ dtrain predict runs/a INPUT                 use the trained model

dtrain trains neural networks on one process, or on many under srun or mpirun.

Commands (`dtrain COMMAND --help` has the details, and `dtrain --version` the versions):
  train    train or resume; this is the default command
  plan     say what a run would do on N nodes, before you queue it
  probe    measure how far the global batch can grow, and so how many nodes help
  doctor   check a launch: its devices, network, data and folder
  inspect  show the tensors that a run's model would get
  report   say where a run's time went, and what to change
  eval     score a checkpoint on a dataset
  predict  print a model's prediction for each input
  export   write a model's weights for PyTorch
  keys     print all config keys as a Markdown table

Flags of train:
  --config FILE        a recipe, as an INI file; by default, the one saved in run.dir, or the demo
  --section.key VALUE  set any config key, as in --optim.lr 0.001; dtrain --help-keys lists them
  --nodes N            refuse a launch on any other number of nodes
  --accept-changes     resume even though keys that affect the result have changed
)";

train::TrainOptions train_options(const run::Config& config, const run::Run& run) {
  return {.replica = replica_options(config, run.state.plan.options, run.model),
          .run = config.run,
          .data = config.data,
          .valid = config.valid,
          .checkpoint = config.checkpoint,
          .log = config.log,
          .ranking = config.ranking_rule(),
          .evaluator = config.evaluator_options(),
          .mosaic_off = config.augment.mosaic_off,
          .has_plugins = !config.plugins.empty(),
          .has_two_image_sizes = config.image.side(/*training=*/true) != config.image.size,
          .model_name = config.model.file.empty() ? config.model.name : config.model.file.filename().string(),
          .bytes_per_gradient = config.bytes_per_gradient(),
          .config_ini = [saved = config](const fs::path& dir) mutable {
            saved.run.dir = dir;
            return saved.ini();
          }};
}

}  // namespace

train::ReplicaOptions replica_options(const run::Config& config, const run::PlanOptions& plan,
                                      const run::RunModel& model) {
  const int64_t lanes = plan.batch.lanes.value_or(1);
  const bool is_torchscript = dynamic_cast<const models::ScriptedModule*>(&model.task->model()) != nullptr;
  const step::StepOptions step{.lanes = lanes,
                               .batch = std::max<int64_t>(ceil_div(plan.batch.global_batch(), lanes), 1),
                               .dropout = config.model.sizes().dropout,
                               .frozen = config.model.freeze,
                               .optim = config.optim,
                               .outer_weights = model.outer_weights,
                               // A step on k reference batches counts as k steps (Busbridge et al. 2023).
                               .ema_decay = std::pow(config.optim.ema, plan.scaling.batch_ratio),
                               .announces_reads = config.plugins.empty() && !is_torchscript};
  return {.step = step,
          .batch = config.batch,
          .reduce = config.reduce,
          .seed = config.run.seed,
          .reproducible = config.run.device.reproducible,
          .sync_norm = config.model.sync_norm};
}

int train_command(Arguments arguments) {
  if (std::ranges::count(arguments, "--help-keys") > 0) {
    return print_once("The flags and config keys, with their defaults where a recipe does not set them:\n" +
                      run::Request().keys().help());
  }
  if (config::asks_for_help(arguments)) return print_once(kUsage);
  const Stopwatch launch;
  mpi::job::catch_signals();
  StartupGuard startup;
  // Read the config before MPI starts, since run.timeout covers that start too. An error is held until MPI is
  // up, so that it is printed once.
  run::Request request;
  const std::exception_ptr refusal = catch_exception([&] { request = run::read_request(arguments); });
  comm::set_nccl_environment(request.config.run.device.share_gpus);
  return with_mpi(request.config.run.timeout.amount, [&](mpi::World& world) {
    mpi::job::catch_signals();
    world.all().share_failure(refusal);
    try {
      run::Run run = run::prepare_run(request, world);
      train::TrainOptions options = train_options(request.config, run);
      options.may_begin = [&] { return startup.may_begin(world.all()); };
      train::train(run, options, world, launch);
    } catch (const mpi::SharedError&) {
      // A part of start-up that has something to clean up answers a signal with an error.
      if (!startup.is_starting() || startup.may_begin(world.all())) throw;
    }
  });
}

int keys_command(Arguments /*arguments*/) { return print_once(run::Config().keys().markdown()); }

}  // namespace dtrain::app
