#include "run/weights/initial_weights.hpp"

#include <set>

#include "dtrain/core/patterns.hpp"

namespace dtrain::run {
namespace {

struct Matching {
  std::vector<std::string> loaded;
  /// The loaded tensors by identity, which covers every name of a tied one.
  std::set<const void*> filled;
  std::vector<std::string> missing;
  std::vector<std::string> reshaped;
  std::vector<std::string> unused;
  /// The names of the file's tensors that are reshaped or unused.
  std::set<std::string> left_out;
};

Matching copy_matches(const TensorsByName& source, const std::string& file, const NamedTensors& state,
                      std::span<const std::string> fresh) {
  const std::vector<std::string> names = names_of(state);
  std::map<std::string, at::Tensor> offered;
  for (const auto& [name, tensor] : source) offered[without_wrappers(name, names)] = tensor;
  Matching matching;
  // Track tensors by identity, since a file may hold a tied tensor under only one of its names.
  std::set<const void*> done;
  for (const auto& [name, tensor] : state) {
    if (matches_any_pattern(fresh, name)) done.insert(tensor.unsafeGetTensorImpl());
  }
  for (const auto& [name, tensor] : state) {
    const auto entry = offered.extract(name);
    if (!entry || !done.insert(tensor.unsafeGetTensorImpl()).second) continue;
    const at::Tensor& values = entry.mapped();
    if (values.sizes() != tensor.sizes()) {
      matching.left_out.insert(name);
      matching.reshaped.push_back(fmt::format("{} ({} there, {} here)", name, shape_text(values.sizes()),
                                              shape_text(tensor.sizes())));
      continue;
    }
    if (values.isnan().any().item<bool>()) {
      throw InputError("model.init: {} in {} has NaN in it. Give other weights, or name it in model.fresh.",
                       name, file);
    }
    tensor.detach().copy_(values);
    matching.loaded.push_back(name);
    matching.filled.insert(tensor.unsafeGetTensorImpl());
  }
  for (const auto& [name, tensor] : state) {
    if (!done.contains(tensor.unsafeGetTensorImpl())) matching.missing.push_back(name);
  }
  for (const auto& [name, tensor] : offered) matching.unused.push_back(name);
  matching.left_out.insert(matching.unused.begin(), matching.unused.end());
  return matching;
}

/// The built-in language model has one more row for lines of text than for packed tokens. Returns `offered`
/// with that row dropped, or with the model's own added.
at::Tensor with_boundary_of(const at::Tensor& own, const at::Tensor& offered) {
  if (offered.dim() != own.dim() || offered.sizes().slice(1) != own.sizes().slice(1)) return offered;
  if (offered.size(0) == own.size(0) + 1) return offered.slice(0, 0, -1);
  return offered.size(0) + 1 == own.size(0) ? at::cat({offered, own.detach().slice(0, -1)}) : offered;
}

/// Whether one of the file's tensors `names` did not fit the model. With no names, any tensor counts.
bool leaves_out_any(const Matching& matching, const std::vector<std::string>& names) {
  if (names.empty()) return !matching.left_out.empty();
  return std::ranges::any_of(names,
                             [&](const std::string& name) { return matching.left_out.contains(name); });
}

std::string findings_of(const Matching& matching) {
  std::string text;
  const auto list = [&](const std::vector<std::string>& names, std::string_view what) {
    if (!names.empty()) text += fmt::format("\n  {} {}: {}", names.size(), what, join_abbreviated(names));
  };
  list(matching.reshaped, "of another shape");
  list(matching.missing, "not in the file");
  list(matching.unused, "not in the model");
  return text;
}

/// A frozen tensor that the file does not fill would stay random for good. A user's model has its own values.
void check_frozen_are_loaded(const NamedTensors& state, const Matching& matching, const ModelConfig& config,
                             const std::string& file) {
  std::vector<std::string> random;
  for (const auto& [name, tensor] : state) {
    const bool is_frozen = tensor.is_floating_point() && matches_any_pattern(config.freeze, name);
    if (is_frozen && !matches_any_pattern(config.fresh, name) &&
        !matching.filled.contains(tensor.unsafeGetTensorImpl())) {
      random.push_back(name);
    }
  }
  if (random.empty() || !config.file.empty()) return;
  throw InputError(
      "model.freeze would keep these tensors random, since {} has no match for them: {}.{}\nCorrect the "
      "file's names, or leave those tensors out of model.freeze.",
      file, join_abbreviated(random), findings_of(matching));
}

}  // namespace

InitialWeights::InitialWeights(const tasks::ConfiguredTask& task, const DatasetInfo& train, DataSpec& spec,
                               const ProgressCallback& on_progress)
    : config_(task.setup().model),
      source_(WeightSource::describe(config_.init)),
      tensors_(source_.read_tensors(on_progress)),
      match_(match_data(source_, task, train, tensors_, spec, on_progress)) {}

std::string InitialWeights::load_into(torch::nn::Module& model, std::vector<Warning>& warnings) const {
  NamedTensors state = state_of(model);
  std::erase_if(state,
                [&](const auto& named) { return !config_.lora.empty() && models::is_adapter(named.first); });
  check_patterns("model.fresh", config_.fresh, names_of(state));
  std::vector<std::string> skipped = config_.fresh;
  std::ranges::copy(match_.stale_tensors, std::back_inserter(skipped));
  const std::string file = source_.path.string();
  TensorsByName offered = tensors_;
  for (const auto& [name, tensor] : state) {
    // A user's model may keep its rows for the classes that the data lacks.
    if (std::ranges::count(match_.reordered_tensors, name) > 0 && tensor.dim() > 0 &&
        tensor.size(0) == match_.rows_in_use) {
      offered[name] = offered[name].slice(0, 0, match_.rows_in_use);
    }
    if (matches_any_pattern(match_.layers_with_boundary, name) && offered.contains(name)) {
      offered[name] = with_boundary_of(tensor, offered[name]);
    }
  }
  const Matching matching = copy_matches(offered, file, state, skipped);
  if (!match_.unclear_head.empty() && !leaves_out_any(matching, match_.head_candidates)) {
    throw InputError("{}", match_.unclear_head);
  }
  // Allow a few tensors of another shape, as a new output layer has. Refuse more, since two different
  // networks share some shapes by chance. A file may cover only part of the model, or the reverse, but not
  // both.
  const size_t loaded = matching.loaded.size();
  if (loaded == 0 ||
      4 * (matching.reshaped.size() - std::min<size_t>(matching.reshaped.size(), 4)) > loaded ||
      std::min(matching.missing.size(), matching.unused.size()) > loaded) {
    throw InputError(
        "model.init: {} holds another model's weights: {} of this one's {} match.{}\nCheck model.name and "
        "the sizes, or model.file; or name what is to start afresh in model.fresh.",
        file, loaded, pluralize(std::ssize(state), "tensor"), findings_of(matching));
  }
  check_frozen_are_loaded(state, matching, config_, file);
  append(warnings, match_.warnings);
  if (const std::string findings = findings_of(matching); !findings.empty()) {
    warnings.push_back(
        {.kind = "unmatched_weights",
         .message = fmt::format(
             "not all of {} matches the model; the model's other tensors keep their initial values.{}", file,
             findings),
         .details = {
             {"reshaped", matching.reshaped}, {"missing", matching.missing}, {"unused", matching.unused}}});
  }
  return fmt::format("{} of {} from {}", matching.loaded.size(),
                     pluralize(std::ssize(distinct(state)), "tensor"), file);
}

}  // namespace dtrain::run
