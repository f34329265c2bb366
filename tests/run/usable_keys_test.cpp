// Every key against every task and model: a value is accepted only where it can have an effect.
#include "dtrain/run/config/request.hpp"
#include "run/config/idle_keys.hpp"
#include "support.hpp"

namespace dtrain::run {
namespace {

/// A name for each task with each of its models, and the arguments that choose it.
const std::map<std::string, std::string>& setups() {
  static const std::map<std::string, std::string> all = {
      {"classify-mlp", "--task classify"},
      {"classify-cnn", "--task classify --model.name cnn"},
      {"classify-resnet", "--task classify --model.name resnet18"},
      {"classify-file", "--task classify --model.file m.pt"},
      {"regress-mlp", "--task regress"},
      {"regress-resnet", "--task regress --model.name resnet50"},
      {"regress-file", "--task regress --model.file m.pt"},
      {"seq2seq-transformer", "--task seq2seq"},
      {"seq2seq-file", "--task seq2seq --model.file m.pt2"},
      {"lm-transformer", "--task lm"},
      {"lm-file", "--task lm --model.file m.pt2"},
      {"ctc-file", "--task ctc --model.file m.pt2"},
      {"ctc-conformer", "--task ctc"},
      {"transducer-file", "--task transducer --model.file m.pt2"},
      {"transducer-conformer", "--task transducer"},
      {"detect-yolo", "--task detect"},
      {"detect-file", "--task detect --model.file m.pt"},
      {"script-file", "--task script --model.file m.pt"}};
  return all;
}

struct KeyUse {
  /// Settings as KEY=VALUE, with no value at its default.
  std::string_view settings;
  /// The tasks, the models and the pairs of both that can use them.
  std::string_view users;
};

constexpr std::string_view kAnyTask = "classify regress seq2seq lm ctc transducer detect script";
constexpr std::string_view kWithLengths = "seq2seq lm ctc transducer classify-file regress-file script";

constexpr auto kUses = std::to_array<KeyUse>(
    {{"model.width=32 model.dropout=0.3", "mlp cnn resnet transformer conformer yolo"},
     {"model.layers=3", "mlp cnn transformer conformer yolo"},
     {"model.heads=2", "transformer conformer"},
     {"model.ffn=48", "cnn transformer conformer"},
     {"model.kernel=5 model.channels=8", "conformer"},
     {"model.norm=post model.tie=all", "transformer"},
     {"model.attention_dropout=0.1 model.activation_dropout=0.1", "transformer"},
     {"model.joiner=32 model.context=1 decode.max_symbols=2", "transducer"},
     {"model.classes=7", "classify detect"},
     {"model.options=x", ""},
     {"model.ops=a.so model.allow_traced=true model.lora=a model.recompute=a", "file"},
     // These need model.lora.
     {"model.lora_rank=2 model.lora_train=a", ""},
     {"model.pad_id=1", "classify-file regress-file seq2seq-file lm-file ctc-file script"},
     {"model.waveform=true", "ctc-file transducer-file script"},
     {"model.start_id=1", "seq2seq-file"},
     {"model.end_id=1", "seq2seq-file lm-file"},
     {"decode.max_new_tokens=3", "lm"},
     {"model.sync_norm=true", "cnn resnet yolo file"},
     {"data.input=x", "classify regress seq2seq lm ctc transducer detect"},
     {"data.target=y", "classify regress seq2seq ctc transducer detect"},
     {"batch.seconds=9", "ctc transducer"},
     {"data.fields=x valid.higher_is_better=true", "script"},
     {"data.normalize=input", "classify regress"},
     {"data.normalize=target loss.name=mae loss.delta=2", "regress"},
     {"data.normalize=utterance augment.freq_masks=1 augment.freq_width=3 "
      "augment.time_masks=1 augment.time_width=0.5 augment.time_warp=5 augment.speeds=0.9 "
      "augment.noise=n augment.noise_snr=5 augment.noise_share=1",
      "ctc transducer script"},
     {"data.cache_gb=1 image.size=64 augment.flip=true", "classify regress detect script"},
     {"image.centre=1 image.mean=0.5 image.std=0.5 augment.area=0.5 augment.aspect=2",
      "classify regress script"},
     {"augment.policy=rand augment.rand_ops=1 augment.rand_magnitude=5 augment.erase=0.5",
      "classify regress script"},
     {"image.train_size=32", "resnet classify-file regress-file script"},
     {"augment.cutmix=1", "classify"},
     {"augment.crop=2", "classify regress"},
     {"image.shorter=64 augment.mosaic=1 augment.mosaic_off=1epoch augment.scale=0.1 augment.shift=0.1 "
      "augment.hue=0.1 augment.saturation=0.1 augment.brightness=0.1 decode.min_score=0.5",
      "detect"},
     {"augment.shorter=32,48 augment.mixup_alpha=8 decode.max_objects=9", "detect"},
     {"augment.mixup=0.2", "classify detect"},
     {"decode.overlap=0.5", "detect"},
     {"loss.aux_weight=0.5", "detect-file"},
     {"loss.class_weights=balanced", "classify"},
     {"batch.tokens=99 batch.quadratic=50 bucket.min_length=2 bucket.max_length=9 bucket.edges=3,6",
      kWithLengths},
     {"bucket.count=2 bucket.agree=false bucket.edges=quantile",
      "seq2seq lm ctc transducer classify-file regress-file script detect"},
     {"loss.label_smoothing=0.1", "classify seq2seq lm"},
     {"decode.beam=2 decode.nbest=2", "seq2seq ctc transducer"},
     {"decode.length_penalty=2 decode.max_ratio=3 decode.max_extra=3 valid.bleu_tokens=intl", "seq2seq"},
     {"model.fresh=a model.freeze=a data.valid=v data.workers=2 data.prefetch=2 data.stage=auto batch.size=3 "
      "batch.accumulate=2 batch.lanes=2 optim.name=sgd optim.lr=1 optim.momentum=0.5 optim.weight_decay=1 "
      "optim.decay_all=false optim.clip=1 optim.ema=0.5 optim.groups=a\tlr=1 optim.nesterov=true "
      "optim.trust=1 optim.beta2=0.5 optim.epsilon=1 reduce.slice_mb=1 reduce.precision=bf16 scale.rule=none "
      "optim.shard=true optim.adjust_lr=match_rms_adamw optim.adamw_lr=1 optim.adamw_layers=a "
      "scale.max_batch=9 "
      "schedule.cooldown=1step "
      "scale.reference_batch=4 scale.max_lr=1 schedule.name=step schedule.warmup=1step "
      "schedule.warmup_from=1 schedule.final=1 schedule.milestones=1step schedule.decay=1 valid.every=1step "
      "valid.metric=loss valid.ema=false valid.patience=1 valid.sets=a=b valid.quick_every=1step "
      "valid.quick_samples=1 data.weights=2 "
      "run.dir=d run.seed=1 run.device=cpu run.threads=1 run.precision=fp16 run.graphs=off "
      "run.share_gpus=true run.reproducible=true run.stop_after=1step run.time_margin=1s run.timeout=1s "
      "run.check_every=1step "
      "checkpoint.every=1s checkpoint.keep=1 checkpoint.keep_best=2 checkpoint.each_epoch=true log.every=1s "
      "log.samples=true log.progress=bar log.trace=1s",
      kAnyTask}});

Request request_of(const std::string& words) {
  const std::string all = "--data.train data --schedule.length 1epoch " + words;
  const std::vector<std::string_view> parts = split(all, " ");
  return read_request(std::vector<std::string>(parts.begin(), parts.end()));
}

TEST(UsableKeys, AValueIsRefusedByTheTasksAndModelsThatCannotUseIt) {
  // These choose the task, the model and the data, or name a file that would be opened at once.
  std::set<std::string> tried = {"task",       "plugin",     "model.name",      "model.file",
                                 "model.init", "data.train", "schedule.length", "run.from"};
  for (const auto& [settings, users] : kUses) {
    for (const std::string_view setting : split(settings, " ")) {
      tried.emplace(setting.substr(0, setting.find('=')));
      for (const auto& [name, arguments] : setups()) {
        std::vector<std::string_view> names = split(name, "-");
        names.emplace_back(name);
        const std::vector<std::string_view> listed = split(users, " ");
        const bool is_usable = std::ranges::find_first_of(listed, names) != listed.end();
        const std::string words = fmt::format("{} --{}", arguments, setting);
        EXPECT_EQ(static_cast<bool>(refuses([&] { request_of(words); }, "")), !is_usable) << words;
      }
    }
  }
  Config config;
  const config::Keys keys = config.keys();
  for (const config::Key& key : keys.all()) {
    EXPECT_TRUE(tried.contains(key.name)) << key.name << " is not in the table";
  }
}

TEST(UsableKeys, EveryTaskTakesEveryDefault) {
  Config config;
  const config::Keys keys = config.keys();
  for (const auto& [name, arguments] : setups()) {
    std::vector<std::string> words;
    for (const config::Key& key : keys.all()) {
      if (!key.write().empty()) words.insert(words.end(), {"--" + key.name, key.write()});
    }
    const std::string rest = arguments + " --data.train data --schedule.length 1epoch";
    for (const std::string_view word : split(rest, " ")) words.emplace_back(word);
    EXPECT_NO_THROW(read_request(words)) << name;
  }
}

TEST(UsableKeys, AKeyThatAnotherMakesIdleGetsAWarning) {
  const auto warnings = [](const std::string& words) {
    return join(c10::fmap(warn_of_idle_keys(request_of(words).config, Config()),
                          [](const Warning& warning) { return warning.message; }),
                " ");
  };
  EXPECT_EQ(warnings("--task ctc --valid.patience 3"), "valid.patience has no effect without data.valid.");
  EXPECT_EQ(warnings("--task ctc --valid.patience 3 --data.valid v"), "");
  EXPECT_EQ(warnings("--task ctc --optim.name sgd --optim.trust 1 --optim.nesterov true"),
            "optim.trust has no effect on sgd.");
  EXPECT_TRUE(
      has_words(warnings("--task ctc --bucket.count 3 --bucket.edges 10,20"), "bucket.count has no effect"));
  EXPECT_TRUE(has_words(warnings("--task ctc --batch.quadratic 50"), "batch.quadratic has no effect"));
  EXPECT_TRUE(has_words(warnings("--task classify --model.fresh output"), "without model.init"));
  EXPECT_TRUE(
      has_words(warnings("--task regress --schedule.milestones 1epoch"), "unless schedule.name is step"));
}

TEST(UnknownKeys, GetTheKeyThatWasMeantOrNoGuess) {
  for (const auto& [given, meant] :
       std::map<std::string, std::string>{{"epochs", "schedule.length"},
                                          {"optim.learning_rate", "optim.lr"},
                                          {"batch-size", "batch.size"},
                                          {"optim.beta1", "optim.momentum"},
                                          {"optim.decay", "optim.weight_decay"},
                                          {"seed", "run.seed"},
                                          {"optimizer.lr", "optim.lr"},
                                          {"shedule.lenght", "schedule.length"},
                                          {"checkpoint.steps", "checkpoint.every"},
                                          {"model.eps", ""},
                                          {"model.quantize", ""},
                                          {"augment.gridmask", ""},
                                          {"reprob", "augment.erase"},
                                          {"optim.beta3", ""},
                                          {"model.size", ""},
                                          {"gpus", ""}}) {
    const std::string guess = meant.empty() ? "" : " Did you mean --" + meant + "?";
    const std::string flag = "--" + given;
    EXPECT_TRUE(
        refuses([&] { request_of(flag + " 1"); }, fmt::format("'{}'.{} dtrain --help-keys", flag, guess)));
  }
}

TEST(UsableKeys, TheConfigOfAReleasedRunCanBeRepeated) {
  EXPECT_NO_THROW(request_of("--task classify --decode.max_extra 10"));
}

TEST(Limits, AMillionLanesAreRefused) {
  EXPECT_TRUE(refuses([] { request_of("--task classify --batch.lanes 1000000"); }, "at most 65536"));
}

}  // namespace
}  // namespace dtrain::run
