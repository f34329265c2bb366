#include "config/suggestions.hpp"

#include <algorithm>
#include <array>

#include "dtrain/core/text.hpp"

namespace dtrain::config {
namespace {

struct OtherNames {
  std::string_view key;
  /// A name with no section matches under any section, unless it begins with a dot.
  std::string_view names;
};

/// What PyTorch, torchvision, timm, Lightning, Hugging Face, fairseq and Ultralytics call dtrain's keys.
constexpr auto kOtherNames = std::to_array<OtherNames>(
    {{"schedule.length",
      ".epochs .steps schedule.epochs schedule.steps run.epochs run.steps optim.epochs train.epochs "
      "train.steps num_epochs n_epochs max_epochs max_epoch num_train_epochs max_steps max_update max_iters "
      "iterations"},
     {"schedule.warmup", "warmup_steps warmup_epochs warmup_updates lr_warmup_epochs"},
     {"schedule.name", "schedule scheduler sched lr_scheduler lr_scheduler_type"},
     {"schedule.decay", "lr_gamma schedule.gamma"},
     {"optim.lr", "learning_rate base_lr lr0"},
     {"optim.name", "optim optimizer opt"},
     {"optim.momentum", "beta1 adam_beta1"},
     {"optim.beta2", "adam_beta2"},
     {"optim.epsilon", ".eps optim.eps adam_epsilon adam_eps"},
     {"optim.weight_decay", "wd optim.decay"},
     {"optim.clip", "clip_norm clip_grad clip_grad_norm max_grad_norm grad_clip gradient_clip_val"},
     {"optim.ema", "ema_decay model_ema_decay"},
     {"batch.size", "batch batch_size per_device_train_batch_size"},
     {"batch.tokens", "max_tokens"},
     {"batch.seconds", "max_duration"},
     {"batch.accumulate", "gradient_accumulation_steps accumulate_grad_batches grad_accum_steps update_freq"},
     {"data.train", "train_data train_file data_path data_dir"},
     {"data.weights", "mux_weights dataset_weights interleave_probs"},
     {"data.valid", "val valid_data val_data validation validation_file"},
     {"data.workers", "num_workers dataloader_num_workers"},
     {"model.name", "model arch"},
     {"model.width", "hidden_size d_model embed_dim"},
     {"model.layers", "num_layers n_layers depth"},
     {"model.heads", "num_heads n_heads nhead"},
     {"model.ffn", "dim_feedforward intermediate_size"},
     {"model.classes", "num_classes"},
     {"model.init", "pretrained initial_checkpoint model_name_or_path"},
     {"model.sync_norm", "sync_bn sync_batchnorm"},
     {"image.size", "img_size image_size imgsz val_crop_size image.valid_size"},
     {"image.centre", "crop_pct image.center"},
     {"image.train_size", "train_crop_size"},
     {"augment.flip", "hflip fliplr"},
     {"augment.policy", "auto_augment aa"},
     {"augment.rand_magnitude", "ra_magnitude"},
     {"augment.erase", "random_erase reprob"},
     {"augment.cutmix", "cutmix_alpha"},
     {"augment.shorter", "min_size_train"},
     {"loss.label_smoothing", "smoothing label_smoothing_factor"},
     {"run.dir", "output_dir save_dir default_root_dir resume resume_from_checkpoint"},
     {"run.precision", "amp fp16 bf16 precision"},
     {"run.reproducible", "deterministic"},
     {"valid.every", "valid.steps valid.epochs eval_steps val_check_interval"},
     {"valid.metric", "metric_for_best_model"},
     {"valid.patience", "early_stopping_patience"},
     {"checkpoint.every", "checkpoint.steps checkpoint.epochs save_steps"},
     {"checkpoint.keep", "save_total_limit"},
     {"log.every", "log.steps logging_steps log_interval print_freq"},
     {"decode.beam", "num_beams beam_size"}});

std::string leaf_of(const std::string& name) { return name.substr(name.find('.') + 1); }
std::string section_of(const std::string& name) { return name.substr(0, name.find('.') + 1); }

std::optional<std::string> key_of_other_name(std::string name) {
  std::ranges::replace(name, '-', '_');
  for (const OtherNames& entry : kOtherNames) {
    for (const std::string_view other : split(entry.names, " ")) {
      if (other == name || other == leaf_of(name) || other == "." + name) return std::string(entry.key);
    }
  }
  return std::nullopt;
}

/// Names that differ in a digit, such as beta3 and beta2, are different things and not misspellings.
std::string digits_of(std::string name) {
  std::erase_if(name, [](char letter) { return letter < '0' || letter > '9'; });
  return name;
}

}  // namespace

std::optional<std::string> suggest_key(const Setting& unknown, std::span<const std::string> keys) {
  const std::string name = lower_case(unknown.key);
  std::optional<std::string> other = key_of_other_name(name);
  if (other && std::ranges::count(keys, *other) > 0) return other;

  std::vector<std::string> sections;
  for (const std::string& key : keys) sections.push_back(section_of(key));
  const std::string section = closest_match(section_of(name), sections).value_or(section_of(name));
  std::vector<std::string> leaves;
  std::vector<std::string> elsewhere;
  for (const std::string& key : keys) {
    if (section_of(key) == section && digits_of(key) == digits_of(name)) leaves.push_back(leaf_of(key));
    if (leaf_of(key) == leaf_of(name)) elsewhere.push_back(key);
  }
  if (const auto leaf = closest_match(leaf_of(name), leaves)) return section + *leaf;
  // In a file, a key easily ends up under the wrong heading. A flag's section was typed on purpose.
  const bool may_be_misplaced =
      !unknown.location.empty() || std::ranges::count(sections, section) == 0 || section.empty();
  if (may_be_misplaced && elsewhere.size() == 1) return elsewhere.front();
  return std::nullopt;
}

}  // namespace dtrain::config
