#include "dtrain/tasks/task.hpp"

#include <ATen/ATen.h>

#include "dtrain/device/streams.hpp"
#include "dtrain/loader/detection.hpp"
#include "tasks/built_in.hpp"
#include "tasks/conversions.hpp"

namespace dtrain {
namespace {

std::vector<TaskKind>& known_tasks() {
#define DTRAIN_DESCRIBE_TASK(function) tasks::function(),
  static std::vector<TaskKind> kinds = [] {
    std::vector<TaskKind> built_in = {DTRAIN_BUILT_IN_TASKS(DTRAIN_DESCRIBE_TASK)};
    for (TaskKind& kind : built_in) kind.is_built_in = true;
    return built_in;
  }();
  return kinds;
}

}  // namespace

at::Tensor Collation::empty(at::IntArrayRef shape, at::ScalarType type) const {
  if (gpu) device::make_current(*gpu);
  return at::empty(shape, at::dtype(type).pinned_memory(gpu.has_value()));
}

void LossConfig::declare(config::Keys& keys) {
  keys.add("loss.label_smoothing", label_smoothing,
           "in training, the probability that is spread over all classes or tokens")
      .fraction();
}

Value Task::parse_input(std::string_view text) const {
  throw InputError("{} is not a dataset, and this task takes no other input. Give one with --data.",
                   excerpt(text));
}

Batch Task::collate_inputs(std::span<const Inputs> /*samples*/) const {
  throw InputError("this task does not predict. Take its weights with dtrain export.");
}

Answers Task::predict(const Batch& /*batch*/) {
  throw InputError("this task has collate_inputs but no predict. Add that to its plug-in.");
}

NamedTensors Task::view(const Batch& batch) const {
  NamedTensors tensors;
  for (const at::Tensor& tensor : batch.tensors) tensors.emplace_back(std::to_string(tensors.size()), tensor);
  return tensors;
}

std::span<const TaskKind> task_kinds() { return known_tasks(); }

const TaskKind& task_kind(const std::string& name) {
  const auto found = std::ranges::find(task_kinds(), name, &TaskKind::name);
  if (found != task_kinds().end()) return *found;
  const auto names = c10::fmap(task_kinds(), [](const TaskKind& kind) { return kind.name; });
  throw InputError("task is not set. Give --task with one of {}.", join(names, ", "));
}

void add_task(TaskKind kind) {
  if (kind.name != lower_case(kind.name) || kind.make == nullptr || kind.models.empty() ||
      kind.metrics.empty() || std::ranges::count(task_kinds(), kind.name, &TaskKind::name) > 0) {
    throw InputError("plugin: the task {} needs a `make`, a model, a metric, and a new name in lower case.",
                     excerpt(kind.name));
  }
  if (kind.input == Role::scene && !kind.has_annotations()) {
    throw InputError(
        "plugin: the task {} takes Role::scene, so it needs `annotations`. For plain images, give "
        "Role::array.",
        excerpt(kind.name));
  }
  known_tasks().push_back(std::move(kind));
}

std::vector<std::string> TaskKind::model_names() const {
  std::vector<std::string> names = models;
  for (const ModelKind& model : model_kinds()) {
    if (takes_array_models && model.make != nullptr && std::ranges::count(names, model.name) == 0) {
      names.push_back(model.name);
    }
  }
  return names;
}

int64_t TaskKind::length(const shards::Shard& shard, int64_t sample) const {
  if (by_shape) return loader::detection::aspect_code(loader::detection::size_of(shard, sample));
  const auto length_of = [&](size_t field) {
    return loader::length_at_speed(shard, field, sample, slowest_speed);
  };
  if (input == Role::frames) return std::max<int64_t>(length_of(kInput), 1);
  int64_t longest = 0;
  for (size_t field = 0; has_lengths() && field < shard.field_count(); ++field) {
    const FieldLayout& layout = shard.layout(field);
    if (input == Role::any && (!layout.ragged || layout.encoded)) continue;
    longest = std::max(longest, length_of(field));
  }
  // Packed blocks of tokens have no end.
  const bool has_end =
      input == Role::tokens && adds_end_token && (has_target() || shard.layout(kInput).ragged);
  return has_end ? longest + 1 : std::max<int64_t>(longest, 1);
}

std::string TaskKind::length_text(int64_t length) const {
  if (by_shape) return fmt::format("shape {}", length);
  if (input == Role::any) return pluralize(length, "row");
  return pluralize(length, input == Role::frames ? "frame" : "token");
}

const TaskKind::Metric& TaskKind::metric(const std::string& wanted) const {
  const auto found = std::ranges::find(metrics, wanted, &Metric::name);
  if (found != metrics.end()) return *found;
  const auto names = c10::fmap(metrics, [](const Metric& known) { return known.name; });
  throw InputError("valid.metric cannot be {} for task {}: choose from {}.", excerpt(wanted), name,
                   join(names, ", "));
}

Value read_image(std::string_view path, const Task& task) {
  Value image = tasks::value_of(ElementType::uint8, io::read_file(path));
  // Try the image alone now, because an error about a whole batch could not name the file.
  try {
    std::ignore = task.collate_inputs(std::vector<Inputs>{{{kInput, image}}});
  } catch (const InputError& error) {
    throw InputError("{}: {}", path, error.what());
  }
  return image;
}

NamedTensors state_of(const torch::nn::Module& model) {
  NamedTensors state = model.named_parameters().pairs();
  for (const auto& buffer : model.named_buffers()) state.emplace_back(buffer.key(), buffer.value());
  return state;
}

}  // namespace dtrain
