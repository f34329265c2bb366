#include "hold_out.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <unordered_map>

namespace dtrain {

std::vector<bool> hold_out_by_class(std::span<const int64_t> classes, std::span<const uint64_t> contents,
                                    double fraction) {
  std::vector<bool> held_out(classes.size());
  if (fraction <= 0) return held_out;
  std::map<int64_t, std::vector<uint64_t>> members;
  for (size_t i = 0; i < classes.size(); ++i) members[classes[i]].push_back(contents[i]);

  std::unordered_map<uint64_t, bool> is_held;
  for (auto& [label, digests] : members) {
    std::ranges::sort(digests);
    const int64_t wanted = std::max<int64_t>(std::llround(fraction * static_cast<double>(digests.size())), 1);
    // Some were given their side in an earlier class.
    int64_t held = std::ranges::count_if(
        digests, [&](uint64_t digest) { return is_held.contains(digest) && is_held[digest]; });
    for (auto next = digests.begin(); next != digests.end();) {
      const auto end = std::upper_bound(next, digests.end(), *next);
      const bool fits = held < wanted && held + (end - next) < std::ssize(digests);
      if (is_held.try_emplace(*next, fits).second && fits) held += end - next;
      next = end;
    }
  }
  for (size_t i = 0; i < contents.size(); ++i) held_out[i] = is_held[contents[i]];
  return held_out;
}

}  // namespace dtrain
