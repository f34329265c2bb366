#include "step/model_probe.hpp"

#include <torch/csrc/autograd/functions/accumulate_grad.h>

#include <unordered_set>

namespace dtrain::step {
namespace {

using Values = std::vector<at::Tensor>;

/// Copies on the host, in a type in which differences are exact: int64 for a counter, and otherwise double.
Values exact_copies(const NamedTensors& buffers) {
  return c10::fmap(buffers, [](const auto& named) {
    const at::Tensor& buffer = named.second;
    return buffer.detach().cpu().to(buffer.is_floating_point() ? at::kDouble : at::kLong,
                                    /*non_blocking=*/false, /*copy=*/true);
  });
}

bool is_same_change(const at::Tensor& change, const at::Tensor& other) {
  if (!change.is_floating_point()) return change.equal(other);
  return (change - other).abs().max().item<double>() <= 0.01 * change.abs().max().item<double>();
}

/// A buffer is moved by this many times its change. A moving average with a decay of 0.99999 then changes by
/// a tenth less, while float32 still rounds a sum's change by under a hundredth.
constexpr int64_t kShift = 10'007;

enum class Kind : uint8_t { sum, extreme, overwritten, other };

struct Behaviour {
  Kind kind = Kind::other;
  /// For a sum, the other buffers whose change depends on it.
  std::set<size_t> dependants;
};

/// What one batch does to the buffers.
class Trial {
 public:
  /// `before` has the buffers' present values.
  Trial(ModelState& model, Values before, std::function<void()> forward)
      : model_(model), forward_(std::move(forward)), before_(std::move(before)) {
    const auto versions = c10::fmap(buffers_, [](const auto& named) { return named.second._version(); });
    forward_();
    const Values after = exact_copies(buffers_);
    for (size_t i = 0; i < buffers_.size(); ++i) {
      if (!after[i].equal(before_[i]) && after[i].isfinite().all().item<bool>()) changed_.insert(i);
      // The zeros take no memory, since a constant buffer may be large.
      changes_.push_back(changed_.contains(i) ? after[i] - before_[i]
                                              : after[i].new_zeros({}).expand_as(after[i]));
      if (buffers_[i].second._version() != versions[i] && after[i].numel() > 0) written_.insert(i);
    }
    model_.restore_buffers();
  }

  [[nodiscard]] const std::set<size_t>& changed() const { return changed_; }
  [[nodiscard]] const std::set<size_t>& written() const { return written_; }
  [[nodiscard]] const at::Tensor& change(size_t index) const { return changes_[index]; }

  /// Tells how a changed buffer depends on its own value, by running the batch with that shifted.
  [[nodiscard]] Behaviour behaviour_of(size_t index) const {
    const at::Tensor& change = changes_[index];
    const at::Tensor shift = at::where(change != 0, change, before_[index].abs() + 1) * kShift;
    const std::optional<Values> ahead = changes_after_shift(index, shift);
    if (!ahead) return {};
    const at::Tensor& later = (*ahead)[index];
    if (!later.any().item<bool>() && settles(index)) return {.kind = Kind::extreme};
    if (is_overwritten(index, shift)) return {.kind = Kind::overwritten};
    if (!is_same_change(change, later)) return {};
    Behaviour sum{.kind = Kind::sum};
    std::ranges::copy_if(changed_, std::inserter(sum.dependants, sum.dependants.end()),
                         [&](size_t other) { return !is_same_change(changes_[other], (*ahead)[other]); });
    return sum;
  }

  /// For a buffer that the batch leaves as it is: how far it is pulled back from a distant value, if that
  /// happens on one side only, as it does to a maximum or a minimum.
  [[nodiscard]] at::Tensor one_sided_pull(size_t index) const {
    const at::Tensor shift = (before_[index].abs() + 1) * kShift;
    const std::optional<Values> above = changes_after_shift(index, shift);
    const std::optional<Values> below = changes_after_shift(index, -shift);
    if (!above || !below || (*above)[index].any().item<bool>() == (*below)[index].any().item<bool>()) {
      return at::zeros_like(shift);
    }
    return (*above)[index] + (*below)[index];
  }

 private:
  /// Returns the changes that the batch makes to buffers with the values `start`. The model may fail on such
  /// values, as on an index, and then there are none.
  [[nodiscard]] std::optional<Values> changes_from(const Values& start) const {
    for (size_t i = 0; i < start.size(); ++i) {
      const at::Tensor& buffer = buffers_[i].second;
      if (!start[i].is_same(before_[i])) buffer.detach().copy_(start[i].to(buffer.scalar_type()));
    }
    const Values rounded = exact_copies(buffers_);
    const bool failed = catch_exception(forward_) != nullptr;
    Values changes = exact_copies(buffers_);
    model_.restore_buffers();
    for (size_t i = 0; i < changes.size(); ++i) changes[i] -= rounded[i];
    return failed ? std::nullopt : std::optional(changes);
  }

  [[nodiscard]] std::optional<Values> changes_after_shift(size_t index, const at::Tensor& shift) const {
    Values start = before_;
    start[index] = start[index] + shift;
    return changes_from(start);
  }

  /// Whether the buffer's new value is independent of its old one. That is tried on a second call, because
  /// the first overwrites a running mean too.
  [[nodiscard]] bool is_overwritten(size_t index, const at::Tensor& shift) const {
    Values start = before_;
    for (const size_t i : changed_) start[i] = start[i] + changes_[i];
    const std::optional<Values> second = changes_from(start);
    start[index] = start[index] + shift;
    const std::optional<Values> shifted = changes_from(start);
    if (!second || !shifted) return false;
    const at::Tensor remainder = (*shifted)[index] + shift - (*second)[index];
    return remainder.abs().le(shift.abs() * 1e-4).all().item<bool>();
  }

  /// Whether a second call leaves the buffer as it is. A flag that has become 1 is the same in every lane.
  [[nodiscard]] bool settles(size_t index) const {
    const std::optional<Values> again = changes_after_shift(index, changes_[index]);
    const bool is_flag = ((before_[index] + changes_[index]) == 1).all().item<bool>();
    return again && !(*again)[index].any().item<bool>() && !is_flag;
  }

  ModelState& model_;
  std::function<void()> forward_;
  NamedTensors buffers_ = model_.own_buffers();
  Values before_;
  Values changes_;
  std::set<size_t> changed_;
  std::set<size_t> written_;
};

using Behaviours = std::map<size_t, Behaviour>;

/// Each buffer is judged by the first batch that changes it.
Behaviours find_behaviours(const std::vector<Trial>& trials) {
  Behaviours found;
  for (const Trial& trial : trials) {
    if (std::ranges::all_of(trial.changed(), [&](size_t i) { return found.contains(i); })) continue;
    for (const size_t i : trial.changed()) {
      if (!found.contains(i)) {
        found[i] = trial.behaviour_of(i);
      } else if (found[i].kind == Kind::sum) {
        found[i].dependants.merge(trial.behaviour_of(i).dependants);
      }
    }
  }
  // An extreme that no batch raises is pulled to another value by each batch, and a clamped constant is not.
  for (const size_t i : trials.front().written()) {
    if (found.contains(i)) continue;
    if (!trials.front().one_sided_pull(i).equal(trials.back().one_sided_pull(i))) {
      found[i].kind = Kind::extreme;
    }
  }
  return found;
}

/// Takes the sums that must move in step with an averaged buffer out of `sums`, and returns them. Such are
/// the count of a running mean, and a sum whose terms depend on that count.
std::set<size_t> take_weighting_sums(std::set<size_t>& sums, const Behaviours& behaviours) {
  std::set<size_t> taken;
  const auto is_averaged = [&](size_t i) {
    return behaviours.contains(i) && behaviours.at(i).kind == Kind::other;
  };
  for (const size_t i : sums) {
    const std::set<size_t>& dependants = behaviours.at(i).dependants;
    if (std::ranges::none_of(dependants, is_averaged)) continue;
    taken.insert(i);
    std::ranges::set_intersection(dependants, sums, std::inserter(taken, taken.end()));
  }
  for (const size_t i : taken) sums.erase(i);
  return taken;
}

}  // namespace

BufferUse probe_buffers(ModelState& model, std::span<const Batch> batches,
                        const std::function<void(const Batch&)>& forward) {
  const NamedTensors buffers = model.own_buffers();
  const Values before = exact_copies(buffers);
  std::vector<Trial> trials;
  for (const Batch& batch : batches) {
    const std::exception_ptr failure =
        catch_exception([&] { trials.emplace_back(model, before, [&] { forward(batch); }); });
    // A sample that the model fails on is reported by the step that meets it.
    if (failure && trials.empty()) std::rethrow_exception(failure);
    model.restore_buffers();
  }
  const Behaviours behaviours = find_behaviours(trials);
  BufferUse use;
  std::set<size_t> sums;
  for (const auto& [i, behaviour] : behaviours) {
    if (behaviour.kind == Kind::extreme) use.extremes.push_back(buffers[i].first);
    if (behaviour.kind == Kind::sum) sums.insert(i);
  }
  if (std::ranges::none_of(sums, [&](size_t i) { return buffers[i].second.is_floating_point(); })) {
    std::erase_if(sums, [&](size_t i) {
      const auto calls = trials.front().change(i).item<int64_t>();
      return calls > 0 && calls < batches.front().samples;
    });
  }
  const std::set<size_t> weighting = take_weighting_sums(sums, behaviours);
  for (const size_t i : sums) {
    const std::string& name = buffers[i].first;
    use.summed.insert(name);
    const auto is_sibling = [&](size_t other) { return module_of(buffers[other].first) == module_of(name); };
    if (std::ranges::any_of(weighting, is_sibling)) use.sums_beside_means.push_back(name);
  }
  return use;
}

void mark_used_parameters(const at::Tensor& loss, const NamedTensors& parameters, std::span<int64_t> used) {
  std::unordered_set<const void*> reached = {nullptr};
  for (std::vector<const torch::autograd::Node*> open = {loss.grad_fn().get()}; !open.empty();) {
    const torch::autograd::Node* node = open.back();
    open.pop_back();
    if (!reached.insert(node).second) continue;
    if (const auto* leaf = dynamic_cast<const torch::autograd::AccumulateGrad*>(node)) {
      reached.insert(leaf->variable.unsafeGetTensorImpl());
    }
    for (const torch::autograd::Edge& edge : node->next_edges()) open.push_back(edge.function.get());
  }
  for (size_t i = 0; i < parameters.size(); ++i) {
    if (reached.contains(parameters[i].second.unsafeGetTensorImpl())) used[i] = 1;
  }
}

}  // namespace dtrain::step
