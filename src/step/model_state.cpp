#include "dtrain/step/model_state.hpp"

#include <ATen/ATen.h>

#include "dtrain/core/error.hpp"
#include "dtrain/core/patterns.hpp"
#include "dtrain/tasks/task.hpp"

namespace dtrain::step {
namespace {

optim::Arena::Layout layout_of(int shards, const Distribution& distribution) {
  if (shards == 1 && !distribution.is_exact) return {.alignment = optim::Arena::kAlignment, .grain = 1};
  return {.alignment = ops::Share::kBlock, .grain = shards * ops::Share::kGrain};
}

/// Beyond 32 ranks, sharded slices grow with the ranks, so that each rank's piece of one stays worth a
/// message and a write. They grow only to a sixteenth of the model, since nothing overlaps the first or the
/// last.
comm::GradientSlices slices_of(const optim::Arena& weights, int shards, const Distribution& distribution) {
  const int64_t asked = distribution.slice_floats.value_or(weights.size() + 1);
  const int64_t least = std::max(asked, std::min(asked * ceil_div(shards, 32), weights.size() / 16));
  return {weights.ranges(), weights.size(), least, layout_of(shards, distribution).grain};
}

int64_t count_values(const NamedTensors& tensors) {
  return sum(c10::fmap(tensors, [](const auto& named) { return named.second.numel(); }));
}

}  // namespace

struct ModelState::Sorted {
  NamedTensors weights;
  NamedTensors statistics;
  NamedTensors counters;
  int64_t own_counters = 0;
  NamedTensors constants;
  std::vector<std::shared_ptr<torch::nn::Module>> frozen_norms;
};

ModelState::Sorted ModelState::sort(torch::nn::Module& model, const std::vector<std::string>& frozen) {
  const NamedTensors state = state_of(model);
  check_patterns("model.freeze", frozen, names_of(state));
  // A tied tensor is frozen if any of its names matches.
  std::set<const void*> fixed;
  for (const auto& [name, tensor] : state) {
    if (matches_any_pattern(frozen, name)) fixed.insert(tensor.unsafeGetTensorImpl());
  }
  const auto is_unfrozen = [&](const at::Tensor& tensor) {
    return !fixed.contains(tensor.unsafeGetTensorImpl());
  };

  Sorted sorted;
  for (const auto& named : model.named_modules("", /*include_self=*/false)) {
    const auto buffers = named.value()->named_buffers(/*recurse=*/false);
    const at::Tensor* mean = buffers.find("running_mean");
    if (mean == nullptr || is_unfrozen(*mean)) continue;
    sorted.frozen_norms.push_back(named.value());
    for (const auto& buffer : buffers) fixed.insert(buffer.value().unsafeGetTensorImpl());
  }
  for (const auto& named : distinct(model.named_parameters().pairs())) {
    if (!is_unfrozen(named.second)) named.second.set_requires_grad(false);
    (named.second.requires_grad() ? sorted.weights : sorted.constants).push_back(named);
  }
  for (const auto& named : distinct(model.named_buffers().pairs())) {
    const at::Tensor& buffer = named.second;
    // A buffer with infinities, such as an attention mask, counts as constant: its change cannot be averaged.
    if (is_unfrozen(buffer) && buffer.scalar_type() == at::kFloat && buffer.isfinite().all().item<bool>()) {
      sorted.statistics.push_back(named);
    } else if (is_unfrozen(buffer) && buffer.scalar_type() == at::kLong && buffer.numel() == 1) {
      const bool own = !named.first.ends_with("num_batches_tracked");
      sorted.counters.insert(own ? sorted.counters.begin() + sorted.own_counters++ : sorted.counters.end(),
                             named);
    } else {
      sorted.constants.push_back(named);
    }
  }
  if (sorted.weights.empty()) {
    throw InputError("the model has no parameter left to train. Check model.freeze, and requires_grad.");
  }
  return sorted;
}

NamedTensors ModelState::trained_parameters(torch::nn::Module& model,
                                            const std::vector<std::string>& frozen) {
  return sort(model, frozen).weights;
}

ModelState::ModelState(torch::nn::Module& model, const std::vector<std::string>& frozen,
                       const optim::OptimConfig& optim, const Distribution& distribution, c10::Device device)
    : ModelState(model, sort(model, frozen), optim, distribution, device) {}

ModelState::ModelState(const torch::nn::Module& model, const Sorted& sorted, const optim::OptimConfig& optim,
                       const Distribution& distribution, c10::Device device)
    : module_(model),
      shards_(optim.is_sharded(count_values(sorted.weights), distribution.peers.size)
                  ? distribution.peers.size
                  : 1),
      weights_(sorted.weights, device, layout_of(shards_, distribution)),
      slices_(slices_of(weights_, shards_, distribution)),
      statistics_(sorted.statistics, device),
      statistics_before_(at::empty_like(statistics_.flat())),
      counters_(at::zeros({std::ssize(sorted.counters)}, at::device(device).dtype(at::kLong))),
      own_counters_(sorted.own_counters),
      counters_before_(at::empty_like(counters_)),
      // Counters advance by 1 by default, because dtrain's own BatchNorm does not count its batches itself.
      counter_steps_(at::ones_like(counters_)),
      constants_(sorted.constants),
      frozen_norms_(sorted.frozen_norms) {
  ops::Share share{.peers = distribution.peers};
  if (shards_ > 1) share.partition = {slices_.ranges(), distribution.peers.rank, shards_};
  if (shards_ > 1 || distribution.is_exact) share.blocks = weights_.used_size() / ops::Share::kBlock;
  weights_.set_share(std::move(share));
  for (int64_t i = 0; const auto& [name, counter] : sorted.counters) {
    counter.set_data(counters_[i++].view(counter.sizes()).copy_(counter));
  }
  for (const auto& [name, constant] : constants_) constant.set_data(constant.to(device));
  own_buffers_.assign(sorted.counters.begin(), sorted.counters.begin() + own_counters_);
  // A module with only these buffers is a BatchNorm, or a frozen one.
  const std::set<std::string_view> of_norms = {"running_mean", "running_var", "weight", "bias"};
  std::set<std::string_view> others;
  for (int64_t i = 0; i < own_counters_; ++i) others.insert(module_of(sorted.counters[i].first));
  for (const auto& [name, buffer] : sorted.statistics) {
    if (!of_norms.contains(name.substr(module_of(name).size()))) others.insert(module_of(name));
  }
  std::ranges::copy_if(sorted.statistics, std::back_inserter(own_buffers_),
                       [&](const auto& named) { return others.contains(module_of(named.first)); });
}

void ModelState::sum_lanes_in(const std::set<std::string>& names) {
  if (names.empty()) return;
  const at::Tensor statistics = at::zeros({statistics_.size()}, at::kBool);
  for (const auto& [name, part] : statistics_.views_of(statistics)) part.fill_(names.contains(name));
  const at::Tensor counters = at::zeros({own_counters_}, at::kBool);
  for (int64_t i = 0; i < own_counters_; ++i) counters[i].fill_(names.contains(own_buffers_[i].first));
  summed_statistics_ = statistics.to(counters_.device());
  summed_counters_ = counters.to(counters_.device());
}

at::Tensor ModelState::weights_of(const at::Tensor& weight) const {
  return summed_statistics_.defined() ? at::where(summed_statistics_, at::ones_like(weight), weight) : weight;
}

void ModelState::save_buffers() {
  if (statistics_.size() > 0) statistics_before_.copy_(statistics_.flat());
  if (counters_.numel() > 0) counters_before_.copy_(counters_);
}

at::Tensor ModelState::weight_checksums() const {
  const at::Tensor bits = weights_.flat().view(at::kInt);
  const auto checksum = [&](Range range) { return bits.slice(0, range.begin, range.end).sum(at::kInt); };
  return at::stack(c10::fmap(weights_.ranges(), checksum)).cpu();
}

void ModelState::begin_lane() {
  save_buffers();
  for (const auto& norm : frozen_norms_) norm->eval();
  versions_ = c10::fmap(constants_, [](const auto& constant) { return constant.second._version(); });
}

void ModelState::end_lane(const at::Tensor& change, const at::Tensor& weight, const at::Tensor& counts) {
  if (statistics_.size() > 0) change.addcmul_(statistics_.flat() - statistics_before_, weights_of(weight));
  // Each byte of a counter's change travels in a float of its own, so that no bit is lost.
  if (own_counters_ > 0) {
    counts.copy_((counters_ - counters_before_).slice(0, 0, own_counters_).view(at::kByte));
  }
  undo_lane();
}

void ModelState::end_dry_run() {
  if (const at::Tensor changed = (weight_checksums() != checksums_before_).nonzero(); changed.numel() > 0) {
    throw InputError(
        "the model's forward changes its parameter {}, which the ranks could not keep alike. Make it a "
        "buffer, or leave it to the optimizer.",
        weights_.tensors().at(changed[0].item<int64_t>()).first);
  }
  counter_steps_.copy_(
      at::where(counters_ != counters_before_, counters_ - counters_before_, counter_steps_));
  undo_lane();
}

void ModelState::restore_buffers() {
  if (statistics_.size() > 0) statistics_.flat().copy_(statistics_before_);
  if (counters_.numel() > 0) counters_.copy_(counters_before_);
}

void ModelState::undo_lane() {
  restore_buffers();
  for (size_t i = 0; i < constants_.size(); ++i) {
    if (constants_[i].second._version() == versions_[i]) continue;
    throw InputError(
        "the model's forward changes {}, which the ranks could not keep alike. A buffer that changes must be "
        "finite float32 or a single int64, and not in model.freeze.",
        constants_[i].first);
  }
}

void ModelState::end_step(const at::Tensor& change, const at::Tensor& samples, const at::Tensor& counts,
                          const at::Tensor& applied) {
  if (statistics_.size() > 0) {
    statistics_.flat().add_(at::where(applied, change / weights_of(samples.sum()), 0));
  }
  if (own_counters_ > 0) {
    const at::Tensor by_lane = counts.to(at::kByte).flatten().view(at::kLong).view({-1, own_counters_});
    const at::Tensor of_fullest = by_lane.index_select(0, samples.argmax().view(1))[0];
    counter_steps_.slice(0, 0, own_counters_)
        .copy_(summed_counters_.defined() ? at::where(summed_counters_, by_lane.sum(0), of_fullest)
                                          : of_fullest);
  }
  if (counters_.numel() > 0) counters_.add_(counter_steps_ * applied);
}

device::StateDict ModelState::state_dict() const {
  std::map<const void*, size_t> trained;
  for (const auto& [name, weight] : weights_.tensors()) {
    trained.emplace(weight.unsafeGetTensorImpl(), trained.size());
  }
  device::StateDict state;
  for (const auto& [path, tensor] : in_group("model", state_of(module_))) {
    const auto found = trained.find(tensor.unsafeGetTensorImpl());
    state.push_back(found == trained.end() ? device::StateTensor{.path = path, .whole = tensor.detach()}
                                           : weights_.state_of_values(found->second, path));
  }
  return state;
}

}  // namespace dtrain::step
