#pragma once

#include <optional>
#include <string>

#include "dtrain/io/files.hpp"
#include "dtrain/mpi/group.hpp"

namespace dtrain::comm {

/// The library and network that all-reduces travel over.
struct Transport {
  /// The text for the start-up banner: "MPI", or "NCCL 2.28.9 (P2P, IB with GPUDirect)".
  std::string name;
  /// A warning for the user, set if NCCL uses TCP sockets though the nodes have a faster network.
  std::optional<std::string> socket_warning;
};

/// The kinds of connection that NCCL made on one rank.
struct NcclConnections {
  /// Whether NCCL connected two GPUs directly, over NVLink or PCIe.
  bool peer_to_peer = false;
  bool shared_memory = false;
  /// NCCL's name for the network between nodes, such as "IB" or "Socket". It is empty if NCCL used none.
  std::string network;
  bool gpu_direct = false;

  static NcclConnections from_log(std::string_view log);
};

/// Names an active InfiniBand, RoCE, EFA, Omni-Path or Slingshot card of this node, if there is one.
std::optional<std::string> fast_network_card(const fs::path& sys_class = "/sys/class");

/// Combines every rank's connections into one description of the job. Collective: all ranks must call it.
Transport agree_on_transport(const std::string& library, const NcclConnections& connections, int nodes,
                             const mpi::Group& group);

}  // namespace dtrain::comm
