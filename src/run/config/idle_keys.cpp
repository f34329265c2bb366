#include "run/config/idle_keys.hpp"

namespace dtrain::run {

std::vector<Warning> warn_of_idle_keys(Config config, Config earlier) {
  Config defaults;
  const config::Keys keys = config.keys();
  const config::Keys default_keys = defaults.keys();
  const config::Keys earlier_keys = earlier.keys();
  std::vector<Warning> warnings;
  const auto unless = [&](bool applies, std::string_view names, std::string_view condition) {
    for (const std::string_view listed : split(names, " ")) {
      const std::string name(listed);
      const std::string value = keys.value_of(name);
      if (applies || value == default_keys.value_of(name) || value == earlier_keys.value_of(name)) continue;
      warnings.push_back(make_warning("idle_key", "{} has no effect {}.", name, condition));
    }
  };

  unless(!config.model.init.empty(), "model.fresh", "without model.init");
  unless(!config.data.valid.empty(), "valid.patience valid.sets valid.quick_every", "without data.valid");
  unless(config.valid.quick_every.has_value(), "valid.quick_samples", "without valid.quick_every");
  unless(config.optim.ema > 0, "valid.ema", "without optim.ema");
  unless(!config.batch.size, "batch.quadratic", "on a batch that is counted in samples");
  unless(config.bucket.listed_edges().empty(), "bucket.count", "when bucket.edges lists the buckets");
  unless(keys.value_of("loss.name") == "huber", "loss.delta", "unless loss.name is huber");

  const loader::AugmentConfig& augment = config.augment;
  unless(augment.has_resized_crop(), "augment.aspect", "without augment.area");
  unless(augment.policy == "rand", "augment.rand_ops augment.rand_magnitude",
         "unless augment.policy is rand");
  unless(augment.mixup > 0, "augment.mixup_alpha", "without augment.mixup");
  unless(std::ranges::any_of(augment.shorter, [&](int64_t side) { return side < config.image.size; }),
         "augment.shorter", "unless image.size, the limit of the longer side, is larger");
  unless(augment.freq_masks > 0, "augment.freq_width", "without augment.freq_masks");
  unless(augment.time_masks > 0, "augment.time_width", "without augment.time_masks");
  unless(augment.has_noise(), "augment.noise_snr augment.noise_share", "without augment.noise");

  const std::string& schedule = config.schedule.name;
  unless(schedule == "step", "schedule.milestones schedule.decay", "unless schedule.name is step");
  unless(schedule == "wsd", "schedule.cooldown", "unless schedule.name is wsd");
  unless(schedule == "cosine" || schedule == "linear" || schedule == "wsd", "schedule.final",
         "unless schedule.name is cosine, linear or wsd");
  const optim::OptimizerKind& optimizer = optim::optimizer_kind(config.optim.name);
  unless(false, join(config::keys_of_other_kinds(optim::optimizer_kinds(), optimizer.keys), " "),
         "on " + optimizer.name);
  return warnings;
}

}  // namespace dtrain::run
