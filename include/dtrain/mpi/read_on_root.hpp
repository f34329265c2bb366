#pragma once

#include "dtrain/core/json.hpp"
#include "dtrain/mpi/group.hpp"

namespace dtrain::mpi {

/// Calls `read` on rank 0, and returns its result on every rank. If it throws, all ranks throw SharedError.
/// The result travels as CBOR, which keeps every number exact. Collective: all ranks must call it.
inline Json read_on_root(const Group& group, const std::function<Json()>& read) {
  Json result;
  std::string packed;
  group.run_on_root([&] {
    result = read();
    if (group.size() > 1) Json::to_cbor(result, packed);
  });
  packed = group.broadcast(std::move(packed));
  if (!group.is_root()) result = Json::from_cbor(packed);
  return result;
}

}  // namespace dtrain::mpi
