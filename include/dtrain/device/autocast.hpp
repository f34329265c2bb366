#pragma once

#include <c10/core/ScalarType.h>

#include "dtrain/device/device.hpp"

namespace dtrain::device {

/// A scope like torch.autocast: this thread's matrix multiplies run in bf16 or fp16, if that is the device's
/// precision, on cached 16-bit copies of the fp32 weights. Wrap only the forward pass, and do not nest.
class Autocast {
 public:
  explicit Autocast(const Device& device);
  Autocast(const Autocast&) = delete;
  Autocast& operator=(const Autocast&) = delete;
  ~Autocast();

  /// The dtype that matrix multiplies on `device` now return: autocast's if it is on, and otherwise fp32.
  static c10::ScalarType matmul_dtype(c10::Device device);

 private:
  c10::DeviceType type_;
  bool on_;
};

}  // namespace dtrain::device
