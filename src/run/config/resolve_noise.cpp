#include "dtrain/config/settings.hpp"
#include "dtrain/run/run_folder.hpp"
#include "run/config/resolve.hpp"
#include "run/data/noise_set.hpp"

namespace dtrain::run {
namespace {

/// Whether the last launch already had this other augment.noise, and so had --accept-changes.
bool was_noise_accepted(const Config& saved, const Config& config) {
  Config launched = saved;
  catch_exception(
      [&] { launched = Config::from_settings(config::read_ini(RunFolder(config.run.dir).launched_path())); });
  const auto has_this_noise = [&](const Config& other) {
    return other.augment.has_noise() && config.augment.has_noise()
               ? is_saved_path(config.augment.noise, other.augment.noise)
               : other.augment.has_noise() == config.augment.has_noise();
  };
  return has_this_noise(launched) && !has_this_noise(saved);
}

}  // namespace

std::shared_ptr<loader::NoiseSet> open_noise_of_run(const Request& request,
                                                    const std::optional<SavedRun>& saved,
                                                    const mpi::Group& group) {
  const Config& config = request.config;
  std::shared_ptr<loader::NoiseSet> noise = open_noise(config.augment.noise, group);
  if (!saved || saved->is_branch || request.accept_changes) return noise;
  group.run_on_root([&] {
    const std::string& then = saved->progress.noise_fingerprint;
    if (then == (noise ? noise->fingerprint : "") || was_noise_accepted(saved->config, config)) return;
    throw InputError(
        "augment.noise has changed since {} was written.\n  then: {}\n  now:  {}\n"
        "Give the same noise, or --accept-changes to go on with this one.",
        saved->checkpoint.string(), then.empty() ? "none" : then,
        noise ? fmt::format("{}, at {}", noise->fingerprint, config.augment.noise.string()) : "none");
  });
  return noise;
}

}  // namespace dtrain::run
