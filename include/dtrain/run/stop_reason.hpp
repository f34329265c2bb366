#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace dtrain {

/// Why a launch ends. Where several hold, the later one here counts.
enum class Ending : uint8_t { none, time_limit, signal, stop_after, finished };

inline const char* name_of(Ending ending) {
  constexpr std::array kNames = {"", "time_limit", "signal", "stop_after", "finished"};
  return kNames.at(static_cast<size_t>(ending));
}

inline const char* status_of(Ending ending) { return ending == Ending::finished ? "finished" : "stopped"; }

}  // namespace dtrain
