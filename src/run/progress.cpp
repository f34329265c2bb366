#include "dtrain/run/progress.hpp"

#include <cmath>

#include "dtrain/sampling/config.hpp"
#include "run/data/fingerprint.hpp"

// These macros make each member's name a JSON key in checkpoints, so never rename the members. Their
// functions are found by argument-dependent lookup, so they must be in each type's own namespace.
// NOLINTBEGIN(misc-use-internal-linkage)
namespace dtrain::sampling {
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(EpochPartition, seed, lanes, steps, cursors)
}  // namespace dtrain::sampling

namespace dtrain::schedule {
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(BatchChange, step, epochs_shift, steps_shift, lr, ramp_steps)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(NoiseScale, noise, signal)
}  // namespace dtrain::schedule

namespace dtrain::run {
void to_json(nlohmann::json& json, const BestCheckpoints::Entry& entry) {
  json = {{"step", entry.step}, {"value", entry.value}};
  if (std::isfinite(entry.loss)) json["loss"] = entry.loss;
}
void from_json(const nlohmann::json& json, BestCheckpoints::Entry& entry) {
  entry = {.step = json.at("step"), .value = json.at("value")};
  entry.loss = json.value("loss", entry.loss);
}
}  // namespace dtrain::run
// NOLINTEND(misc-use-internal-linkage)

namespace dtrain::run {
namespace {

std::set<int64_t> steps_to_keep(const Progress& progress) {
  std::set<int64_t> kept(progress.recent_saves.begin(), progress.recent_saves.end());
  for (const BestCheckpoints::Entry& entry : progress.best.entries) kept.insert(entry.step);
  for (const auto& [basis, entries] : progress.best.earlier) {
    for (const BestCheckpoints::Entry& entry : entries) kept.insert(entry.step);
  }
  for (const auto& [epoch, last_step] : progress.epoch_ends) kept.insert(last_step);
  if (progress.before_cooldown) kept.insert(*progress.before_cooldown);
  return kept;
}

/// Refuses numbers that no run writes, and that would send the sampler out of its bounds.
void check_is_plausible(const Progress& progress) {
  const sampling::Position& at = progress.position;
  const auto is_partition = [&](const sampling::EpochPartition& partition) {
    return partition.lanes >= 1 && partition.lanes <= sampling::kMaxLanes && partition.steps >= 0 &&
           partition.steps <= at.step;
  };
  const std::vector<int64_t>& edges = progress.bucket_edges;
  if (at.epoch < 0 || at.epoch > at.step || at.epoch_step < 0 || at.epoch_step > at.step ||
      !std::ranges::all_of(progress.closed_partitions, is_partition) || !std::ranges::is_sorted(edges) ||
      (!edges.empty() && edges.front() < 1) || progress.max_batch.value_or(1) < 1 ||
      progress.max_batch > schedule::ScaleConfig::kLargestLimit ||
      progress.max_batch_raised_from.value_or(1) < 1 || progress.max_batch_raised_from > progress.max_batch) {
    throw InputError("its place in the data is impossible");
  }
}

}  // namespace

std::string RankingRule::basis(const std::string& valid_fingerprint) const {
  return fmt::format("{}{}{} on {}", direction_is_given && metric.higher_is_better ? "the highest " : "",
                     metric.name, uses_ema ? " of the EMA" : "", valid_fingerprint);
}

void BestCheckpoints::use_basis(const std::string& new_basis) {
  if (!is_same_data(basis, new_basis)) {
    if (!entries.empty()) earlier[basis] = entries;
    const auto before =
        std::ranges::find_if(earlier, [&](const auto& old) { return is_same_data(old.first, new_basis); });
    entries.clear();
    if (before != earlier.end()) entries = earlier.extract(before).mapped();
    stale_validations = 0;
  }
  basis = new_basis;
}

void BestCheckpoints::retire(int64_t step) {
  const std::string until = fmt::format(", with the settings until step {}", step);
  basis += until;
  for (auto& [old_basis, its_entries] : std::exchange(earlier, {})) {
    earlier[old_basis + until] = std::move(its_entries);
  }
}

int64_t BestCheckpoints::step_to_beat(const std::string& next_basis) const {
  BestCheckpoints next = *this;
  next.use_basis(next_basis);
  return next.entries.empty() ? 0 : next.entries.front().step;
}

bool BestCheckpoints::add(Entry entry, const std::string& entry_basis, bool higher_is_better, int64_t most) {
  use_basis(entry_basis);
  const auto place = std::ranges::find_if(entries, [&](const Entry& other) {
    if (entry.value == other.value) return entry.loss < other.loss;
    return (entry.value > other.value) == higher_is_better;
  });
  const bool among_them = place - entries.begin() < most;
  stale_validations = place == entries.begin() ? 0 : stale_validations + 1;
  entries.insert(place, entry);
  entries.resize(std::min(std::ssize(entries), most));
  return among_them;
}

bool Progress::stays_stopped_early(const RankingRule& rule, const std::string& valid_fingerprint) const {
  return stopped_early && best.is_patience_exhausted(rule.patience) &&
         (best.basis.empty() || is_same_data(best.basis, rule.basis(valid_fingerprint)));
}

void Progress::move_to(sampling::Position next) {
  if (next.epoch != position.epoch) closed_partitions.clear();
  position = next;
  stopped_early = false;
}

void Progress::record_save(int64_t keep_last) {
  std::erase(recent_saves, position.step);
  recent_saves.push_back(position.step);
  recent_saves.erase(recent_saves.begin(),
                     recent_saves.end() - std::min(keep_last, std::ssize(recent_saves)));
  const std::set<int64_t> before = std::exchange(kept_steps, steps_to_keep(*this));
  expired_steps.clear();
  std::ranges::set_difference(before, kept_steps, std::back_inserter(expired_steps));
}

checkpoint::Retention Progress::retention() const {
  return {.best = best.entries.empty() ? std::nullopt : std::optional(best.entries.front().step),
          .before_cooldown = before_cooldown,
          .epochs = epoch_ends,
          .expired = expired_steps};
}

void Progress::forget_checkpoints() {
  best = {};
  stopped_early = false;
  recent_saves.clear();
  kept_steps.clear();
  expired_steps.clear();
  epoch_ends.clear();
  before_cooldown.reset();
}

Progress Progress::from_json(const Json& ordered) {
  // Older releases of nlohmann/json define the macros' conversions only for its unordered type.
  const nlohmann::json json = ordered;
  Progress progress;
  progress.position = {
      .step = json.at("step"), .epoch = json.at("epoch"), .epoch_step = json.at("epoch_step")};
  json.at("bucket_edges").get_to(progress.bucket_edges);
  progress.fingerprint = json.at("fingerprint");
  progress.fixed_point_bits = json.at("fixed_point_bits");
  // The keys below are optional, because checkpoints of format 1 lack them.
  const auto read = [&](const char* name, auto& field) {
    if (json.contains(name)) json[name].get_to(field);
  };
  read("closed_deals", progress.closed_partitions);
  read("handover", progress.batch_change);
  read("validation_due", progress.validation_due);
  read("epoch_ends", progress.epoch_ends);
  read("noise", progress.noise);
  read("device", progress.device);
  read("noise_fingerprint", progress.noise_fingerprint);
  read("stale_validations", progress.best.stale_validations);
  read("gave_up", progress.stopped_early);
  read("recent_saves", progress.recent_saves);
  read("runners_up", progress.best.entries);
  read("earlier_best", progress.best.earlier);
  read("expired", progress.expired_steps);
  if (json.contains("summed_buffers")) read("summed_buffers", progress.summed_buffers.emplace());
  if (json.contains("max_batch")) read("max_batch", progress.max_batch.emplace());
  if (json.contains("max_batch_raised_from")) {
    read("max_batch_raised_from", progress.max_batch_raised_from.emplace());
  }
  if (json.contains("before_cooldown")) read("before_cooldown", progress.before_cooldown.emplace());
  if (json.contains("best")) {
    progress.best.basis = json["best"].at("by");
    progress.best.entries.insert(progress.best.entries.begin(), json["best"].get<BestCheckpoints::Entry>());
  }
  progress.kept_steps = steps_to_keep(progress);
  check_is_plausible(progress);
  return progress;
}

Json Progress::to_json() const {
  nlohmann::json json = {{"step", position.step},
                         {"epoch", position.epoch},
                         {"epoch_step", position.epoch_step},
                         {"closed_deals", closed_partitions},
                         {"handover", batch_change},
                         {"bucket_edges", bucket_edges},
                         {"fingerprint", fingerprint},
                         {"validation_due", validation_due},
                         {"stale_validations", best.stale_validations},
                         {"gave_up", stopped_early},
                         {"recent_saves", recent_saves},
                         {"expired", expired_steps},
                         {"earlier_best", best.earlier},
                         {"epoch_ends", epoch_ends},
                         {"noise", noise},
                         {"fixed_point_bits", fixed_point_bits},
                         {"device", device}};
  if (!noise_fingerprint.empty()) json["noise_fingerprint"] = noise_fingerprint;
  if (summed_buffers) json["summed_buffers"] = *summed_buffers;
  if (max_batch) json["max_batch"] = *max_batch;
  if (max_batch_raised_from) json["max_batch_raised_from"] = *max_batch_raised_from;
  if (before_cooldown) json["before_cooldown"] = *before_cooldown;
  if (!best.entries.empty()) {
    json["best"] = best.entries.front();
    json["best"]["by"] = best.basis;
    json["runners_up"] = std::vector(best.entries.begin() + 1, best.entries.end());
  }
  return json;
}

}  // namespace dtrain::run
