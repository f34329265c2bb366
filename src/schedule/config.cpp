#include "dtrain/schedule/config.hpp"

#include "dtrain/core/error.hpp"
#include "dtrain/core/units.hpp"

namespace dtrain::schedule {

void ScaleConfig::declare(config::Keys& keys) {
  keys.add("scale.rule", rule,
           "how the learning rate grows with the global batch (auto is linear for SGD and LARS, and sqrt for "
           "the others)")
      .one_of({"auto", "linear", "sqrt", "none"});
  keys.add("scale.reference_batch", reference_batch, "auto",
           "the global batch at which optim.lr was tuned; auto is the batch of one node")
      .at_least(1);
  keys.add("scale.max_lr", max_lr, "none",
           "a cap on the peak learning rate after it is scaled to the global batch")
      .positive();
  const auto read = [this](std::string_view text) {
    const std::string word = lower_case(text);
    const std::optional<int64_t> number = parse_integer(word);
    if (!word.empty() && word != "auto" && word != "none" && !(number >= 1 && number <= kLargestLimit)) {
      throw InputError("write auto, none, or a whole number from 1 to {}", with_commas(kLargestLimit));
    }
    max_batch = word == "none" ? kNoLimit : number;
  };
  const auto write = [this]() -> std::string {
    if (!max_batch) return "auto";
    return *max_batch == kNoLimit ? "none" : std::to_string(*max_batch);
  };
  keys.add_parsed(
      "scale.max_batch", read, write,
      "the largest global batch, past which more lanes split it finer; auto leaves 1,000 steps under SGD and "
      "3,400 otherwise, within 4 to 32 times the reference batch; none is no limit");
}

void ScheduleConfig::declare(config::Keys& keys) {
  keys.add("schedule.name", name, "the shape of the learning rate after warmup")
      .one_of({"constant", "cosine", "linear", "step", "inverse_sqrt", "wsd"});
  keys.add("schedule.length", length, "", "the run's length, in epochs or in steps at the reference batch")
      .positive()
      .resume(config::OnResume::free);
  keys.add("schedule.warmup", warmup, "auto",
           "the epochs or steps over which the learning rate rises to its peak; auto is 5% of the run, and "
           "above the reference batch at least 200 steps or a quarter of the run, whichever is less");
  keys.add("schedule.warmup_from", warmup_from, "auto",
           "the learning rate at the start of warmup, as a fraction of the peak; auto is reference batch ÷ "
           "global batch for SGD and LARS above the reference batch, and otherwise 0")
      .between(0, 1);
  keys.add("schedule.cooldown", cooldown, "auto",
           "the last epochs or steps of the wsd schedule, in which the learning rate falls; auto is a fifth "
           "of the run")
      .positive();
  keys.add("schedule.final", final,
           "the last learning rate of the cosine, linear and wsd schedules, as a fraction of the peak")
      .between(0, 1);
  keys.add("schedule.milestones", milestones,
           "the epochs or steps after which the step schedule lowers the learning rate; by default 1/3, 2/3 "
           "and 8/9 of the run");
  keys.add("schedule.decay", decay,
           "the factor by which the step schedule multiplies the learning rate at each milestone")
      .between(0, 1);
}

void ScheduleConfig::check() const {
  const auto check_not_time = [](std::string_view key, const std::optional<Duration>& span) {
    if (!span || !span->is_time()) return;
    throw InputError(
        "{} cannot be {}: a schedule is measured in data seen. Write epochs or steps; to bound the time, use "
        "run.stop_after.",
        key, span->str());
  };
  if (!length) throw InputError("schedule.length is not set. Give it, as in --schedule.length 10epochs.");
  check_not_time("schedule.length", length);
  check_not_time("schedule.warmup", warmup);
  check_not_time("schedule.cooldown", cooldown);
  for (const Duration& milestone : milestones) check_not_time("schedule.milestones", milestone);
}

}  // namespace dtrain::schedule
