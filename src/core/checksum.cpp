#include "dtrain/core/checksum.hpp"

#include <zlib.h>

namespace dtrain {

uint32_t checksum(std::span<const std::byte> bytes, uint32_t so_far) {
  if (bytes.empty()) return so_far;
  return crc32_z(so_far, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
}

}  // namespace dtrain
