#include <ATen/ATen.h>

#include "array_task.hpp"
#include "class_scores.hpp"
#include "dense_labels.hpp"
#include "dtrain/tasks/labelled_images.hpp"
#include "mixing.hpp"
#include "tasks/built_in.hpp"
#include "tasks/conversions.hpp"

namespace dtrain::tasks {
namespace {

struct CutMixConfig {
  double alpha = 0;

  void declare(config::Keys& keys) {
    keys.add("augment.cutmix", alpha,
             "the alpha of CutMix, which pastes a patch of one image on the next, such as 1; with "
             "augment.mixup, each batch gets one of the two; 0 is off")
        .between(0, 4)
        .exclusive();
  }
};

struct ClassWeights {
  std::vector<double> given;
  bool is_balanced = false;

  void declare(config::Keys& keys) {
    const auto read = [this](std::string_view text) {
      const std::string word = lower_case(trim(text));
      is_balanced = word == "balanced";
      given.clear();
      if (!is_balanced && word != "none") config::values::read(text, given);
      if (std::ranges::any_of(given, [](double weight) { return weight < 0; }) ||
          (!given.empty() && std::ranges::max(given) == 0)) {
        throw InputError("write weights that are not negative, and not all 0");
      }
    };
    const auto write = [this] {
      if (is_balanced) return std::string("balanced");
      return given.empty() ? "none" : config::values::write(given);
    };
    keys.add_parsed("loss.class_weights", read, write,
                    "in training, each class's weight in the loss; or balanced, which is in inverse "
                    "proportion to its labels; or none")
        .exclusive();
  }

  /// Returns a weight for each class, or an undefined tensor if all count alike or their labels are not
  /// counted.
  [[nodiscard]] at::Tensor of(const FieldSpec& target) const {
    if (is_balanced && !target.class_counts.empty()) {
      const at::Tensor counts = at::tensor(target.class_counts, at::kDouble);
      return (counts.sum() / (counts.count_nonzero() * counts.masked_fill(counts == 0, 1))).to(at::kFloat);
    }
    if (given.empty()) return {};
    if (std::ssize(given) == target.ids) return at::tensor(given).to(at::kFloat);
    throw InputError("loss.class_weights has {}, but there are {}. Give one for each, or balanced.",
                     pluralize(std::ssize(given), "number"), pluralize(target.ids, "class"));
  }
};

/// The task `classify`. A training batch that is to be mixed holds the tensors of `Mixing::draw` just before
/// the labels, and a second entry in `Batch::on_host` that says so.
class Classify final : public ArrayTask {
 public:
  explicit Classify(const TaskSetup& setup)
      : ArrayTask(setup, setup.data.target().ids),
        smoothing_(setup.loss.label_smoothing),
        mixing_{.mixup = setup.augment.mixup, .cutmix = setup.own.get<CutMixConfig>().alpha},
        weights_(setup.own.get<ClassWeights>().of(data().target())),
        dense_(DenseLabels::of(setup)) {
    if (mixing_.is_on() && dense_) {
      throw InputError("augment.{} needs one label for each sample, but the target is {}. Leave it out.",
                       mixing_.mixup > 0 ? "mixup" : "cutmix", data().target().layout.str());
    }
    if (mixing_.cutmix > 0) mixing_.image = size_for_cutmix();
    for (const size_t index : data().inputs()) {
      const FieldSpec& field = data().fields[index];
      const bool is_integer = data().script && !is_float(field.layout.element) && !field.layout.encoded;
      if (mixing_.mixup == 0 || !(is_integer || field.has_lengths())) continue;
      throw InputError("augment.mixup blends floats of one shape, but {} is {}. Leave it out.", field.name,
                       field.layout.str());
    }
  }

  [[nodiscard]] Batch collate(const Samples& samples, const Collation& how) const override {
    Batch batch = ArrayTask::collate(samples, how);
    const at::Tensor& labels = batch.tensors.back();
    batch.count =
        labels.numel() -
        std::ranges::count(std::span(labels.const_data_ptr<int64_t>(), labels.numel()), kIgnoredLabel);
    if (!mixing_.is_on() || !(how.epoch || how.is_trial)) return batch;
    std::vector<int64_t> positions(samples.size());
    for (int64_t i = 0; i < samples.size(); ++i) positions[i] = samples[i].position;
    const std::vector<at::Tensor> drawn = mixing_.draw(how.epoch.value_or(RandomKey()), positions);
    batch.tensors.insert(batch.tensors.end() - 1, drawn.begin(), drawn.end());
    batch.on_host.push_back({1});
    return batch;
  }

  Loss loss(const Batch& batch, Dropout& dropout) override {
    const at::Tensor logits = logits_of(batch, dropout, batch.tensors.back()).flatten(0, -2);
    // A user's model may have outputs for classes that the data lacks.
    if (weights_.defined() && (weights_.numel() != logits.size(1) || weights_.device() != logits.device())) {
      weights_ = at::constant_pad_nd(weights_, {0, logits.size(1) - weights_.numel()}, 1).to(logits.device());
    }
    const auto against = [&](const at::Tensor& labels, int64_t reduction) {
      return at::cross_entropy_loss(logits, labels, weights_, reduction, kIgnoredLabel, smoothing_);
    };
    const at::Tensor labels = batch.tensors.back().flatten();
    const at::Tensor lambda = mixup_lambdas(batch);
    if (!lambda.defined()) {
      return {.sum = against(labels, at::Reduction::Sum),
              .count = weights_.defined() ? weight_of(labels).sum() : at::Tensor()};
    }
    const at::Tensor others = labels.roll(1, 0);
    const bool counts_alike = !weights_.defined() && !data().script;
    return {
        .sum = at::lerp(against(others, at::Reduction::None), against(labels, at::Reduction::None), lambda)
                   .sum(),
        .count = counts_alike ? at::Tensor() : at::lerp(weight_of(others), weight_of(labels), lambda).sum()};
  }

  Sums evaluate(const Batch& batch) override {
    Dropout none;
    const at::Tensor logits = logits_of(batch, none, batch.tensors.back()).flatten(0, -2);
    const at::Tensor labels = batch.tensors.back().flatten();
    const at::Tensor finite = logits.isfinite().all(1);
    const at::Tensor scored = finite & (labels >= 0);
    const at::Tensor chosen = logits.argmax(1).masked_fill(~finite, -1);
    scores_.add(to_vector(labels), to_vector(chosen));
    const at::Tensor losses = at::cross_entropy_loss(logits, labels, {}, at::Reduction::None);
    if (batch.results != nullptr) add_results(batch, labels, chosen, losses);
    // Count the classes that rank above the true one. Among equal logits the first wins, as in argmax.
    const at::Tensor target_logit = logits.gather(1, labels.clamp_min(0).unsqueeze(1));
    const at::Tensor earlier = at::arange(logits.size(1), labels.options()) < labels.unsqueeze(1);
    const at::Tensor rank = ((logits > target_logit) | ((logits == target_logit) & earlier)).sum(1);
    return {losses.sum(at::kDouble).item<double>(), ((rank < 1) & scored).sum().item<double>(),
            ((rank < 5) & scored).sum().item<double>(), static_cast<double>(batch.count)};
  }

  [[nodiscard]] Json metrics(const Sums& sums, int64_t /*samples*/) const override {
    const double n = sums[kLabels];
    return {{"loss", sums[kLoss] / n}, {"accuracy", sums[kTop1] / n}, {"top5", sums[kTop5] / n}};
  }

  std::string take_notes() override { return scores_.take(); }

  [[nodiscard]] Json metrics_of_notes(std::string_view notes) const override {
    Json scores = ClassScores::metrics(notes);
    if (!dense_) scores.erase("miou");
    return scores;
  }

  [[nodiscard]] Json class_results(std::string_view notes) const override {
    return ClassScores::by_class(notes, data().target().legend.classes, dense_.has_value());
  }

  [[nodiscard]] NamedTensors view(const Batch& batch) const override {
    NamedTensors tensors = ArrayTask::view(batch);
    if (const at::Tensor shares = mixup_lambdas(batch); shares.defined()) {
      append(tensors, {{kMixedLabelView, batch.tensors.back().roll(1, 0)}, {kOwnShareView, shares}});
    }
    return tensors;
  }

  Answers predict(const Batch& batch) override {
    Dropout none;
    const at::Tensor logits = logits_of(batch, none, {}).cpu();
    const at::Tensor labels = logits.argmax(-1).masked_fill(logits.isnan().any(-1), -1);
    const bool has_pixels = dense_ && !dense_->is_sequence();
    Answers answers{.lines = std::vector<std::string>(batch.samples),
                    .tensors = {{"output", has_pixels ? logits.movedim(-1, 1) : logits}, {"label", labels}}};
    if (has_pixels) return answers;
    at::Tensor lengths = data().target().layout.ragged ? inputs_of(batch).front().lengths : at::Tensor();
    if (lengths.defined()) {
      lengths = lengths.cpu();
      append(answers.tensors, {{"output_length", lengths}, {"label_length", lengths}});
    }
    for (int64_t i = 0; i < batch.samples; ++i) {
      const Ids own =
          to_vector(lengths.defined() ? labels[i].slice(0, 0, lengths[i].item<int64_t>()) : labels[i]);
      answers.lines[i] = join(c10::fmap(own, [&](int64_t label) { return name_of_class(label); }), " ");
    }
    return answers;
  }

 protected:
  [[nodiscard]] Fields inputs_of(const Batch& batch) const override {
    Fields inputs = ArrayTask::inputs_of(batch);
    if (!mixup_lambdas(batch).defined()) return inputs;
    const std::vector<size_t> fields = data().inputs();
    for (size_t i = 0; i < inputs.size(); ++i) {
      inputs[i].values = mixing_.apply(inputs[i].values, reader().row_axis(fields[i]),
                                       std::span(batch.tensors).first(batch.tensors.size() - 1));
    }
    return inputs;
  }

 private:
  enum Sum : uint8_t { kLoss, kTop1, kTop5, kLabels };

  [[nodiscard]] std::string name_of_class(int64_t label) const {
    const std::vector<std::string>& names = data().target().legend.classes;
    return label >= 0 && label < std::ssize(names) ? names[label] : std::to_string(label);
  }

  /// Fills `Batch::results`. The three tensors have a value for each label of the batch.
  void add_results(const Batch& batch, const at::Tensor& labels, const at::Tensor& chosen,
                   const at::Tensor& losses) const {
    const auto by_sample = [&](const at::Tensor& values) { return values.view({batch.samples, -1}).sum(1); };
    const Ids counts = to_vector(by_sample(labels >= 0));
    const Ids errors = to_vector(by_sample((labels >= 0) & (labels != chosen)));
    const std::vector<double> sums = to_vector<double>(by_sample(losses.to(at::kDouble)));
    const Ids wanted = to_vector(labels);
    const Ids given = to_vector(chosen);
    for (int64_t i = 0; i < batch.samples; ++i) {
      Json result = dense_
                        ? Json{{"labels", counts[i]}}
                        : Json{{"reference", name_of_class(wanted[i])}, {"output", name_of_class(given[i])}};
      result.update({{"errors", errors[i]}, {"loss", sums[i] / static_cast<double>(counts[i])}});
      batch.results->push_back(std::move(result));
    }
  }

  /// Returns fp32 logits with the classes on the last axis. `labels` may be undefined.
  at::Tensor logits_of(const Batch& batch, Dropout& dropout, const at::Tensor& labels) {
    if (!dense_) return forward(batch, dropout);
    return dense_->classes_last(run_network(batch, dropout), batch.samples, labels).to(at::kFloat);
  }

  /// What each label adds to the count that the loss is divided by.
  [[nodiscard]] at::Tensor weight_of(const at::Tensor& labels) const {
    const at::Tensor counted = (labels >= 0).to(at::kFloat);
    return weights_.defined() ? weights_.index_select(0, labels.clamp_min(0)) * counted : counted;
  }

  /// The size of the images in training. Throws InputError unless all inputs are images of one size.
  [[nodiscard]] images::Size size_for_cutmix() const {
    images::Size common;
    for (const size_t index : data().inputs()) {
      const FieldSpec& field = data().fields[index];
      const std::vector<int64_t> shape = reader().shape_of(index, /*training=*/true);
      const bool is_image = !field.has_lengths() && (shape.size() == 2 || shape.size() == 3);
      if (!is_image || (common != images::Size() && common != loader::size_of_image(shape))) {
        throw InputError(
            "augment.cutmix needs every input to be an image of one size, but {} is {}. Leave it out.",
            excerpt(field.name), field.layout.str());
      }
      loader::check_channels_are_last("augment.cutmix", shape);
      common = loader::size_of_image(shape);
    }
    return common;
  }

  /// The share that each sample keeps of its own label, or an undefined tensor if the batch is not mixed.
  [[nodiscard]] static at::Tensor mixup_lambdas(const Batch& batch) {
    if (batch.on_host.size() < 2) return {};
    return batch.tensors[batch.tensors.size() - 2];
  }

  [[nodiscard]] at::Tensor read_targets(const Samples& samples, const Collation& how) const override {
    if (dense_) return dense_->read(samples, how, reader());
    const FieldSpec& target = data().target();
    const bool may_ignore = data().script && !target.legend.classes_are_values();
    at::Tensor labels = how.empty({samples.size()}, at::kLong);
    for (int64_t i = 0; i < samples.size(); ++i) {
      labels.data_ptr<int64_t>()[i] = may_ignore
                                          ? read_ids(samples[i], kTarget, Role::labels, target.ids).at(0)
                                          : read_label(samples[i], kTarget, target);
    }
    return labels;
  }

  [[nodiscard]] std::optional<std::string> shape_mismatch(std::span<const int64_t> shape) const override {
    const int64_t classes = data().target().ids;
    if (!shape.empty() && shape[0] >= classes && product(shape) == shape[0]) return std::nullopt;
    return fmt::format("a logit for each of {}", pluralize(classes, "class"));
  }

  double smoothing_;
  Mixing mixing_;
  at::Tensor weights_;
  std::optional<DenseLabels> dense_;
  ClassScores scores_;
};

/// A user's model may give a label to each pixel or token, and may have labels that are ignored.
void adapt_classify(TaskKind& kind, const TaskSetup& setup, bool training) {
  take_any_input_for_user_model(kind, setup, training);
  kind.counts_classes = setup.own.get<ClassWeights>().is_balanced;
  if (setup.model.file.empty()) return;
  kind.target = Role::labels;
  kind.loss_unit = "label";
  kind.augments_target = true;
}

void check_classify(const TaskSetup& setup, std::string_view valid_metric) {
  if (valid_metric != "miou" || !setup.model.file.empty()) return;
  throw InputError(
      "valid.metric miou is for a model.file that gives a label to each pixel or token. Choose accuracy or "
      "f1.");
}

}  // namespace

TaskKind classify_task() {
  return {.name = "classify",
          .input = Role::array,
          .target = Role::label,
          .models = {"mlp"},
          .metrics = {{"accuracy", true}, {"top5", true}, {"f1", true}, {"miou", true}, {"loss", false}},
          .make = make_task<Classify>,
          .check = check_classify,
          .keys = {config::keys_of<CutMixConfig>, config::keys_of<ClassWeights>},
          .adapt = adapt_classify,
          .takes_array_models = true,
          .normalizes_inputs = true};
}

}  // namespace dtrain::tasks
