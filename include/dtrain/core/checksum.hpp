#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace dtrain {

/// The CRC-32 that zlib computes. To checksum data in parts, pass the last part's result as `previous`.
uint32_t checksum(std::span<const std::byte> bytes, uint32_t previous = 0);

/// Returns what a part with the checksum `crc` adds to the checksum of data that goes on for `later_bytes`.
/// The whole's checksum is the XOR of the terms of its parts.
uint32_t checksum_term(uint32_t crc, int64_t later_bytes);

}  // namespace dtrain
