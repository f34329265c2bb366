#include "train/logging/banner.hpp"

#include "dtrain/run/plan_text.hpp"

namespace dtrain::train {
namespace {

/// Returns the number of all parameters, and the number of frozen ones.
std::pair<int64_t, int64_t> count_parameters(Task& task) {
  int64_t all = 0;
  int64_t frozen = 0;
  for (const auto& [name, parameter] : distinct(task.model().named_parameters().pairs())) {
    all += parameter.numel();
    if (!parameter.requires_grad()) frozen += parameter.numel();
  }
  return {all, frozen};
}

std::string all_reduce_text(const ReplicaOptions& options, const mpi::World& world,
                            const std::string& transport, bool is_sharded) {
  const bool exact = options.reproducible;
  if (world.all().size() == 1) return exact ? "; gradients summed in fixed point" : "";
  return fmt::format("; {} over {}{}{}", is_sharded ? "sharded optimizer, reduce-scatter" : "all-reduce",
                     transport, exact ? ", in fixed point" : "",
                     options.reduce.precision == "bf16" ? ", in bf16" : "");
}

std::string execution_text(const ExecutionMode& execution) {
  return fmt::format("{}; {}",
                     execution.graphs ? "replayed from CUDA graphs" : "eager, since " + execution.why_eager,
                     execution.kernels == "cuda" ? "dtrain's CUDA kernels, checked on this GPU"
                                                 : "ATen's kernels, since " + execution.why_aten);
}

}  // namespace

std::string LaunchSummary::banner() const {
  const run::Plan& plan = run.state.plan;
  const run::DatasetInfo& train = run.data.train;
  const std::vector<run::DatasetInfo>& valid = run.data.valid;
  const auto [parameters, frozen] = count_parameters(*run.model.task);
  std::string text = fmt::format("dtrain: {} with {}, {}", train.kind.name, options.model_name,
                                 pluralize(parameters, "parameter"));
  if (frozen > 0) text += fmt::format(", of which {} are frozen", with_commas(frozen));

  const std::string resumed =
      run.folder.checkpoint ? ", resumed at step " + with_commas(run.state.progress.position.step) : "";
  text += run::banner_row("run", run.folder.dir.string() + resumed);
  text += run::banner_row("launch",
                          fmt::format("{}, {}, {}{}", pluralize(world.nodes(), "node"),
                                      pluralize(world.all().size(), "rank"), pluralize(plan.lanes, "lane"),
                                      all_reduce_text(options.replica, world, transport, is_sharded)));
  text += run::banner_row("device", run.device.description);
  if (run.device.is_gpu()) text += run::banner_row("work", execution_text(execution));
  text += run::banner_row(
      "data",
      fmt::format(
          "{} in {}{}; {}", pluralize(train.data->size(), "sample"), pluralize(train.data->shards(), "shard"),
          train.excluded > 0 ? ", less " + with_commas(train.excluded) : "",
          valid.empty() ? "no validation" : with_commas(valid.front().data->size()) + " to validate"));
  text += run::dataset_banner_rows(train);
  if (run.data.stage) text += run::banner_row("staged", run.data.stage->summary());
  text += run::banner_row("fields", run.model.fields);
  if (!run.model.initial_weights.empty()) text += run::banner_row("weights", run.model.initial_weights);
  text += run::plan_banner_rows(plan, train.is_bucketed);
  if (!optimizer.empty()) text += run::banner_row("update", optimizer);
  if (!run.state.batch_change_text.empty()) text += run::banner_row("changed", run.state.batch_change_text);
  return text;
}

Json LaunchSummary::start_event() const {
  const auto [parameters, frozen] = count_parameters(*run.model.task);
  Json event = {{"event", "start"},
                {"nodes", world.nodes()},
                {"ranks", world.all().size()},
                {"lanes", run.state.plan.lanes},
                {"device", run.device.kind()},
                {"device_name", run.device.name},
                {"precision", run.device.precision},
                {"graphs", execution.graphs},
                {"kernels", execution.kernels},
                {"transport", transport},
                {"sharded", is_sharded},
                {"threads", run.device.threads},
                {"workers", options.data.workers},
                {"cores", device::cores_of_rank(world)},
                {"parameters", parameters},
                {"trained_parameters", parameters - frozen},
                {"guessing_loss", run.data.train.kind.guessing_loss(run.model.spec)},
                {"reduce_bytes", (parameters - frozen) * options.bytes_per_gradient}};
  event.update(
      run::plan_event_fields(run.state.plan, run.state.progress, run.data.train, options.ranking.metric));
  if (run.data.valid.empty()) return event;
  event["best_step"] =
      run.state.progress.best.step_to_beat(options.ranking.basis(run.data.valid.front().fingerprint));
  return event;
}

}  // namespace dtrain::train
