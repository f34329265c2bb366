#include "dtrain/device/autocast.hpp"

#include <ATen/autocast_mode.h>

namespace dtrain::device {

Autocast::Autocast(const Device& device) : type_(device.torch.type()), on_(device.autocasts()) {
  if (!on_) return;
  at::autocast::set_autocast_dtype(type_, device.precision == "bf16" ? at::kBFloat16 : at::kHalf);
  at::autocast::set_autocast_enabled(type_, true);
}

Autocast::~Autocast() {
  if (!on_) return;
  at::autocast::set_autocast_enabled(type_, false);
  // Autocast would otherwise go on using its 16-bit copies of weights that the optimizer has since updated.
  at::autocast::clear_cache();
}

c10::ScalarType Autocast::matmul_dtype(c10::Device device) {
  return at::autocast::is_autocast_enabled(device.type()) ? at::autocast::get_autocast_dtype(device.type())
                                                          : at::kFloat;
}

}  // namespace dtrain::device
