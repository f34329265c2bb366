#include "dtrain/preflight/doctor.hpp"

#include "commands.hpp"
#include "dtrain/comm/nccl_environment.hpp"
#include "dtrain/mpi/launch.hpp"
#include "dtrain/run/config/request.hpp"

namespace dtrain::app {
namespace {

/// Reads doctor's arguments. Unlike train, doctor does not fall back on the default recipe, so with no config
/// it reads only the data that the command line names.
run::Request read_doctor_request(Arguments arguments) {
  run::Request request;
  const config::Keys keys = request.keys();
  const config::CommandLine line = config::parse_command_line(arguments, keys);
  const auto has = [&](const char* key) { return config::last_setting(line.settings, key) != nullptr; };
  if (has("config") || has("plugin") || !line.operands.empty()) return run::read_request(arguments);
  keys.apply(line.settings);
  const bool has_saved_config = has("run.dir") && fs::exists(request.config.run.dir / "config.ini");
  return has_saved_config ? run::read_request(arguments) : request;
}

}  // namespace

int doctor_command(Arguments arguments) {
  bool json = false;
  config::Keys own;
  own.add_switch("json", json, "print one JSON object");
  if (config::asks_for_help(arguments)) {
    return print_once(R"(Example: srun dtrain doctor --config my.ini

Usage: dtrain doctor [--config FILE] [--section.key VALUE]... [--nodes N] [--json]
Checks the launch, the devices, the network, the data and the run's folder. Start it as you would
start the run.

)" + own.help());
  }
  run::Request request;
  const std::exception_ptr refusal =
      catch_exception([&] { request = read_doctor_request(take_own_flags(arguments, own)); });
  comm::set_nccl_environment(request.config.run.device.share_gpus);
  return with_mpi(request.config.run.timeout.amount, [&](mpi::World& world) {
    world.all().share_failure(refusal);
    run::split_training_set(request, world.all());
    run::inherit_field_names(request, world.all());
    const run::Config& config = request.config;
    preflight::DoctorOptions options{.versions = version_text(),
                                     .device = config.run.device,
                                     .folder = config.run.dir.empty() ? "runs" : config.run.dir,
                                     .data = config.data.train,
                                     .workers = config.data.workers,
                                     .loading = {.image = config.image, .augment = config.augment},
                                     .model = config.model,
                                     .as_json = json};
    world.all().run_on_all([&] {
      if (request.nodes) mpi::check_nodes(*request.nodes, world.nodes(), world.all().size());
      if (config.task.empty()) return;
      options.loading.for_detection = options.task.emplace(config.configured_task()).detects();
    });
    preflight::run_doctor(options, world);
  });
}

}  // namespace dtrain::app
