#include "train/logging/banner.hpp"

#include <fmt/format.h>

#include "dtrain/run/plan_text.hpp"

namespace dtrain {
namespace {

int64_t parameters_of(Task& task, bool only_frozen = false) {
  int64_t count = 0;
  for (const auto& [name, parameter] : distinct(task.model().named_parameters().pairs())) {
    if (!only_frozen || !parameter.requires_grad()) count += parameter.numel();
  }
  return count;
}

std::string summing(const ReplicaOptions& options, const World& world, const std::string& transport) {
  const bool exact = options.reproducible;
  if (world.all().size() == 1) return exact ? "; sums in fixed point" : "";
  return fmt::format("; all-reduce over {}{}{}", transport, exact ? ", in fixed point" : "",
                     options.reduce.precision == "bf16" ? ", in bf16" : "");
}

std::string execution_text(const Execution& execution) {
  return fmt::format("{}; {}",
                     execution.graphs ? "replayed from CUDA graphs" : "eager, since " + execution.why_eager,
                     execution.kernels == "cuda" ? "dtrain's CUDA kernels, checked on this GPU"
                                                 : "ATen's kernels, since " + execution.why_aten);
}

}  // namespace

std::string LaunchSummary::banner() const {
  const Plan& plan = run.state.plan;
  std::string text = fmt::format("dtrain: {} with {}, {}", run.data.train.kind.name, options.model_name,
                                 counted(parameters_of(*run.model.task), "parameter"));
  if (const int64_t frozen = parameters_of(*run.model.task, /*only_frozen=*/true); frozen > 0) {
    text += fmt::format(", of which {} are frozen", with_commas(frozen));
  }
  const auto row = [&](std::string_view label, const std::string& value) {
    text += banner_row(label, value);
  };

  row("run", run.folder.dir.string() +
                 (run.folder.checkpoint
                      ? fmt::format(", resumed at step {}", with_commas(run.state.progress.position.step))
                      : ""));
  row("launch",
      fmt::format("{}, {}, {}{}", counted(world.nodes(), "node"), counted(world.all().size(), "rank"),
                  counted(plan.lanes, "lane"), summing(options.replica, world, transport)));
  row("device", run.device.description);
  if (run.device.is_gpu()) row("work", execution_text(execution));
  row("data", fmt::format("{} in {}{}; {}", counted(run.data.train.data->size(), "sample"),
                          counted(run.data.train.data->shards(), "shard"),
                          run.data.train.excluded > 0 ? ", less " + with_commas(run.data.train.excluded) : "",
                          run.data.valid.empty()
                              ? "no validation"
                              : with_commas(run.data.valid.front().data->size()) + " to validate"));
  if (run.data.stage) row("staged", run.data.stage->summary());
  row("fields", run.model.fields);
  if (!run.model.initial_weights.empty()) row("weights", run.model.initial_weights);
  text += plan_rows(plan, run.data.train.is_bucketed);
  if (!run.state.change.empty()) row("changed", run.state.change);
  return text;
}

Json LaunchSummary::start_event() const {
  const int64_t trained =
      parameters_of(*run.model.task) - parameters_of(*run.model.task, /*only_frozen=*/true);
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
                {"threads", run.device.threads},
                {"workers", options.data.workers},
                {"cores", device::cores_of_rank(world)},
                {"parameters", parameters_of(*run.model.task)},
                {"trained_parameters", trained},
                {"reduce_bytes", trained * options.bytes_per_gradient}};
  event.update(plan_fields(run.state.plan, run.state.progress, run.data.train, options.ranking.metric));
  return event;
}

}  // namespace dtrain
