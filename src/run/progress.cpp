#include "dtrain/run/progress.hpp"

namespace dtrain {

// These macros make each member's name a JSON key in checkpoints, so never rename the members. Their
// functions are found by argument-dependent lookup, which rules out an unnamed namespace.
// NOLINTBEGIN(misc-use-internal-linkage)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Deal, seed, lanes, steps, cursors)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Handover, step, epochs_shift, steps_shift, lr, ramp_steps)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(NoiseScale, noise, signal)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Ranking::Entry, step, value)
// NOLINTEND(misc-use-internal-linkage)

std::string RankingRule::basis(const std::string& valid_fingerprint) const {
  return fmt::format("{}{}{} on {}", direction_is_given && metric.higher_is_better ? "the highest " : "",
                     metric.name, uses_ema ? " of the EMA" : "", valid_fingerprint);
}

bool Ranking::add(Entry entry, const std::string& entry_basis, bool higher_is_better, int64_t most) {
  if (by != entry_basis) *this = {.by = entry_basis};
  // A tie goes to the later checkpoint, which has trained for longer.
  const auto place = std::ranges::find_if(entries, [&](const Entry& other) {
    return higher_is_better ? entry.value >= other.value : entry.value <= other.value;
  });
  const bool among_them = place - entries.begin() < most;
  const bool improves = entries.empty() || (place == entries.begin() && entry.value != place->value);
  stale = improves ? 0 : stale + 1;
  entries.insert(place, entry);
  entries.resize(std::min(std::ssize(entries), most));
  return among_them;
}

bool Progress::stays_given_up(const RankingRule& rule, const std::string& valid_fingerprint) const {
  return gave_up && best.is_out_of(rule.patience) &&
         (best.by.empty() || best.by == rule.basis(valid_fingerprint));
}

void Progress::move_to(Position next) {
  if (next.epoch != position.epoch) closed_deals.clear();
  position = next;
  gave_up = false;
}

void Progress::note_save(int64_t keep_last) {
  std::erase(recent_saves, position.step);
  recent_saves.push_back(position.step);
  recent_saves.erase(recent_saves.begin(),
                     recent_saves.end() - std::min(keep_last, std::ssize(recent_saves)));
}

Retention Progress::retention(int64_t keep_last) const {
  Retention kept{.last = keep_last, .epochs = epoch_ends};
  for (const Ranking::Entry& entry : best.entries) kept.best.push_back(entry.step);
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
  read("closed_deals", progress.closed_deals);
  read("handover", progress.handover);
  read("validation_due", progress.validation_due);
  read("epoch_ends", progress.epoch_ends);
  read("noise", progress.noise);
  read("device", progress.device);
  read("stale_validations", progress.best.stale);
  read("gave_up", progress.gave_up);
  read("recent_saves", progress.recent_saves);
  read("runners_up", progress.best.entries);
  if (json.contains("best")) {
    progress.best.by = json["best"].at("by");
    progress.best.entries.insert(progress.best.entries.begin(), json["best"].get<Ranking::Entry>());
  }
  return progress;
}

Json Progress::to_json() const {
  nlohmann::json json = {{"step", position.step},
                         {"epoch", position.epoch},
                         {"epoch_step", position.epoch_step},
                         {"closed_deals", closed_deals},
                         {"handover", handover},
                         {"bucket_edges", bucket_edges},
                         {"fingerprint", fingerprint},
                         {"validation_due", validation_due},
                         {"stale_validations", best.stale},
                         {"gave_up", gave_up},
                         {"recent_saves", recent_saves},
                         {"epoch_ends", epoch_ends},
                         {"noise", noise},
                         {"fixed_point_bits", fixed_point_bits},
                         {"device", device}};
  if (!best.entries.empty()) {
    json["best"] = best.entries.front();
    json["best"]["by"] = best.by;
    json["runners_up"] = std::vector(best.entries.begin() + 1, best.entries.end());
  }
  return json;
}

}  // namespace dtrain
