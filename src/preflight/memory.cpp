#include "dtrain/preflight/memory.hpp"

#include <cmath>

#include "dtrain/checkpoint/checkpoint.hpp"
#include "dtrain/core/text.hpp"
#include "dtrain/core/units.hpp"

namespace dtrain::preflight {
namespace {

/// A CPU rank that trains a tiny model takes about this much. The figure for a GPU is an assumption.
constexpr int64_t kProgramBytes = 400'000'000;
constexpr int64_t kCudaContextBytes = 1'000'000'000;

/// Halves a lane's batch until it fits, and makes up for that with more lanes, so the global batch stays.
/// The reference batch is stated, since its default follows batch.lanes.
std::vector<std::string> split_lanes(const ModelFootprint& model, MemorySettings& settings,
                                     int64_t capacity) {
  const sampling::BatchConfig batch = settings.batch;
  int64_t factor = 1;
  for (int64_t total = 0; (total = MemoryEstimate::of(model, settings).total) > capacity; factor *= 2) {
    MemorySettings finer = settings;
    finer.samples /= 2;
    finer.lanes *= 2;
    // A second lane on a rank takes memory of its own, so only the activations say whether halving helps.
    const double saved = finer.samples * model.sample_bytes;
    if (finer.samples < 1 || batch.budget() % (2 * factor) != 0 ||
        saved < 0.01 * static_cast<double>(total)) {
      break;
    }
    settings = finer;
  }
  if (factor == 1) return {};
  return {fmt::format("--{} {}", batch.key(), batch.budget() / factor),
          fmt::format("--batch.lanes {}", settings.lanes),
          fmt::format("--scale.reference_batch {}", settings.reference_batch)};
}

}  // namespace

MemoryEstimate MemoryEstimate::of(const ModelFootprint& model, const MemorySettings& settings) {
  const int64_t trained = model.weights.all;
  const bool is_sharded = settings.optim.is_sharded(trained, settings.ranks);
  const int64_t shards = is_sharded ? settings.ranks : 1;
  const optim::OptimizerBytes optimizer = optim::optimizer_kind(settings.optim.name).bytes(model.weights);
  const int64_t saved_state = optimizer.state + (settings.optim.ema > 0 ? 4 * trained : 0);

  MemoryEstimate memory{.is_sharded = is_sharded, .weights = (4 * trained) + model.other_bytes};
  // Beside the gradients are their fixed-point sum, or else their copies in bf16: one to send, and one that
  // holds a rank's earlier lanes while the noise scale is measured.
  const int64_t copies =
      (settings.reduces_in_bf16 && settings.ranks > 1 ? 1 : 0) + (settings.lanes > settings.ranks ? 1 : 0);
  memory.gradients = trained * (4 + (settings.is_reproducible ? 8 : 2 * copies));
  memory.state = ((saved_state + optimizer.scratch) / shards) + optimizer.unsharded_scratch;
  memory.activations = std::llround(model.pass_bytes + (settings.samples * model.sample_bytes));
  const int64_t file = memory.weights + saved_state;
  memory.checkpoint = file / (is_sharded || checkpoint::ranks_for(file, 2) > 1 ? settings.ranks : 1);
  memory.program = settings.on_gpus ? kCudaContextBytes : kProgramBytes + model.file_bytes;
  memory.total = memory.weights + memory.gradients + memory.state + memory.activations + memory.program +
                 (settings.on_gpus ? 0 : memory.checkpoint);
  return memory;
}

std::string MemoryEstimate::text(bool on_gpus) const {
  return fmt::format("{} on a {}: weights {}, gradients {}, {}optimizer state {}, activations {}, {} {}{} {}",
                     bytes_text(total), on_gpus ? "GPU" : "rank", bytes_text(weights), bytes_text(gradients),
                     is_sharded ? "sharded " : "", bytes_text(state), bytes_text(activations),
                     on_gpus ? "CUDA" : "program", bytes_text(program),
                     on_gpus ? "; on the host, a checkpoint's copy" : ", a checkpoint's copy",
                     bytes_text(checkpoint));
}

Json MemoryEstimate::to_json() const {
  return {{"total", total},    {"weights", weights},         {"gradients", gradients},
          {"state", state},    {"activations", activations}, {"checkpoint", checkpoint},
          {"program", program}};
}

MemoryRemedy MemoryRemedy::find(const ModelFootprint& model, MemorySettings settings, int64_t capacity) {
  MemoryRemedy remedy;
  const auto total = [&] { return MemoryEstimate::of(model, settings).total; };
  const auto try_flag = [&](const char* flag, const std::function<void()>& change) {
    const int64_t before = total();
    if (before <= capacity) return;
    change();
    if (total() < before) remedy.flags.emplace_back(flag);
  };
  try_flag("--optim.shard true", [&] { settings.optim.shard = true; });
  const MemorySettings unsplit = settings;
  const std::vector<std::string> for_lanes = split_lanes(model, settings, capacity);
  if (total() < MemoryEstimate::of(model, unsplit).total) {
    remedy.flags.insert(remedy.flags.end(), for_lanes.begin(), for_lanes.end());
  } else {
    settings = unsplit;
  }
  try_flag("--reduce.precision fp32", [&] { settings.reduces_in_bf16 = false; });
  try_flag("--run.reproducible false", [&] { settings.is_reproducible = false; });
  try_flag("--optim.ema 0", [&] { settings.optim.ema = 0; });
  remedy.total = total();
  return remedy;
}

std::string MemoryRemedy::text(int64_t capacity) const {
  std::string with_flags = fmt::format("{} would make it {}", join(flags, " "), bytes_text(total));
  if (total <= capacity) return with_flags;
  return fmt::format(
      "{}more ranks lower the sharded state, model.recompute an exported model's activations, and model.lora "
      "or "
      "model.freeze the gradients and the state",
      flags.empty() ? "" : with_flags + ", which is not enough; ");
}

}  // namespace dtrain::preflight
