#include "dtrain/preflight/doctor.hpp"

#include "commands.hpp"
#include "dtrain/comm/nccl_environment.hpp"
#include "dtrain/config/settings.hpp"
#include "dtrain/core/error.hpp"
#include "dtrain/mpi/launch.hpp"
#include "dtrain/run/config/request.hpp"

namespace dtrain::app {

namespace {

/// With no recipe, doctor reads no data but what is named.
Request doctors_request(Arguments arguments) {
  Request request;
  Keys keys = request.config.keys();
  request.flags.declare(keys);
  const CommandLine line = parse_command_line(arguments, keys);
  const auto has = [&](const char* key) { return last_setting(line.settings, key) != nullptr; };
  if (has("config") || has("plugin") || !line.operands.empty()) return read_request(arguments);
  keys.apply(line.settings);
  return fs::exists(request.config.run.dir / "config.ini") && has("run.dir") ? read_request(arguments)
                                                                             : request;
}

}  // namespace

int doctor_command(Arguments arguments) {
  bool json = false;
  Keys own;
  own.add_switch("json", json, "print one JSON object");
  if (asks_for_help(arguments)) {
    return print_once(
        "dtrain doctor [--config FILE] [--section.key VALUE]... [--nodes N] [--json]\n"
        "Start it as you would the run. It checks the launch, the devices, the network, the data and the "
        "run's folder.\n\n" +
        own.help());
  }
  Request request;
  const std::exception_ptr refusal =
      attempt([&] { request = doctors_request(take_own_flags(arguments, own)); });
  set_nccl_environment(request.config.run.device.share_gpus);
  return with_mpi(request.config.run.timeout.amount, [&](World& world) {
    world.all().share_failure(refusal);
    const Config& config = request.config;
    DoctorOptions options{.versions = version_text(),
                          .device = config.run.device,
                          .folder = config.run.dir.empty() ? "runs" : config.run.dir,
                          .data = config.data.train,
                          .workers = config.data.workers,
                          .loading = {.image = config.image, .augment = config.augment},
                          .model = config.model,
                          .as_json = json};
    world.all().together([&] {
      if (request.flags.nodes) check_nodes(*request.flags.nodes, world.nodes(), world.all().size());
      if (config.task.empty()) return;
      const ConfiguredTask task = config.configured_task();
      options.fields = task.field_names();
      options.loading.scenes = task.detects();
    });
    run_doctor(options, world);
  });
}

}  // namespace dtrain::app
