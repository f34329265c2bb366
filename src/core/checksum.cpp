#include "dtrain/core/checksum.hpp"

#include <libdeflate.h>

namespace dtrain {

uint32_t checksum(std::span<const std::byte> bytes, uint32_t previous) {
  if (bytes.empty()) return previous;
  return libdeflate_crc32(previous, bytes.data(), bytes.size());
}

}  // namespace dtrain
