#include "dtrain/run/sections.hpp"

namespace dtrain {

namespace {

constexpr OnResume kFree = OnResume::free;

}  // namespace

void DataConfig::declare(Keys& keys) {
  // The training set may move between launches. Its fingerprint is what must stay the same.
  keys.add("data.train", train, "a folder of shards, or one file").resume(kFree);
  keys.add("data.valid", valid, "the same, for validation; optional").resume(kFree);
  FieldConfig::declare(keys);
  keys.add("data.workers", workers, "threads on each rank that read and collate")
      .between(1, 256)
      .resume(kFree);
  keys.add("data.prefetch", prefetch, "steps that are agreed and read ahead").between(1, 1024).resume(kFree);
  keys.add("data.stage", stage,
           "a folder on each node's own disk to copy the shards to; auto is $SLURM_TMPDIR, $TMPDIR or /tmp")
      .resume(kFree);
  keys.add("data.cache_gb", cache_gb, "memory on each node for decoded pictures, which its ranks share")
      .between(0, 1e5)
      .resume(kFree);
}

void ReduceConfig::declare(Keys& keys) {
  keys.add("reduce.slice_mb", slice_mb,
           "gradients are sent during backward, in slices of at least this many MB")
      .between(1e-6, 1e6)
      .resume(kFree);
  keys.add("reduce.precision", precision, "how gradients travel between ranks; bf16 halves the bytes")
      .one_of({"fp32", "bf16"});
}

void RunConfig::declare(Keys& keys) {
  keys.add("run.dir", dir, "the run's folder; a new runs/NAME-DATE-TIME if not given").resume(kFree);
  keys.add("run.seed", seed, "the key to every random number");
  keys.add("run.device", device.kind, "where to compute").one_of({"auto", "cpu", "cuda"}).resume(kFree);
  keys.add("run.threads", device.threads, "auto",
           "compute threads on each rank; auto is its share of the cores, or 1 if reproducible")
      .between(1, 1024)
      .resume(kFree);
  keys.add("run.precision", device.precision,
           "of matrix products; auto is tf32 on a GPU that has it, and else fp32; mixed is bf16 or fp16 as "
           "the GPU allows, and fp32 on CPUs. Weights are always fp32")
      .one_of({"auto", "fp32", "tf32", "bf16", "fp16", "mixed"});
  keys.add("run.graphs", graphs,
           "replay the step from CUDA graphs; on is an error where auto would run eagerly")
      .one_of({"auto", "on", "off"})
      .resume(kFree);
  keys.add("run.share_gpus", device.share_gpus, "let several ranks use one GPU, which is slow, for trials")
      .resume(kFree);
  keys.add("run.reproducible", device.reproducible,
           "sum lanes exactly, for the same bits on any number of ranks");
  keys.add("run.stop_after", stop_after, "",
           "checkpoint and exit after this span of one launch; it is not saved")
      .resume(kFree);
  keys.add("run.time_margin", time_margin, "auto",
           "how long before Slurm's time limit to stop; auto follows the limit and what a save takes")
      .resume(kFree);
  keys.add("run.timeout", timeout, "the longest wait for a rank that is silent or makes no progress")
      .positive()
      .resume(kFree);
  keys.add("run.check_every", check_every, "never",
           "how often to compare the ranks' weights, besides before each save; or never")
      .positive()
      .resume(kFree);
}

void CheckpointConfig::declare(Keys& keys) {
  keys.add("checkpoint.every", every, "how often to save; also done at the end, and for a new best")
      .positive()
      .resume(kFree);
  keys.add("checkpoint.keep", keep, "how many of the newest to keep").at_least(1).resume(kFree);
  keys.add("checkpoint.keep_best", keep_best, "how many of the best to keep").at_least(1).resume(kFree);
  keys.add("checkpoint.each_epoch", each_epoch, "also save at the end of each epoch, and keep those")
      .resume(kFree);
}

void LogConfig::declare(Keys& keys) {
  keys.add("log.every", every, "how often to write a step event").positive().resume(kFree);
  keys.add("log.samples", samples, "write which samples each lane used").resume(kFree);
  keys.add("log.progress", progress, "how to show progress; auto is a bar on a terminal")
      .one_of({"auto", "bar", "lines"})
      .resume(kFree);
  keys.add("log.trace", trace, "never",
           "write trace.json, for Perfetto, of this span from the start of each launch")
      .positive()
      .resume(kFree);
}

}  // namespace dtrain
