#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "description.hpp"

/// Undoes HDF5's gzip, shuffle and fletcher32 filters without calling HDF5, and so without its lock.
namespace dtrain::h5 {

bool can_undo(std::span<const Filter> filters);

/// Replaces a stored chunk by its `size` bytes of values. Bit i of `skipped` is set if filter i was not
/// applied to this chunk. Returns "" on success, or else a phrase that says what is wrong with the chunk.
std::string_view undo_filters(std::span<const Filter> filters, uint32_t skipped, size_t size,
                              std::vector<std::byte>& chunk);

}  // namespace dtrain::h5
