#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace dtrain {

/// Picks `fraction` of each class for validation, and at least one sample for each side where there are two.
/// `contents` are digests of the samples: they alone decide, and equal samples stay on one side.
std::vector<bool> hold_out_by_class(std::span<const int64_t> classes, std::span<const uint64_t> contents,
                                    double fraction);

}  // namespace dtrain
