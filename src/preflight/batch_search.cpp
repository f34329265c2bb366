#include "dtrain/preflight/batch_search.hpp"

#include <fmt/format.h>

#include <map>

#include "dtrain/core/units.hpp"

namespace dtrain::preflight {
namespace {

/// A larger batch keeps up if it does as well as the reference batch does on this many times less data. A
/// whole run is allowed much less of a lag, but the early steps are those in which a large batch lags most.
/// Under SGD, whose rate is scaled up furthest, a whole run makes up more of that lag.
constexpr double kAllowedLag = 3;
constexpr double kAllowedLagForSgd = 8;
constexpr int64_t kFewestTrialSteps = 10;
/// The limit on all trials together, as a share of a whole run. It leaves room for their dry runs.
constexpr double kMostWork = 0.97;

class Search {
 public:
  using Trial = BatchSearch::Trial;

  Search(const BatchSearch& setup, report::ProbeResult& result) : setup_(setup), result_(result) {}

  void run() {
    const std::optional<int64_t> too_large = tells_batches_apart() ? find_limit() : std::nullopt;
    result_.remedied_max_batch = result_.max_batch;
    if (too_large) return raise_limit(*too_large);
    result_.stopped_looking = obstacle_;
  }

 private:
  /// The mean of two seeds' losses, and their difference.
  struct Mark {
    double loss = 0;
    double spread = 0;
  };

  [[nodiscard]] int64_t steps_of(int64_t batch, double share) const {
    return std::llround(share * static_cast<double>(setup_.steps_at(batch)));
  }

  /// Returns whether a trial can be run, and otherwise notes why not.
  bool can_try(int64_t batch, double share) {
    if (has_ended_) return false;
    const std::string size = pluralize(batch, result_.unit);
    if (setup_.steps_at(batch) == 0) {
      obstacle_ = fmt::format("a batch of {} is too large for the data, or needs too many lanes", size);
    } else if (steps_of(batch, share) < kFewestTrialSteps) {
      obstacle_ = fmt::format(
          "a trial at {} would have under {} steps{}", size, kFewestTrialSteps,
          setup_.share < BatchSearch::kLargestShare ? " within this --budget" : " in so short a run");
    } else if (result_.work + share + setup_.measuring_work > kMostWork) {
      obstacle_ = "it had done the work of a whole run";
    } else {
      return true;
    }
    return false;
  }

  std::optional<Trial> train(Trial trial, int64_t batch, double share) {
    if (!can_try(batch, share)) return std::nullopt;
    trial.batch = batch;
    trial.steps = steps_of(batch, share);
    trial.share = static_cast<double>(trial.steps) / static_cast<double>(setup_.steps_at(batch));
    if (const std::optional<std::string> obstacle = setup_.train(trial)) {
      has_ended_ = true;
      obstacle_ = *obstacle;
      return std::nullopt;
    }
    result_.work += trial.share + setup_.measuring_work;
    if (!std::isnan(trial.mark)) trial.keeps_up = trial.loss <= trial.mark;
    setup_.on_trial(result_.trials.emplace_back(trial));
    return trial;
  }

  /// Returns the mark for a kind of optimizer, for which it first trains the reference batch on less data.
  const Mark* mark_for(bool is_like_sgd) {
    if (marks_.contains(is_like_sgd)) return &marks_[is_like_sgd];
    const double share = setup_.share / (is_like_sgd ? kAllowedLagForSgd : kAllowedLag);
    std::array<double, 2> losses{};
    for (int64_t seed = 0; seed < 2; ++seed) {
      const std::optional<Trial> trial =
          train({.is_like_sgd = setup_.is_like_sgd, .seed = seed}, result_.reference_batch, share);
      if (!trial) return nullptr;
      losses.at(seed) = trial->loss;
    }
    if (!std::isfinite(losses[0] + losses[1])) {
      obstacle_ = "the loss was not finite even at the reference batch, so optim.lr may be too high";
      return nullptr;
    }
    marks_[is_like_sgd] = {.loss = (losses[0] + losses[1]) / 2, .spread = std::abs(losses[0] - losses[1])};
    return &marks_[is_like_sgd];
  }

  std::optional<Trial> attempt(Trial trial, int64_t batch) {
    const Mark* mark = can_try(batch, setup_.share) ? mark_for(trial.is_like_sgd) : nullptr;
    if (mark == nullptr) return std::nullopt;
    trial.mark = mark->loss;
    return train(trial, batch, setup_.share);
  }

  /// Trains the reference batch on a full trial's data, which must do clearly better than the mark.
  bool tells_batches_apart() {
    if (!can_try(2 * result_.reference_batch, setup_.share)) return false;
    const std::optional<Trial> full = attempt(as_it_is_, result_.reference_batch);
    if (!full) return false;
    if (full->loss < full->mark - marks_[setup_.is_like_sgd].spread) return true;
    obstacle_ =
        "even at the reference batch, more data lowered the loss by less than two seeds differ, so these "
        "trials cannot tell batches apart";
    return false;
  }

  /// Doubles or halves the batch until one keeps up and its double does not, and returns that double.
  std::optional<int64_t> find_limit() {
    int64_t batch = 2 * result_.reference_batch;
    while (3 * batch <= 2 * setup_.expected_limit && can_try(2 * batch, setup_.share)) batch *= 2;
    std::optional<int64_t> too_large;
    while (batch != result_.max_batch && batch != too_large) {
      if (batch == result_.reference_batch) {
        result_.max_batch = batch;
        break;
      }
      const std::optional<Trial> trial = attempt(as_it_is_, batch);
      if (!trial) {
        // Only the reference batch is known to be good, if a larger one has fallen behind.
        if (too_large) result_.max_batch = result_.reference_batch;
        return std::nullopt;
      }
      (trial->keeps_up == true ? result_.max_batch : too_large) = batch;
      batch = trial->keeps_up == true ? 2 * batch : batch / 2;
    }
    return too_large;
  }

  /// Tries every remedy at `batch`, and doubles the batch under the best for as long as that keeps up.
  void raise_limit(int64_t batch) {
    std::optional<Trial> best;
    for (const Trial& remedy : setup_.remedies_at(batch)) {
      const std::optional<Trial> trial = attempt(remedy, batch);
      if (!trial) result_.remedy_stopped_looking = obstacle_;
      if (trial && trial->keeps_up == true && (!best || trial->loss < best->loss)) best = trial;
    }
    while (best && best->keeps_up == true) {
      result_.remedied_max_batch = best->batch;
      result_.remedy = best->settings;
      best = attempt(*best, 2 * best->batch);
      result_.remedy_stopped_looking = best ? "" : obstacle_;
    }
  }

  const BatchSearch& setup_;
  report::ProbeResult& result_;
  Trial as_it_is_{.is_like_sgd = setup_.is_like_sgd};
  /// The marks so far, by whether they are for optimizers like SGD.
  std::map<bool, Mark> marks_;
  bool has_ended_ = false;
  /// Why the latest trial that could not be run could not, as a clause.
  std::string obstacle_;
};

}  // namespace

void BatchSearch::run(report::ProbeResult& result) const { Search(*this, result).run(); }

}  // namespace dtrain::preflight
