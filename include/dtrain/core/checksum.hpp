#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace dtrain {

/// zlib's CRC-32. `so_far` continues an earlier one.
uint32_t checksum(std::span<const std::byte> bytes, uint32_t so_far = 0);

}  // namespace dtrain
