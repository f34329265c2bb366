#include "dtrain/core/duration.hpp"

#include <array>
#include <cmath>

#include "dtrain/core/error.hpp"
#include "dtrain/core/text.hpp"

namespace dtrain {
namespace {

struct UnitName {
  std::string_view name;
  Duration one;
};

constexpr std::array<UnitName, 11> kUnits = {{{"step", Duration::steps(1)},
                                              {"epoch", Duration::epochs(1)},
                                              {"s", Duration::seconds(1)},
                                              {"sec", Duration::seconds(1)},
                                              {"second", Duration::seconds(1)},
                                              {"min", Duration::seconds(60)},
                                              {"minute", Duration::seconds(60)},
                                              {"h", Duration::seconds(3600)},
                                              {"hour", Duration::seconds(3600)},
                                              {"d", Duration::seconds(86400)},
                                              {"day", Duration::seconds(86400)}}};
constexpr double kMaxAmount = 1e10;

}  // namespace

Duration Duration::parse(std::string_view text) {
  const std::string lower = lower_case(trim(text));
  const size_t digits = lower.find_last_of("0123456789") + 1;
  const auto amount = parse_real(lower.substr(0, digits));
  const std::string name(trim(std::string_view(lower).substr(digits)));
  for (const auto& [known, one] : kUnits) {
    const bool plural = known.size() > 1 && name == std::string(known) + "s";
    if (!amount || (name != known && !plural)) continue;
    if (*amount < 0 || *amount * one.amount > kMaxAmount) {
      throw InputError("it must be between 0 and {:.0f}", kMaxAmount / one.amount);
    }
    if (one.unit == Unit::steps && *amount != std::floor(*amount)) throw InputError("steps must be whole");
    return {.amount = *amount * one.amount, .unit = one.unit};
  }
  throw InputError("write a number and a unit, as in 10epochs, 200steps, 30min or 20s");
}

std::string Duration::str() const {
  if (!is_time()) {
    return fmt::format("{}{}{}", amount, unit == Unit::steps ? "step" : "epoch", amount == 1 ? "" : "s");
  }
  if (amount > 0 && std::fmod(amount, 60) == 0) return fmt::format("{}min", amount / 60);
  return fmt::format("{}s", amount);
}

int64_t Duration::in_steps(int64_t steps_per_epoch) const {
  return ceil_steps(unit == Unit::epochs ? amount * static_cast<double>(steps_per_epoch) : amount);
}

int64_t ceil_steps(double steps) {
  return static_cast<int64_t>(std::min(std::ceil(steps * (1 - 1e-12)), 1e18));
}

}  // namespace dtrain
