#pragma once

#include <string>
#include <string_view>

namespace dtrain {

/// The name of an utterance's copy at a speed, as Lhotse writes it: "a_sp0.9".
std::string with_speed_mark(const std::string& name, double speed);

/// The name that all copies of an utterance share. It knows Kaldi's "sp0.9-a", and Lhotse's "a_sp0.9" and,
/// for volume, "a_vp2.0".
std::string without_speed_marks(std::string_view name);

}  // namespace dtrain
