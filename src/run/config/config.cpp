#include "dtrain/run/config/config.hpp"

#include "dtrain/pt2/archive.hpp"
#include "dtrain/run/config/plugins.hpp"

namespace dtrain::run {
namespace {

constexpr int64_t kDefaultBatchSize = 32;

void check_is_time(std::string_view key, const Duration& span) {
  if (!span.is_time()) throw InputError("{} cannot be {}: write a time, as in 10min.", key, span.str());
}

void choose_model(ModelConfig& model, const TaskKind& task) {
  const std::vector<std::string> names = task.model_names();
  if (names.empty()) {
    throw InputError("task {} needs model.file. Write your model with {}.", task.name, pt2::kHowToExport);
  }
  if (model.name == "auto") model.name = names.front();
  if (std::ranges::count(names, model.name) == 0) {
    throw InputError("model.name cannot be {} for task {}: choose from {}.", model.name, task.name,
                     join(names, ", "));
  }
}

}  // namespace

config::Keys Config::keys(const std::string& help_flag) {
  config::Keys keys(help_flag);
  const auto tasks = c10::fmap(task_kinds(), [](const TaskKind& kind) { return kind.name; });
  keys.add("task", task, "what to learn").one_of(tasks).resume(config::OnResume::fixed);
  keys.add_list("plugin", plugins, "shared libraries with more models and tasks")
      .resume(config::OnResume::free);
  std::apply([&](auto&... section) { (section.declare(keys), ...); },
             std::tie(model, data, image, augment, batch, bucket, loss, optim, reduce, scale, schedule, valid,
                      run, checkpoint, log));
  config::declare_kinds(task_kinds(), keys, task_settings);
  return keys;
}

void Config::resolve() {
  const TaskKind& kind = task_kind(task);
  if (model.file.empty()) choose_model(model, kind);
  model.resolve();
  if (valid.metric == "auto") valid.metric = kind.metrics.front().name;
  valid.metric = ranking_rule().metric.name;

  if (data.train.empty()) {
    throw InputError("data.train is not set. Give --data.train with a folder of shards, or one HDF5 file.");
  }
  const tasks::ConfiguredTask configured = configured_task();
  configured.check_keys(batch, bucket);
  if (batch.budget() == 0) batch.size = kDefaultBatchSize;
  if (run.device.reproducible && reduce.precision == "bf16") {
    throw InputError(
        "run.reproducible needs an exact all-reduce, but reduce.precision bf16 rounds. Give only one.");
  }
  if (kind.check != nullptr) kind.check(configured.setup(), valid.metric);
  schedule.check();
  check_is_time("run.timeout", run.timeout);
  if (run.time_margin) check_is_time("run.time_margin", *run.time_margin);
}

std::string Config::ini() const {
  Config saved = *this;
  saved.run.stop_after.reset();
  for (std::vector<fs::path>* paths : {&saved.data.train, &saved.plugins, &saved.model.ops}) {
    for (fs::path& path : *paths) path = fs::absolute(path);
  }
  for (fs::path* path : {&saved.data.valid, &saved.run.dir, &saved.run.from, &saved.model.file,
                         &saved.model.init, &saved.augment.noise}) {
    if (!path->empty()) *path = fs::absolute(*path);
  }
  for (ValidConfig::Set& set : saved.valid.sets) set.path = fs::absolute(set.path);
  if (!data.stage.empty() && data.stage != "auto") saved.data.stage = fs::absolute(data.stage);
  return saved.keys().ini();
}

Config Config::from_settings(const config::Settings& settings) {
  Config config;
  apply_explaining_plugins(config.keys(), settings);
  config.resolve();
  return config;
}

int64_t Config::bytes_per_gradient() const {
  if (run.device.reproducible) return sizeof(int64_t);
  return reduce.precision == "bf16" ? sizeof(uint16_t) : sizeof(float);
}

tasks::ConfiguredTask Config::configured_task() const {
  const TaskSetup setup{.model = model,
                        .augment = augment,
                        .image = image,
                        .loss = loss,
                        .seed = run.seed,
                        .own = task_settings};
  return {task, data, setup};
}

PlanOptions Config::plan_options(const BatchLimit& limit) const {
  sampling::BatchConfig limited = batch;
  if (limit.batch && *limit.batch < batch.global_batch()) limited.shared = limit.batch;
  return {.batch = limited,
          .bucket = bucket,
          .schedule = schedule,
          .scale = scale,
          .limit = limit,
          .scaling = schedule::scale_lr(scale, optim.lr, optim::optimizer_kind(optim.name).is_like_sgd,
                                        limited.global_batch()),
          .optimizer = optim.name,
          .seed = run.seed,
          .weights = data.effective_weights()};
}

int64_t Config::auto_max_batch(const sampling::LengthHistogram& histogram) const {
  return run::auto_max_batch(batch, schedule.length.value_or(Duration()), scale.reference_batch.value_or(1),
                             optim::optimizer_kind(optim.name).is_like_sgd, histogram);
}

RankingRule Config::ranking_rule() const {
  const TaskKind& kind = task_kind(task);
  RankingRule rule{.uses_ema = validates_ema(), .keep = checkpoint.keep_best, .patience = valid.patience};
  if (!kind.takes_all_fields() || lower_case(valid.metric) == "loss") {
    rule.metric = kind.metric(lower_case(valid.metric));
    rule.direction_is_given = kind.takes_all_fields();
    return rule;
  }
  if (!valid.higher_is_better) {
    throw InputError("valid.metric {} is the model's own, so give --valid.higher_is_better true or false.",
                     excerpt(valid.metric));
  }
  rule.metric = {.name = valid.metric, .higher_is_better = *valid.higher_is_better};
  rule.direction_is_given = true;
  return rule;
}

step::EvaluatorOptions Config::evaluator_options() const {
  return {.kind = configured_task().kind_in_evaluation(),
          .batch = batch,
          .prefetch = data.prefetch,
          .workers = data.workers};
}

}  // namespace dtrain::run
