// Which config keys a task and its model can use.
#include "dtrain/tasks/configured_task.hpp"

namespace dtrain::tasks {

void ConfiguredTask::check_keys(const sampling::BatchConfig& batch,
                                const sampling::BucketConfig& bucket) const {
  const TaskKind& kind = training_;
  const auto refuse = [&](bool given, bool applies, std::string_view what, std::string_view remedy) {
    if (given && !applies) throw InputError("{}, but the task is {}. {}.", what, kind.name, remedy);
  };
  const bool speech = kind.input == Role::frames;
  const bool sequences = kind.has_lengths() && !detects();
  refuse(batch.tokens.has_value(), sequences, "batch.tokens is for sequences", "Give batch.size");
  refuse(batch.seconds.has_value(), speech, "batch.seconds is for audio", "Give batch.size or batch.tokens");
  refuse(batch.quadratic || bucket.min_length || bucket.max_length || !bucket.listed_edges().empty(),
         sequences, "batch.quadratic and the lengths under [bucket] are for sequences", "Leave them out");
  const bool arrays = kind.input == Role::array || kind.input == Role::any;
  refuse(setup_.augment.has_detection_augmentation() || setup_.augment.mosaic_off.amount > 0 ||
             setup_.image.shorter,
         detects(), "image.shorter, and mosaic, scale, shift and the colours under [augment], are for detect",
         "Leave them out");
  refuse(!setup_.augment.shorter.empty(), detects(), "augment.shorter is for detect", "Leave it out");
  refuse(setup_.augment.mixup > 0, kind.is_built_in && has_classes(kind.target),
         "augment.mixup is for classify and detect", "Leave it out");
  refuse(setup_.augment.mixup_alpha != loader::AugmentConfig().mixup_alpha, detects(),
         "augment.mixup_alpha is for detect", "Leave it out; under classify, augment.mixup is the alpha");
  refuse(setup_.augment.has_resized_crop() || setup_.augment.crop > 0, !detects(),
         "augment.area and augment.crop would cut objects off", "Give augment.scale and augment.shift");
  refuse(setup_.augment.has_resized_crop(), arrays, "augment.area needs images", "Leave it out");
  refuse(setup_.augment.changes_images(), arrays || detects(), "augment.flip and augment.crop need images",
         "Turn them off");
  refuse(setup_.augment.changes_pixels(), arrays,
         "augment.policy and augment.erase are for the images of classify, regress and script",
         "Leave them out");
  refuse(fields_.normalizes("input"), kind.normalizes_inputs,
         "data.normalize input is for classify and regress", "Leave it out");
  refuse(fields_.normalizes("target"), kind.normalizes_targets, "data.normalize target is for regress",
         "Leave it out");
  config::refuse_keys_of_other_kinds(task_kinds(), kind.keys, setup_.own, "the task is " + kind.name);
  refuse(!fields_.fields.empty(), kind.takes_all_fields(), "data.fields is for script",
         "Give data.input and data.target");
  refuse(fields_.input != "input" || fields_.target != "target", !kind.takes_all_fields(),
         "data.input and data.target say what is input and what is target", "Give data.fields");
  refuse(fields_.input.find(',') != std::string::npos, arrays, "data.input lists several fields", "Give one");
  refuse(!setup_.model.file.empty(), kind.is_built_in || kind.input == Role::any || detects(),
         "model.file is for dtrain's own tasks", "Give --task script, and work out the loss in the model");
  refuse(
      setup_.augment.has_spec_augment() || fields_.normalizes("utterance"), speech || kind.takes_all_fields(),
      "augment.freq_masks, augment.time_masks, augment.time_warp and data.normalize utterance are for audio",
      "Leave them out");
  refuse(setup_.augment.changes_audio(), speech || kind.takes_all_fields(),
         "augment.speeds and augment.noise are for audio", "Leave them out");
  refuse(setup_.loss.label_smoothing > 0, predicts_text() && !speech && !detects(),
         "loss.label_smoothing is for classify, seq2seq and lm", "Leave it out");
}

std::map<std::string, std::string> ConfiguredTask::unusable_keys() const {
  const TaskKind& kind = evaluation_;
  std::map<std::string, std::string> reasons;
  std::string chosen = "the task is " + kind.name;
  const auto unless = [&](bool applies, std::string_view keys, std::string_view use) {
    if (applies) return;
    for (const std::string_view key : split(keys, " ")) {
      reasons.try_emplace(std::string(key), fmt::format("is for {}, but {}", use, chosen));
    }
  };
  unless(false, join(config::keys_of_other_kinds(task_kinds(), kind.keys), " "), "another task");
  unless(kind.has_lengths(), "bucket.count bucket.agree bucket.edges",
         "samples that differ in length or shape");
  unless(kind.takes_all_fields(), "valid.higher_is_better", "a metric that a model of task script returns");
  // A plug-in's task is given the remaining keys, and may use any of them.
  if (!kind.is_built_in) return reasons;

  const bool arrays = kind.input == Role::array || kind.input == Role::any;
  unless(arrays || detects(), "image.size data.cache_gb", "images");
  unless(arrays, "image.centre image.mean image.std augment.aspect", "images that are cropped");
  unless(arrays, "image.train_size augment.rand_ops augment.rand_magnitude", "classify, regress and script");
  unless(!kind.continues_input(), "data.target", "a task with a target");
  unless(kind.input == Role::frames || kind.takes_all_fields(),
         "augment.freq_width augment.time_width augment.noise_snr augment.noise_share model.waveform",
         "audio");
  unless(kind.has_target(), "augment.crop", "the arrays of classify and regress");
  unless(has_classes(kind.target), "model.classes", "classify and detect");

  const bool has_tokens = kind.input == Role::tokens;
  unless(!detects(), "model.pad_id", "a model of sequences");
  unless(has_tokens && kind.has_target(), "model.start_id", "seq2seq");
  unless(has_tokens, "model.end_id", "seq2seq and lm");

  const ModelKind* named = model();
  chosen = named == nullptr ? "the model is a model.file" : "the model is " + named->name;
  unless(named == nullptr,
         "model.ops model.allow_traced model.pad_id model.start_id model.end_id model.lora model.lora_rank "
         "model.lora_train model.recompute model.waveform loss.aux_weight",
         "a model.file");
  if (named != nullptr && !named->is_built_in) return reasons;
  unless(false, "model.options", "a plug-in");
  unless(named == nullptr || named->takes_any_image_size, "image.train_size",
         "a model that takes images of any size, such as a ResNet");
  unless(named == nullptr || named->has_batch_norm, "model.sync_norm", "a model with BatchNorm");
  const ModelSizes sizes = named == nullptr ? ModelSizes() : named->defaults;
  unless(sizes.heads > 0, "model.heads", "a model with attention");
  unless(sizes.heads > 0 || sizes.ffn > 0, "model.ffn", "a cnn, or a model with attention");
  return reasons;
}

}  // namespace dtrain::tasks
