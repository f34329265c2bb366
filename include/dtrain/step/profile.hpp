#pragma once

#include <functional>

#include "dtrain/device/device.hpp"
#include "dtrain/device/named_tensors.hpp"

namespace dtrain::step {

struct PassProfile {
  /// The floating-point operations in the matrix multiplies and convolutions of forward and backward.
  double flops = 0;
  /// The seconds of each layer that has a weight matrix, with the work that follows it up to the next such
  /// layer. The costliest is first. Layers whose names differ only in numbers are one entry, with * for
  /// those.
  std::vector<std::pair<std::string, double>> layers;
};

/// Profiles `pass`, which runs the model with these parameters forward and backward. It waits for the device
/// between layers.
PassProfile profile_pass(const NamedTensors& parameters, const device::Device& device,
                         const std::function<void()>& pass);

/// Returns the seconds that `work` takes, until the device has done it.
double time_on_device(const device::Device& device, const std::function<void()>& work);

/// Returns the floating-point operations per second of a large matrix multiply in the device's precision.
double measure_peak_flops(const device::Device& device);

}  // namespace dtrain::step
