#include <ATen/ATen.h>
#include <fmt/ranges.h>

#include <array>

#include "dtrain/tasks/fields.hpp"
#include "tasks/built_in.hpp"
#include "tasks/conversions.hpp"

namespace dtrain::tasks {
namespace {

constexpr int64_t kMaxScalars = 32;
/// The keys that step and valid events use themselves in metrics.jsonl, which no scalar may be named.
constexpr std::array kReservedNames = {
    "event", "step",     "epoch",         "lr",        "grad_norm",     "noise_scale",       "samples",
    "set",   "seconds",  "samples_per_s", "eta_s",     "max_memory_mb", "max_gpu_memory_mb", "skipped",
    "time",  "averaged", "elapsed_s",     "first_loss"};

using Tensors = std::map<std::string, at::Tensor>;

/// The task `script`: a user's model gets the fields by name, and computes its own loss.
class Script final : public Task {
 public:
  explicit Script(const TaskSetup& setup)
      : first_(setup.data.input()),
        reader_(setup, setup.data.all(), /*as_stored=*/true),
        model_(setup.load_user_model()) {
    model_->take_by_name(forms_of(setup.data, setup.data.all()));
    reader_.pad_for(*model_);
    if ((setup.augment.changes_images() || setup.augment.changes_pixels()) && !setup.data.has_images()) {
      throw InputError("with task script, dtrain augments only encoded images. Augment arrays in forward.");
    }
  }

  [[nodiscard]] torch::nn::Module& model() override { return *model_; }
  [[nodiscard]] std::optional<std::string> capture_obstacle() const override {
    return model_->capture_obstacle();
  }

  [[nodiscard]] Batch collate(const Samples& samples, const Collation& how) const override {
    Batch batch{.samples = samples.size()};
    reader_.read(samples, how, batch);
    return batch;
  }

  Loss loss(const Batch& batch, Dropout& dropout) override {
    Loss loss = compute_loss(batch, training_names_, dropout);
    // A model often returns a constant loss for a batch with a count of 0, and backward must accept that.
    if (!loss.sum.requires_grad() && loss.count.item<float>() == 0) {
      loss.sum = loss.sum.clone().requires_grad_();
    }
    if (loss.sum.requires_grad()) return loss;
    throw InputError(
        "{}: its loss does not depend on a weight that is trained. Look for .item() or .detach().",
        model_->file());
  }

  [[nodiscard]] int64_t most_scalars() const override { return kMaxScalars; }
  [[nodiscard]] std::vector<std::string> scalar_names() const override {
    return training_names_.value_or(std::vector<std::string>());
  }

  [[nodiscard]] size_t most_sums() const override { return kScalars + kMaxScalars; }

  Sums evaluate(const Batch& batch) override {
    Dropout none;
    const Loss loss = compute_loss(batch, validation_names_, none);
    Sums sums = {loss.sum.item<double>(), loss.count.item<double>()};
    for (const at::Tensor& scalar : loss.scalars) sums.push_back(scalar.item<double>());
    return sums;
  }

  [[nodiscard]] Json metrics(const Sums& sums, int64_t /*samples*/) const override {
    Json metrics = {{"loss", sums[kLoss] / sums[kCount]}};
    size_t index = kScalars;
    for (const std::string& name : validation_names_.value_or(std::vector<std::string>())) {
      metrics[name] = sums[index++] / sums[kCount];
    }
    return metrics;
  }

  [[nodiscard]] Value parse_input(std::string_view text) const override {
    if (first_.layout.encoded) return read_image(text, *this);
    return first_.legend.features ? read_audio(text, first_) : Task::parse_input(text);
  }

  [[nodiscard]] Batch collate_inputs(std::span<const Inputs> samples) const override {
    Batch batch{.samples = std::ssize(samples)};
    reader_.stack(samples, batch);
    return batch;
  }

  Answers predict(const Batch& batch) override {
    Answers answers{.lines = std::vector<std::string>(batch.samples)};
    for (const auto& [name, tensor] : by_name(model_->predict_by_name(reader_.unpack(batch)))) {
      if (tensor.dim() == 0 || tensor.size(0) != batch.samples || name == "loss" || name == "count") continue;
      answers.tensors.emplace_back(name, tensor.cpu());
    }
    if (!answers.tensors.empty()) return answers;
    throw InputError(
        "{} returns no tensor with a row for each sample, so there is nothing to predict. Return one from "
        "forward that needs no target; or in TorchScript, from a method predict(batch) that is marked "
        "@torch.jit.export.",
        model_->file());
  }

  [[nodiscard]] NamedTensors view(const Batch& batch) const override {
    return models::with_lengths(reader_.unpack(batch));
  }

 private:
  enum Sum : uint8_t { kLoss, kCount, kScalars };

  static Tensors by_name(const NamedTensors& tensors) { return {tensors.begin(), tensors.end()}; }

  /// Runs the model's forward. The first batch sets `names`, the extra scalars that every batch must return.
  Loss compute_loss(const Batch& batch, std::optional<std::vector<std::string>>& names, Dropout& dropout) {
    Tensors returned = by_name(model_->forward_by_name(reader_.unpack(batch), dropout));
    const c10::Device device = batch.tensors.front().device();
    const auto take = [&](const char* name) {
      const auto entry = returned.extract(name);
      if (entry && entry.mapped().numel() == 1) return as_scalar(entry.mapped(), device);
      throw InputError(
          "{}: forward returns {} '{}'. Its dict needs two single numbers: 'loss', summed over the batch, "
          "and 'count', how many things that is a sum over, as in torch.tensor(len(x)).",
          model_->file(), entry ? "a " + shape_text(entry.mapped().sizes()) + " tensor as" : "no", name);
    };
    Loss loss{.sum = take("loss"), .count = take("count").detach()};
    std::vector<std::string> found;
    for (const auto& [name, tensor] : returned) {
      if (tensor.dim() > 0) continue;
      found.push_back(name);
      // Each scalar is a mean, so turn it into a sum. A mean over no terms is NaN, and must add 0.
      loss.scalars.push_back(at::where(loss.count > 0, as_scalar(tensor.detach(), device) * loss.count, 0));
    }
    if (!names) check_names(names.emplace(found));
    if (found == *names) return loss;
    throw InputError(
        "{}: forward returned the scalars [{}] for one batch, and [{}] for another. Return the same.",
        model_->file(), fmt::join(*names, ", "), fmt::join(found, ", "));
  }

  /// Moves a scalar to the device as fp32. `at::full` passes it as a kernel argument, which avoids a wait.
  static at::Tensor as_scalar(const at::Tensor& tensor, c10::Device device) {
    if (tensor.device() == device || tensor.requires_grad()) return tensor.reshape({}).to(device, at::kFloat);
    return at::full({}, tensor.item<float>(), at::device(device));
  }

  void check_names(std::span<const std::string> names) const {
    if (std::ssize(names) > kMaxScalars) {
      throw InputError("{}: forward returns {} extra scalars, and the limit is {}. Return fewer.",
                       model_->file(), names.size(), kMaxScalars);
    }
    for (const std::string& name : names) {
      if (std::ranges::count(kReservedNames, name) == 0) continue;
      throw InputError("{}: forward returns {}, which metrics.jsonl already uses. Rename it.", model_->file(),
                       excerpt(name));
    }
  }

  FieldSpec first_;
  FieldReader reader_;
  std::shared_ptr<models::UserModel> model_;
  std::optional<std::vector<std::string>> training_names_;
  std::optional<std::vector<std::string>> validation_names_;
};

}  // namespace

TaskKind script_task() {
  return {.name = "script",
          .input = Role::any,
          .target = Role::none,
          .metrics = {{"loss", false}},
          .make = make_task<Script>,
          .first_loss_varies = true};
}

}  // namespace dtrain::tasks
