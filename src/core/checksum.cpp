#include "dtrain/core/checksum.hpp"

#include <libdeflate.h>
#include <zlib.h>

namespace dtrain {

uint32_t checksum(std::span<const std::byte> bytes, uint32_t previous) {
  if (bytes.empty()) return previous;
  return libdeflate_crc32(previous, bytes.data(), bytes.size());
}

uint32_t checksum_term(uint32_t crc, int64_t later_bytes) {
  return static_cast<uint32_t>(crc32_combine(crc, 0, later_bytes));
}

}  // namespace dtrain
