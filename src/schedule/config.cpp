#include "dtrain/schedule/config.hpp"

#include "dtrain/core/error.hpp"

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
}

void ScheduleConfig::declare(config::Keys& keys) {
  keys.add("schedule.name", name, "the shape of the learning rate after warmup")
      .one_of({"constant", "cosine", "linear", "step", "inverse_sqrt"});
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
  keys.add("schedule.final", final,
           "the last learning rate of the cosine and linear schedules, as a fraction of the peak")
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
  for (const Duration& milestone : milestones) check_not_time("schedule.milestones", milestone);
}

}  // namespace dtrain::schedule
