#pragma once

#include "dtrain/device/device.hpp"
#include "dtrain/tasks/configured_task.hpp"

namespace dtrain::run {

// The sections of the config that no other module owns.

struct DataConfig : tasks::FieldConfig {
  /// The training set's datasets. Until `split_training_set` has run, one item holds the key's whole text.
  std::vector<fs::path> train;
  std::vector<double> weights;
  fs::path valid;
  double cache_gb = 0;
  int64_t workers = 1;
  int64_t prefetch = 4;
  fs::path stage;

  void declare(config::Keys& keys);
  /// Returns `weights`, or nothing if all are 1, which is the same as giving none.
  [[nodiscard]] std::vector<double> effective_weights() const;
};

struct ReduceConfig {
  double slice_mb = 8;
  std::string precision = "fp32";

  void declare(config::Keys& keys);
};

struct RunConfig {
  fs::path dir;
  fs::path from;
  int64_t seed = 0;
  device::DeviceOptions device;
  std::string graphs = "auto";
  std::optional<Duration> stop_after;
  std::optional<Duration> time_margin;
  Duration timeout = Duration::seconds(mpi::kDefaultTimeout);
  std::optional<Duration> check_every = Duration::steps(500);

  void declare(config::Keys& keys);
};

struct CheckpointConfig {
  /// If `every` is unset, it follows what a save costs.
  std::optional<Duration> every;
  int64_t keep = 3;
  int64_t keep_best = 1;
  bool each_epoch = false;

  void declare(config::Keys& keys);
};

struct LogConfig {
  Duration every = Duration::steps(50);
  bool samples = false;
  std::string progress = "auto";
  std::optional<Duration> trace;

  void declare(config::Keys& keys);
};

struct ValidConfig {
  struct Set {
    std::string name;
    fs::path path;
  };

  Duration every = Duration::epochs(1);
  std::string metric = "auto";
  std::optional<bool> higher_is_better;
  bool ema = true;
  std::optional<int64_t> patience;
  /// The validation sets besides data.valid.
  std::vector<Set> sets;
  std::optional<Duration> quick_every;
  /// If `quick_samples` is unset, a quick validation computes only the loss, over all samples.
  std::optional<int64_t> quick_samples;

  void declare(config::Keys& keys);
};

}  // namespace dtrain::run
