#include "dtrain/run/progress.hpp"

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

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(BestCheckpoints::Entry, step, value)
// NOLINTEND(misc-use-internal-linkage)

std::string RankingRule::basis(const std::string& valid_fingerprint) const {
  return fmt::format("{}{}{} on {}", direction_is_given && metric.higher_is_better ? "the highest " : "",
                     metric.name, uses_ema ? " of the EMA" : "", valid_fingerprint);
}

bool BestCheckpoints::add(Entry entry, const std::string& entry_basis, bool higher_is_better, int64_t most) {
  if (basis != entry_basis) *this = {.basis = entry_basis};
  // A tie goes to the later checkpoint, which has trained for longer.
  const auto place = std::ranges::find_if(entries, [&](const Entry& other) {
    return higher_is_better ? entry.value >= other.value : entry.value <= other.value;
  });
  const bool among_them = place - entries.begin() < most;
  const bool improves = entries.empty() || (place == entries.begin() && entry.value != place->value);
  stale_validations = improves ? 0 : stale_validations + 1;
  entries.insert(place, entry);
  entries.resize(std::min(std::ssize(entries), most));
  return among_them;
}

bool Progress::stays_stopped_early(const RankingRule& rule, const std::string& valid_fingerprint) const {
  return stopped_early && best.is_patience_exhausted(rule.patience) &&
         (best.basis.empty() || best.basis == rule.basis(valid_fingerprint));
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
}

checkpoint::Retention Progress::retention(int64_t keep_last) const {
  checkpoint::Retention kept{.last = keep_last, .epochs = epoch_ends};
  for (const BestCheckpoints::Entry& entry : best.entries) kept.best.push_back(entry.step);
  return kept;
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
  read("stale_validations", progress.best.stale_validations);
  read("gave_up", progress.stopped_early);
  read("recent_saves", progress.recent_saves);
  read("runners_up", progress.best.entries);
  if (json.contains("best")) {
    progress.best.basis = json["best"].at("by");
    progress.best.entries.insert(progress.best.entries.begin(), json["best"].get<BestCheckpoints::Entry>());
  }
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
                         {"epoch_ends", epoch_ends},
                         {"noise", noise},
                         {"fixed_point_bits", fixed_point_bits},
                         {"device", device}};
  if (!best.entries.empty()) {
    json["best"] = best.entries.front();
    json["best"]["by"] = best.basis;
    json["runners_up"] = std::vector(best.entries.begin() + 1, best.entries.end());
  }
  return json;
}

}  // namespace dtrain::run
