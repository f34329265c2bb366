#include "dtrain/comm/communicator.hpp"
#include "dtrain/core/error.hpp"

namespace dtrain::comm {

std::unique_ptr<Communicator> make_nccl_communicator(const device::Device& /*device*/,
                                                     mpi::World& /*world*/) {
  throw Error("this build has no NCCL. Make one with tools/setup.sh --cuda.");
}

std::string nccl_version() { return ""; }

}  // namespace dtrain::comm
