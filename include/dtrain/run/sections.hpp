#pragma once

#include "dtrain/device/device.hpp"
#include "dtrain/tasks/configured_task.hpp"

namespace dtrain {

// The sections of the config that no other module owns.

struct DataConfig : FieldConfig {
  fs::path train;
  fs::path valid;
  double cache_gb = 0;
  int64_t workers = 1;
  int64_t prefetch = 4;
  fs::path stage;

  void declare(Keys& keys);
};

struct ReduceConfig {
  double slice_mb = 8;
  std::string precision = "fp32";

  void declare(Keys& keys);
};

struct RunConfig {
  fs::path dir;
  int64_t seed = 0;
  device::DeviceOptions device;
  std::string graphs = "auto";
  std::optional<Span> stop_after;
  std::optional<Span> time_margin;
  Span timeout = Span::seconds(kDefaultTimeout);
  std::optional<Span> check_every = Span::steps(500);

  void declare(Keys& keys);
};

struct CheckpointConfig {
  Span every = Span::seconds(900);
  int64_t keep = 3;
  int64_t keep_best = 1;
  bool each_epoch = false;

  void declare(Keys& keys);
};

struct LogConfig {
  Span every = Span::steps(50);
  bool samples = false;
  std::string progress = "auto";
  std::optional<Span> trace;

  void declare(Keys& keys);
};

struct ValidConfig {
  struct Set {
    std::string name;
    fs::path path;
  };

  Span every = Span::epochs(1);
  std::string metric = "auto";
  std::optional<bool> higher_is_better;
  bool ema = true;
  std::optional<int64_t> patience;
  /// The validation sets besides data.valid.
  std::vector<Set> sets;
  std::optional<Span> quick_every;
  /// If `quick_samples` is unset, a quick validation computes only the loss, over all samples.
  std::optional<int64_t> quick_samples;

  void declare(Keys& keys);
};

}  // namespace dtrain
