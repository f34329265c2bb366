#include "dtrain/run/sections.hpp"

#include <cctype>

namespace dtrain::run {
namespace {

/// Declares a key that may change when a run is resumed, with no need for --accept-changes.
template <class Field, class... Texts>
config::Key& add_free(config::Keys& keys, const char* name, Field& field, Texts... texts) {
  return keys.add(name, field, texts...).resume(config::OnResume::free);
}

/// Returns the NAME of "NAME=...", or "" if the text does not begin that way.
std::string_view name_in(std::string_view text) {
  const std::string_view name = trim(text.substr(0, text.find('=')));
  const auto plain = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_' || c == '-' || c == '.'; };
  return text.find('=') != std::string_view::npos && std::ranges::all_of(name, plain) ? name : "";
}

/// Parses valid.sets, a list of NAME=PATH. A comma that no NAME= follows is part of a path.
std::vector<ValidConfig::Set> parse_sets(std::string_view text) {
  std::vector<ValidConfig::Set> sets;
  while (!text.empty()) {
    size_t end = text.find(',');
    while (end != std::string_view::npos && name_in(text.substr(end + 1)).empty()) {
      end = text.find(',', end + 1);
    }
    const std::string_view item = text.substr(0, end);
    const std::string name(name_in(item));
    const std::string_view path = trim(item.substr(item.find('=') + 1));
    if (name.empty() || path.empty() || std::ranges::count(sets, name, &ValidConfig::Set::name) > 0) {
      throw InputError(
          "give each set a name of its own, in letters and digits, as in: news=data/news, web=data/web");
    }
    config::values::read(path, sets.emplace_back(ValidConfig::Set{.name = name}).path);
    text = end == std::string_view::npos ? "" : text.substr(end + 1);
  }
  return sets;
}

std::string write_sets(const std::vector<ValidConfig::Set>& sets) {
  return join(c10::fmap(sets, [](const auto& set) { return set.name + "=" + set.path.string(); }), ", ");
}

std::vector<double> parse_weights(std::string_view text) {
  constexpr double kMaxWeight = 1000;
  std::vector<double> weights;
  config::values::read(text, weights);
  if (std::ranges::all_of(weights, [](double weight) { return weight > 0 && weight <= kMaxWeight; })) {
    return weights;
  }
  throw InputError(
      "each weight must be above 0 and at most {}. To do without a dataset, take it out of data.train",
      kMaxWeight);
}

}  // namespace

std::vector<double> DataConfig::effective_weights() const {
  return std::ranges::count(weights, 1.0) == std::ssize(weights) ? std::vector<double>() : weights;
}

void DataConfig::declare(config::Keys& keys) {
  // data.train may change on resume, because the data may move. The data's fingerprint is checked instead.
  add_free(keys, "data.train", train,
           "the training set: a folder of shards, or one HDF5 file; or several, with commas")
      .read = [this](std::string_view text) {
    train.clear();
    if (!text.empty()) config::values::read(text, train.emplace_back());
  };
  keys.add_parsed(
      "data.weights", [this](std::string_view text) { weights = parse_weights(text); },
      [this] { return config::values::write(effective_weights()); },
      "how often each dataset of data.train is used in an epoch, as in 1, 3 or 1, 0.25; by default, once");
  add_free(keys, "data.valid", valid, "the validation set, if any: a folder of shards, or one HDF5 file");
  declare_fields(keys);
  add_free(keys, "data.workers", workers, "data loader threads on each rank").between(1, 256);
  add_free(keys, "data.prefetch", prefetch, "how many steps' batches are chosen and loaded in advance")
      .between(1, 1024);
  add_free(keys, "data.stage", stage,
           "a folder on each node's own disk to copy the shards to; auto is $SLURM_TMPDIR, $TMPDIR or /tmp");
  add_free(keys, "data.cache_gb", cache_gb,
           "memory on each node for a cache of decoded images, which its ranks share")
      .between(0, 1e5);
}

void ReduceConfig::declare(config::Keys& keys) {
  add_free(keys, "reduce.slice_mb", slice_mb,
           "gradients are all-reduced during backward, in slices of at least this many MB (DDP's "
           "bucket_cap_mb)")
      .between(1e-6, 1e6);
  keys.add("reduce.precision", precision,
           "the data type of gradients in the all-reduce; bf16 halves the bytes")
      .one_of({"fp32", "bf16"});
}

void RunConfig::declare(config::Keys& keys) {
  add_free(keys, "run.dir", dir, "the run's folder; a new runs/NAME-DATE-TIME if not given");
  add_free(keys, "run.from", from,
           "a checkpoint to go on from in a new run.dir, with its config, optimizer and place in the data");
  keys.add("run.seed", seed, "the seed of all random numbers");
  add_free(keys, "run.device", device.kind, "where to compute").one_of({"auto", "cpu", "cuda"});
  add_free(keys, "run.threads", device.threads, "auto",
           "compute threads on each rank; auto is its share of the cores, or 1 if reproducible")
      .between(1, 1024);
  keys.add("run.precision", device.precision,
           "the precision of matrix multiplies; auto is tf32 on a GPU that has it, and else fp32; mixed is "
           "bf16 or fp16 as the GPU allows, and fp32 on CPUs. Weights are always fp32")
      .one_of({"auto", "fp32", "tf32", "bf16", "fp16", "mixed"});
  add_free(keys, "run.graphs", graphs,
           "replay the step from CUDA graphs; if the step cannot be captured, auto runs it eagerly and on is "
           "an error")
      .one_of({"auto", "on", "off"});
  add_free(keys, "run.share_gpus", device.share_gpus,
           "let several ranks use one GPU, which is slow and only for testing");
  keys.add("run.reproducible", device.reproducible,
           "sum gradients exactly, so that the weights are bit-identical on any number of ranks");
  add_free(keys, "run.stop_after", stop_after, "",
           "save a checkpoint and exit after this many steps or epochs, or this time; it applies to one "
           "launch only");
  add_free(keys, "run.time_margin", time_margin, "auto",
           "how long before Slurm's time limit to stop; auto follows the limit and what a save takes");
  add_free(keys, "run.timeout", timeout, "the longest wait for a rank that is silent or makes no progress")
      .positive();
  add_free(keys, "run.check_every", check_every, "never",
           "how often to check that all ranks have the same weights, which is also done before each save; "
           "never turns both off")
      .positive();
}

void CheckpointConfig::declare(config::Keys& keys) {
  add_free(
      keys, "checkpoint.every", every, "auto",
      "how often to save a checkpoint, besides at the end and at each new best; auto is as often as costs "
      "1% of the time, from 1 to 15 minutes")
      .positive();
  add_free(keys, "checkpoint.keep", keep, "how many of the newest checkpoints to keep").at_least(1);
  add_free(keys, "checkpoint.keep_best", keep_best, "how many of the best checkpoints to keep").at_least(1);
  add_free(keys, "checkpoint.each_epoch", each_epoch, "also save at the end of each epoch, and keep those");
}

void LogConfig::declare(config::Keys& keys) {
  add_free(keys, "log.every", every, "how often to log the loss and speed to metrics.jsonl").positive();
  add_free(keys, "log.samples", samples, "log which samples each lane used in each step");
  add_free(keys, "log.progress", progress, "how to show progress; auto is a bar on a terminal")
      .one_of({"auto", "bar", "lines"});
  add_free(keys, "log.trace", trace, "never",
           "how much of the start of each launch to record in trace.json, for Perfetto")
      .positive();
}

void ValidConfig::declare(config::Keys& keys) {
  add_free(keys, "valid.every", every, "how often to validate; it is also done at the end").positive();
  add_free(keys, "valid.metric", metric,
           "the metric that chooses the best checkpoint; auto is the task's first metric");
  add_free(keys, "valid.higher_is_better", higher_is_better, "auto",
           "whether higher is better, for a valid.metric that a model of task script returns");
  add_free(keys, "valid.ema", ema,
           "with optim.ema, whether validation, eval and predict use the moving average of the weights");
  add_free(keys, "valid.patience", patience, "none",
           "stop early after this many validations in a row without improvement")
      .at_least(1);
  keys.add_parsed(
          "valid.sets", [this](std::string_view text) { sets = parse_sets(text); },
          [this] { return write_sets(sets); },
          "more sets to score beside data.valid, as in news=data/news, web=data/web")
      .resume(config::OnResume::free);
  add_free(keys, "valid.quick_every", quick_every, "never",
           "how often to do a quick validation between the full ones")
      .positive();
  add_free(keys, "valid.quick_samples", quick_samples, "none",
           "a quick validation scores a fixed subset of this many samples; with none, it computes only the "
           "loss, on all samples")
      .at_least(1);
}

}  // namespace dtrain::run
