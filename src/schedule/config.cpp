#include "dtrain/schedule/config.hpp"

#include "dtrain/core/error.hpp"

namespace dtrain {
namespace {

void check_not_time(std::string_view key, const std::optional<Span>& span) {
  if (!span || !span->is_time()) return;
  throw InputError(
      "{} cannot be {}: a schedule is measured in data seen. Write epochs or steps; to bound the time, "
      "use run.stop_after.",
      key, span->str());
}

}  // namespace

void ScaleConfig::declare(Keys& keys) {
  keys.add("scale.rule", rule,
           "how the rate follows the global batch; auto is linear for SGD and LARS, else sqrt")
      .one_of({"auto", "linear", "sqrt", "none"});
  keys.add("scale.reference_batch", reference_batch, "auto",
           "the global batch at which optim.lr was tuned; auto is one node's")
      .at_least(1);
  keys.add("scale.max_lr", max_lr, "none", "a cap on the peak rate, however large the batch").positive();
}

void ScheduleConfig::declare(Keys& keys) {
  keys.add("schedule.name", name, "the rate's curve after warmup")
      .one_of({"constant", "cosine", "linear", "step", "inverse_sqrt"});
  keys.add("schedule.length", length, "", "the run's length, in epochs or in steps at the reference batch")
      .positive()
      .resume(OnResume::free);
  keys.add("schedule.warmup", warmup, "auto",
           "the rise to the peak rate; auto is 5% of the run, with a floor");
  keys.add("schedule.warmup_from", warmup_from, "auto",
           "where warmup starts, as a fraction of the peak; auto is 1/k for SGD with k > 1, else 0")
      .between(0, 1);
  keys.add("schedule.final", final, "where cosine and linear end, as a fraction of the peak").between(0, 1);
  keys.add("schedule.milestones", milestones,
           "spans after which step drops; if none, 1/3, 2/3 and 8/9 of the run");
  keys.add("schedule.decay", decay, "what step multiplies the rate by at each milestone").between(0, 1);
}

void ScheduleConfig::check() const {
  if (!length) throw InputError("schedule.length is not set. Give it, as in --schedule.length 10epochs.");
  check_not_time("schedule.length", length);
  check_not_time("schedule.warmup", warmup);
  for (const Span& milestone : milestones) check_not_time("schedule.milestones", milestone);
}

}  // namespace dtrain
