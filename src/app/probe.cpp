#include "commands.hpp"
#include "dtrain/comm/nccl_environment.hpp"
#include "dtrain/mpi/launch.hpp"
#include "dtrain/preflight/batch_search.hpp"
#include "dtrain/report/page.hpp"
#include "dtrain/report/summary.hpp"
#include "dtrain/run/config/prepare.hpp"
#include "dtrain/run/config/variants.hpp"
#include "dtrain/telemetry/console.hpp"
#include "dtrain/train/trials.hpp"
#include "replica_options.hpp"

namespace dtrain::app {
namespace {

using preflight::BatchSearch;

struct ProbeFlags {
  Duration budget = Duration::seconds(3600);
  fs::path out = "runs/probe.html";
  bool json = false;

  void declare(config::Keys& keys) {
    keys.add("budget", budget, "the most time to take; the trials are shortened to fit").positive();
    keys.add("out", out, "where to write the page with the plot");
    keys.add_switch("json", json, "end with one JSON object");
  }

  void check() const {
    if (!budget.is_time()) {
      throw InputError("--budget cannot be {}: write a time, as in 1h or 10min.", budget.str());
    }
    report::check_page_name(out);
  }
};

/// Makes the request that of a new run with no folder, validation or limit, on a lane for each rank. Unless
/// the config has a reference batch, it gets that of a run on one of these nodes.
void strip_for_trials(run::Request& request, const mpi::World& world) {
  run::Config& config = request.config;
  const int64_t lanes =
      config.batch.lanes.value_or(ceil_div(world.all().size(), world.nodes()) * config.batch.accumulate);
  config.scale.reference_batch = config.scale.reference_batch.value_or(lanes * config.batch.budget());
  config.scale.max_batch = schedule::ScaleConfig::kNoLimit;
  config.batch.lanes = world.all().size();
  config.batch.accumulate = 1;
  config.run.dir.clear();
  config.run.from.clear();
  config.data.valid.clear();
  config.valid = {};
  config.optim.ema = 0;
  config.model.sync_norm = false;
}

/// Connects the search to the trainer, the clock and the terminal. All public methods are collective.
class Probe {
 public:
  Probe(const run::Config& recipe, run::Run& run, double budget, Stopwatch launch,
        telemetry::Console& console, mpi::World& world)
      : recipe_(recipe),
        run_(run),
        budget_(budget),
        launch_(launch),
        console_(console),
        group_(world.all()),
        runner_(run, recipe.data, recipe.run.graphs, !recipe.plugins.empty(), world) {}

  /// `given` is the scale section as the user gave it.
  report::ProbeResult run(const schedule::ScaleConfig& given) {
    const int64_t expected = recipe_.auto_max_batch(histogram_);
    result_ = {.unit = std::string(recipe_.batch.unit()),
               .reference_batch = reference_,
               .assumes_reference = !given.reference_batch};
    if (given.max_batch != schedule::ScaleConfig::kNoLimit) {
      result_.present_max_batch = given.max_batch.value_or(expected);
    }

    const run::Variant tuned = variant(reference_);
    const double share = share_ = affordable_share(tuned, expected);
    console_.line(
        fmt::format("dtrain probe: the reference batch is {}, at which a whole run has {}. Each trial trains "
                    "on {} of the run's data.",
                    pluralize(reference_, result_.unit), pluralize(tuned.plan.schedule.total_steps(), "step"),
                    report::percent_text(share, 1)));
    const BatchSearch search{
        .expected_limit = expected,
        .is_like_sgd = optim::optimizer_kind(recipe_.optim.name).is_like_sgd,
        .share = share,
        .measuring_work = choose_fixed_samples(tuned, share),
        .steps_at = [&](int64_t batch) { return steps_at(batch); },
        .remedies_at = [&](int64_t batch) { return variant(batch).remedies(); },
        .train = [&](BatchSearch::Trial& trial) { return train_or_keep_failure(trial); },
        .on_trial =
            [&](const BatchSearch::Trial& trial) { console_.line("  " + result_.trial_text(trial)); }};
    search.run(result_);
    if (!failure_) runner_.close();
    console_.remove_bar();
    result_.seconds = launch_.seconds();
    return result_;
  }

  /// Throws the error of the trial that ended the search, if one did.
  void check_no_trial_failed() const {
    if (failure_) std::rethrow_exception(failure_);
  }

 private:
  [[nodiscard]] run::Variant variant(int64_t batch, const config::Settings& settings = {}) const {
    return run::Variant::make(recipe_, batch, settings, histogram_);
  }

  [[nodiscard]] train::TrialSetup trial_setup(const run::Variant& of, int64_t steps) const {
    return {
        .replica = replica_options(of.config, of.plan.options, run_.model), .plan = of.plan, .steps = steps};
  }

  [[nodiscard]] int64_t steps_at(int64_t batch) const {
    if (ceil_div(batch, recipe_.batch.budget()) > sampling::kMaxLanes) return 0;
    const run::Plan plan = variant(batch).plan;
    return plan.batch_fill < 0.5 ? 0 : plan.schedule.total_steps();
  }

  /// Returns a step's time for each unit of its batch, in lanes run. A batch of few lanes leaves ranks idle.
  [[nodiscard]] double time_per_unit(int64_t batch) const {
    const int64_t rounds = ceil_div(ceil_div(batch, recipe_.batch.budget()), group_.size());
    return static_cast<double>(rounds) / static_cast<double>(batch);
  }

  /// Times a few steps, and returns the largest share of the run that the budget allows for each trial.
  double affordable_share(const run::Variant& tuned, int64_t expected_limit) {
    constexpr int64_t kMostTimedSteps = 50;
    constexpr double kUsableBudget = 0.85;
    constexpr double kWorkAtReference = 0.2;
    const int64_t whole = tuned.plan.schedule.total_steps();
    std::vector<double> times;
    Stopwatch watch;
    runner_.run(trial_setup(tuned, std::min(std::clamp<int64_t>(whole / 200, 2, kMostTimedSteps), whole)),
                [&](int64_t /*step*/) {
                  times.push_back(watch.lap());
                  return times.size() < 2 || launch_.seconds() < budget_ / 10;
                });
    result_.work = static_cast<double>(times.size()) / static_cast<double>(whole);
    // The fastest quarter of the steps leaves out those that chose kernels or captured graphs.
    std::ranges::sort(times);
    const double run_seconds =
        times[times.size() / 4] * static_cast<double>(whole) *
        std::lerp(std::min(time_per_unit(expected_limit / 2) / time_per_unit(reference_), 1.0), 1.0,
                  kWorkAtReference);
    double part = std::clamp(kUsableBudget * (budget_ - launch_.seconds()) / run_seconds, 0.0, 1.0);
    group_.broadcast(std::as_writable_bytes(std::span(&part, 1)));
    return part * BatchSearch::kLargestShare;
  }

  /// Picks the samples on which trials are compared, and returns the work of measuring the loss on them.
  double choose_fixed_samples(const run::Variant& tuned, double share) {
    constexpr double kPartOfTrial = 0.1;
    constexpr double kForwardPartOfStep = 1.0 / 3;
    const int64_t lane = std::min(recipe_.batch.budget(), reference_);
    const double run_batches =
        static_cast<double>(tuned.plan.schedule.total_steps() * reference_) / static_cast<double>(lane);
    const int64_t batches = std::clamp<int64_t>(std::llround(kPartOfTrial * share * run_batches), 4, 64);
    // Each lane draws its own bucket, so that the samples are of all lengths, and in an order that no trial
    // has.
    runner_.compare_on(
        variant(batches * lane, {{.key = "bucket.agree", .value = "false"}, seed_setting(2)}).plan);
    return kForwardPartOfStep * static_cast<double>(batches) / run_batches;
  }

  [[nodiscard]] config::Setting seed_setting(int64_t offset) const {
    return {.key = "run.seed", .value = std::to_string(recipe_.run.seed ^ offset)};
  }

  bool train(BatchSearch::Trial& trial) {
    constexpr double kSecondsBetweenBars = 0.2;
    const run::Variant tried =
        variant(trial.batch, trial.settings + config::Settings{seed_setting(trial.seed)});
    const Stopwatch watch;
    Stopwatch since_bar;
    const auto outcome = runner_.run(trial_setup(tried, trial.steps), [&](int64_t step) {
      if (since_bar.seconds() > kSecondsBetweenBars) {
        since_bar.lap();
        const double work =
            result_.work + (trial.share * static_cast<double>(step) / static_cast<double>(trial.steps));
        console_.progress(std::max(work * BatchSearch::kLargestShare / share_, launch_.seconds() / budget_),
                          fmt::format("trial {}: batch {}, step {}/{}", result_.trials.size() + 1,
                                      trial.batch, step, trial.steps));
      }
      return launch_.seconds() < budget_;
    });
    if (!outcome) return false;
    trial.samples = outcome->samples;
    trial.loss = outcome->loss;
    trial.peak_lr = tried.plan.schedule.scaling().peak_lr;
    trial.seconds = watch.seconds();
    return true;
  }

  /// A trial that cannot run, as for lack of memory, ends the search, but must not cost the trials so far.
  std::optional<std::string> train_or_keep_failure(BatchSearch::Trial& trial) {
    try {
      group_.run_on_all([&] { std::ignore = variant(trial.batch, trial.settings); });
      if (train(trial)) return std::nullopt;
      return "its --budget ran out";
    } catch (const mpi::SharedError&) {
      failure_ = std::current_exception();
      return fmt::format("a trial at {}{} failed", pluralize(trial.batch, result_.unit),
                         trial.remedy.empty() ? "" : " with " + trial.remedy);
    }
  }

  const run::Config& recipe_;
  run::Run& run_;
  double budget_;
  Stopwatch launch_;
  telemetry::Console& console_;
  const mpi::Group& group_;
  train::TrialRunner runner_;
  const sampling::LengthHistogram& histogram_ = run_.data.train.histogram;
  int64_t reference_ = recipe_.scale.reference_batch.value_or(1);
  double share_ = BatchSearch::kLargestShare;
  report::ProbeResult result_;
  std::exception_ptr failure_;
};

void print_result(const report::ProbeResult& result, const ProbeFlags& flags, telemetry::Console& console) {
  console.line(fmt::format("\n{}\n{}", result.plot_text(), result.advice_text()));
  // The trials took long, so a page that cannot be written must not lose their result.
  const std::exception_ptr failure = catch_exception([&] { report::write_page(flags.out, result); });
  console.line(fmt::format("That took {}, and {} of the work of a whole run.{}",
                           duration_text(result.seconds), report::percent_text(result.work),
                           failure ? "" : " The page is " + flags.out.string()));
  if (flags.json) console.line(to_json_line(result.to_json()));
  if (failure) std::rethrow_exception(failure);
}

}  // namespace

int probe_command(Arguments arguments) {
  ProbeFlags flags;
  config::Keys own;
  flags.declare(own);
  if (config::asks_for_help(arguments)) {
    return print_once(R"(Example: srun -N 1 dtrain probe --config my.ini --budget 1h

Usage: dtrain probe [--config FILE] [--section.key VALUE]... [--budget TIME] [--out FILE.html] [--json]
Measures how far a recipe's global batch can grow before the model gets worse, tries remedies, and prints the
config lines to set. It runs on any number of ranks, and does at most the work of one whole run.

)" + own.help());
  }
  const Stopwatch launch;
  run::Request request;
  const std::exception_ptr refusal = catch_exception([&] {
    request = run::read_request(take_own_flags(arguments, own));
    flags.check();
  });
  comm::set_nccl_environment(request.config.run.device.share_gpus);
  return with_mpi(request.config.run.timeout.amount, [&](mpi::World& world) {
    const mpi::Group& group = world.all();
    group.share_failure(refusal);
    const run::Config given = request.config;
    strip_for_trials(request, world);
    run::Run run = run::prepare_run(request, world);
    group.run_on_root([&] {
      report::check_page_is_replaceable(flags.out);
      fs::create_directories(fs::absolute(flags.out).parent_path());
    });
    telemetry::Console console(train::console_style(given.log.progress, group));
    if (!given.run.from.empty()) {
      console.warning(
          "trials begin at a new run's weights, not at run.from. To begin at a checkpoint's, give "
          "model.init.");
    }
    if (given.model.sync_norm) {
      console.warning("trials have several lanes on a rank, so they run without model.sync_norm.");
    }
    Probe probe(request.config, run, flags.budget.amount, launch, console, world);
    const report::ProbeResult result = probe.run(given.scale);
    group.run_on_root([&] { print_result(result, flags, console); });
    probe.check_no_trial_failed();
  });
}

}  // namespace dtrain::app
