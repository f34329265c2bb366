#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace dtrain {

/// The CRC-32 that zlib computes. To checksum data in parts, pass the last part's result as `previous`.
uint32_t checksum(std::span<const std::byte> bytes, uint32_t previous = 0);

}  // namespace dtrain
