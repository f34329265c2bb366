#include "run/weights/data_match.hpp"

#include <cmath>
#include <ranges>

#include "dtrain/core/patterns.hpp"
#include "run/data/statistics.hpp"

namespace dtrain::run {
namespace {

using Names = std::vector<std::string>;

/// The tensors that depend on what a field's numbers stand for.
struct FieldLayers {
  Names tensors;
  /// Whether `tensors` are surely those. For a user's model they are found by their sizes, and may be more.
  bool is_certain = false;

  [[nodiscard]] bool start_afresh(const Names& fresh) const {
    const auto is_fresh = [&](const std::string& name) { return matches_any_pattern(fresh, name); };
    if (tensors.empty()) return false;
    return is_certain ? std::ranges::all_of(tensors, is_fresh) : std::ranges::any_of(tensors, is_fresh);
  }

  [[nodiscard]] Names modules() const {
    Names names = c10::fmap(tensors, [](const std::string& name) { return name.substr(0, name.rfind('.')); });
    names.erase(std::ranges::unique(names).begin(), names.end());
    return names;
  }
};

/// Finds a field's layers by the model's `patterns`, or else as the tensors that have an entry for each of
/// the field's ids or values. A detector has one more for the background, and four edges for each.
FieldLayers find_layers(const Names& patterns, const FieldSpec& field, bool is_target,
                        const TensorsByName& tensors) {
  FieldLayers found{.is_certain = true};
  for (const auto& [name, tensor] : tensors) {
    if (matches_any_pattern(patterns, name)) found.tensors.push_back(name);
  }
  if (!found.tensors.empty()) return found;
  const int64_t size = field.ids > 0 ? field.ids : product(field.layout.shape);
  const int64_t axis = is_target || field.ids > 0 ? 0 : 1;
  for (const auto& [name, tensor] : tensors) {
    const int64_t length = tensor.dim() > axis ? tensor.size(axis) : -1;
    const bool has_background =
        field.layout.ragged && field.ids > 0 && (length == size + 1 || length == 4 * (size + 1));
    if (length == size || has_background) found.tensors.push_back(name);
    found.is_certain &= !has_background;
  }
  found.is_certain &= found.modules().size() == 1 || found.tensors == Names{"bias", "weight"};
  return found;
}

bool has_other_ids(const FieldSpec& then, const FieldSpec& now) {
  const bool are_named = then.legend.size() > 0 && now.legend.size() > 0;
  return are_named ? !then.legend.has_same_ids(now.legend) : then.ids > 0 && now.ids > then.ids;
}

bool has_other_columns(const FieldSpec& then, const FieldSpec& now) {
  return then.ids == 0 && now.ids == 0 && !then.legend.columns.empty() && !now.legend.columns.empty() &&
         then.legend.columns != now.legend.columns;
}

/// Says how an input means something else than before, and what to do. Returns nullopt if it does not.
std::optional<std::string> input_difference(const FieldSpec& then, const FieldSpec& now) {
  constexpr const char* kLike = "Shard the data with --like and the dataset that they were trained on";
  if (has_other_columns(then, now)) {
    return fmt::format(
        "the columns {}, but the data has {}. {}, or with those columns in that order in --input",
        join_abbreviated(then.legend.columns), join_abbreviated(now.legend.columns), kLike);
  }
  if (has_other_ids(then, now)) {
    return fmt::format("other tokens or classes in {} ({} there, {} here). {}", excerpt(then.name),
                       with_commas(then.ids), with_commas(now.ids), kLike);
  }
  if (then.legend.features && now.legend.features && then.legend.features != now.legend.features) {
    return fmt::format("{} mel bins of audio at {} Hz. {}", then.legend.features->mel_bins,
                       then.legend.features->sample_rate, kLike);
  }
  const auto is_bytes = [](const FieldLayout& layout) {
    return layout.element == ElementType::uint8 && !layout.ragged;
  };
  if (then.layout.encoded != now.layout.encoded ||
      (then.ids == 0 && is_bytes(then.layout) != is_bytes(now.layout))) {
    return fmt::format(
        "{}, but the data has {}, whose values are scaled differently. Store the data in the same way",
        then.layout.str(), now.layout.str());
  }
  return std::nullopt;
}

/// For each name of `now`, its index in `then`. Returns none if `then` lacks one.
std::vector<int64_t> rows_by_name(const Names& then, const Names& now) {
  std::map<std::string_view, int64_t> places;
  for (int64_t i = 0; i < std::ssize(then); ++i) places.try_emplace(then[i], i);
  std::vector<int64_t> rows;
  for (const std::string& name : now) {
    if (!places.contains(name)) return {};
    rows.push_back(places[name]);
  }
  return rows;
}

/// Whether the data's target has another name than the old one, and values of another size.
bool is_another_quantity(const FieldSpec& then, DataSpec spec, const DatasetInfo& train,
                         const ProgressCallback& on_progress) {
  if (then.name == spec.target().name || then.mean.empty() ||
      product(then.layout.shape) != product(spec.target().layout.shape)) {
    return false;
  }
  measure_field(train, {.field = kTarget, .groups = std::ssize(then.mean)}, spec, on_progress);
  const FieldSpec& now = spec.target();
  return std::ranges::any_of(std::views::iota(size_t{0}, then.mean.size()), [&](size_t i) {
    return std::abs(now.mean[i] - then.mean[i]) > 3 * then.deviation[i] ||
           std::abs(std::log10(now.deviation[i] / then.deviation[i])) > 1;
  });
}

/// Whether a file with no description has a head for a built-in model, which is not to start afresh.
bool has_head(const tasks::ConfiguredTask& task, const TensorsByName& tensors, const FieldSpec& target) {
  return std::ranges::any_of(tensors, [&](const auto& entry) {
    const std::string name = without_wrappers(entry.first, {});
    return matches_any_pattern(task.model()->target_layers, name) &&
           !matches_any_pattern(task.setup().model.fresh, name) && entry.second.dim() > 0 &&
           entry.second.size(0) == product(target.layout.shape);
  });
}

class Matcher {
 public:
  Matcher(const WeightSource& source, const DataSpec& old, const tasks::ConfiguredTask& task,
          TensorsByName& tensors)
      : source_(source), old_(old), task_(task), tensors_(tensors) {}

  void match_inputs(DataSpec& spec) {
    const std::vector<size_t> before = task_.kind().inputs(old_);
    const std::vector<size_t> after = task_.kind().inputs(spec);
    const Names old_names = c10::fmap(before, [&](size_t field) { return old_.fields[field].name; });
    const Names new_names = c10::fmap(after, [&](size_t field) { return spec.fields[field].name; });
    // A model of task script looks its fields up by name, and any other gets them in order.
    const bool by_name = task_.kind().takes_all_fields() && (old_names.size() > 1 || new_names.size() > 1);
    for (size_t i = 0; i < after.size(); ++i) {
      const auto named = static_cast<size_t>(std::ranges::find(old_names, new_names[i]) - old_names.begin());
      if ((by_name ? named : i) >= before.size()) {
        match_.fresh_fields.insert(after[i]);
        continue;
      }
      const FieldSpec& then = old_.fields[before[by_name ? named : i]];
      std::optional<std::string> difference = input_difference(then, spec.fields[after[i]]);
      if (!by_name && named < before.size() && named != i) {
        difference = fmt::format("the inputs {}, in that order. Give data.input so", join(old_names, ", "));
      }
      match_input(then, difference, after[i], spec.fields[after[i]]);
    }
  }

  void match_target(FieldSpec& now, bool is_another_quantity) {
    FieldSpec then = old_.target();
    // A table's whole numbers are stored as classes, which mean nothing to a regression.
    for (FieldSpec* field : {&then, &now}) {
      if (has_ids(task_.kind().target)) break;
      field->ids = 0;
      field->legend.classes.clear();
    }
    // Of a user's model, dtrain knows only the layers that it has added itself.
    const FieldLayers head = find_layers(
        model() == nullptr ? Names{"transducer.embedding", "transducer.output"} : model()->target_layers,
        then, true, tensors_);
    const bool is_same_task = config::last_value(source_.settings, "task") == task_.kind().name;
    const bool has_same_size = now.ids > 0
                                   ? !has_other_ids(then, now) && (!classes() || classes() == then.ids)
                                   : product(then.layout.shape) == product(now.layout.shape);
    now.excess_tokens = std::max(now.excess_tokens, then.excess_tokens);
    const bool may_fit = is_same_task && !is_another_quantity;
    if (head.start_afresh(fresh())) {
      match_.fresh_fields.insert(kTarget);
    } else if (may_fit && has_same_size && !has_other_columns(then, now)) {
      take_over(then, now);
    } else if (!may_fit || !head.is_certain || !reorder_head(head, then, now)) {
      drop_head(head, is_same_task);
    }
  }

  [[nodiscard]] const DataMatch& match() const { return match_; }

 private:
  [[nodiscard]] const ModelKind* model() const { return task_.model(); }
  [[nodiscard]] const Names& fresh() const { return task_.setup().model.fresh; }
  [[nodiscard]] std::optional<int64_t> classes() const { return task_.setup().model.classes; }

  /// New data may lack the highest ids, which the weights still have rows for.
  static void take_over(const FieldSpec& then, FieldSpec& now) {
    if (now.ids > 0) now.ids = std::max(now.ids, then.ids);
    if (now.ids == then.ids && now.legend.size() == 0 && now.legend.columns.empty() && !now.legend.features) {
      now.legend = then.legend;
    }
    now.mean = then.mean;
    now.deviation = then.deviation;
  }

  void match_input(const FieldSpec& then, const std::optional<std::string>& difference, size_t index,
                   FieldSpec& now) {
    const FieldLayers layers =
        find_layers(model() == nullptr ? Names() : model()->input_layers, then, false, tensors_);
    const bool starts_afresh = layers.start_afresh(fresh());
    if (difference && !starts_afresh) {
      throw InputError(
          "model.init: the weights in {} were trained on {}.{}", source_.path.string(), *difference,
          layers.tensors.empty()
              ? ""
              : fmt::format(" To start the input's layer afresh instead, name it in model.fresh: {}.",
                            join_abbreviated(layers.modules())));
    }
    // Statistics for each value fit only as many values. A model that slides over an array takes any size.
    const int64_t values = product(now.layout.shape);
    const bool is_resized =
        values != product(then.layout.shape) && ((model() != nullptr && model()->needs_standard_inputs) ||
                                                 (!then.mean.empty() && values % std::ssize(then.mean) != 0));
    if (starts_afresh || is_resized) {
      match_.fresh_fields.insert(index);
    } else {
      take_over(then, now);
    }
  }

  /// If the old head has a row for each of the new classes or columns, puts those first and returns true.
  bool reorder_head(const FieldLayers& head, const FieldSpec& then, FieldSpec& now) {
    const bool has_classes = !now.legend.classes.empty() && now.ids > 0;
    const Names& old_names = has_classes ? then.legend.classes : then.legend.columns;
    const std::vector<int64_t> rows =
        rows_by_name(old_names, has_classes ? now.legend.classes : now.legend.columns);
    const auto has_rows = [&](const std::string& name) {
      return tensors_.at(name).dim() > 0 && tensors_.at(name).size(0) == std::ssize(old_names);
    };
    if (rows.empty() || !std::ranges::all_of(head.tensors, has_rows)) return false;
    std::vector<int64_t> order = rows;
    const std::set<int64_t> in_use(rows.begin(), rows.end());
    for (int64_t row = 0; row < std::ssize(old_names); ++row) {
      if (!in_use.contains(row)) order.push_back(row);
    }
    for (const std::string& name : head.tensors) {
      tensors_[name] = tensors_[name].index_select(0, at::tensor(order));
    }
    match_.reordered_tensors = head.tensors;
    match_.rows_in_use = std::ssize(rows);
    for (size_t i = 0; !then.mean.empty() && i < rows.size(); ++i) {
      now.mean.push_back(then.mean[rows[i] % std::ssize(then.mean)]);
      now.deviation.push_back(then.deviation[rows[i] % std::ssize(then.mean)]);
    }
    return true;
  }

  void drop_head(const FieldLayers& head, bool is_same_task) {
    match_.fresh_fields.insert(kTarget);
    if (head.is_certain) {
      match_.stale_tensors = head.tensors;
      match_.warnings.push_back(make_warning(
          "other_ids", "{} was trained {}, so these layers start afresh: {}.", source_.path.string(),
          is_same_task ? "on other classes, tokens or targets" : "for another task",
          join_abbreviated(head.modules())));
      return;
    }
    if (head.tensors.empty() && !fresh().empty()) return;
    match_.head_candidates = head.tensors;
    match_.unclear_head = fmt::format(
        "model.init: the weights in {} were trained on other classes or targets, and it is not clear which "
        "layer is the model's head. Name that in model.fresh{}{}; or shard the data with --like.",
        source_.path.string(), head.tensors.empty() ? "" : ", from among ", join_abbreviated(head.modules()));
  }

  const WeightSource& source_;
  const DataSpec& old_;
  const tasks::ConfiguredTask& task_;
  TensorsByName& tensors_;
  DataMatch match_;
};

}  // namespace

std::string without_wrappers(std::string name, std::span<const std::string> own) {
  for (const std::string_view wrapper : {"module.", "_orig_mod.", "module."}) {
    if (name.starts_with(wrapper) && std::ranges::count(own, name) == 0) name.erase(0, wrapper.size());
  }
  return name;
}

DataMatch match_data(const WeightSource& source, const tasks::ConfiguredTask& task, const DatasetInfo& train,
                     TensorsByName& tensors, DataSpec& spec, const ProgressCallback& on_progress) {
  if (!source.data) {
    if (task.model() == nullptr || !spec.has_target || has_head(task, tensors, spec.target())) return {};
    return {.fresh_fields = {kTarget}};
  }
  for (size_t field = 0; field < std::min(spec.fields.size(), source.data->fields.size()); ++field) {
    const FieldSpec& then = source.data->fields[field];
    if (then.ids == 0 && then.name == spec.fields[field].name) {
      check_same_packing(then, *train.data->at(0).shard, field);
    }
  }
  if (spec.has_images()) spec.levels = source.data->levels;
  Matcher matcher(source, *source.data, task, tensors);
  matcher.match_inputs(spec);
  if (spec.has_target && source.data->has_target) {
    matcher.match_target(spec.fields[kTarget],
                         is_another_quantity(source.data->target(), spec, train, on_progress));
  }
  DataMatch match = matcher.match();
  if (task.kind().continues_input() && task.model() != nullptr &&
      spec.input().ids == source.data->input().ids) {
    match.layers_with_boundary = task.model()->target_layers;
  }
  return match;
}

}  // namespace dtrain::run
