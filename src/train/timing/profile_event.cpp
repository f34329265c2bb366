#include "train/timing/profile_event.hpp"

#include "dtrain/run/advice.hpp"
#include "dtrain/step/profile.hpp"

namespace dtrain::train {

Json profile_event(int64_t step, const Batch& batch, double padded_tokens, Replica& replica,
                   const ProgressCallback& on_progress) {
  constexpr size_t kLayersLogged = 10;
  const device::Device device = replica.device();
  const step::PassProfile profile = step::profile_pass(replica.task().model().named_parameters().pairs(),
                                                       device, [&] { replica.dry_run(batch); });
  double seconds = 0;
  for (const auto& layer : profile.layers) seconds += layer.second;
  Json layers = Json::array();
  for (const auto& [name, own] : profile.layers) {
    if (layers.size() < kLayersLogged && own > 0) {
      layers.push_back({{"name", name}, {"share", own / seconds}});
    }
  }
  Json event = {{"event", "profile"},
                {"step", step},
                {"flops_per_token", profile.flops / padded_tokens},
                {"peak_flops", step::measure_peak_flops(device)},
                {"layers", layers}};

  device::Device in_bf16 = device;
  in_bf16.precision = "bf16";
  if (device.autocasts() || !run::has_native_precision(in_bf16)) return event;
  // Each precision is timed twice, since a first pass also chooses and compiles kernels.
  const auto seconds_in = [&](const std::string& precision) {
    const auto once = [&] {
      on_progress();
      return step::time_on_device(device, [&] { replica.dry_run(batch, precision); });
    };
    return std::min(once(), once());
  };
  // Some models do not run in bf16.
  catch_exception([&] {
    const double speed_up = seconds_in(device.precision) / seconds_in(in_bf16.precision);
    event["bf16_speed_up"] = speed_up;
  });
  return event;
}

}  // namespace dtrain::train
