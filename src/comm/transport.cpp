#include "dtrain/comm/transport.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "dtrain/core/text.hpp"

namespace dtrain::comm {
namespace {

/// Lists a folder in name order. A folder that is missing or unreadable counts as empty.
std::vector<fs::path> entries_of(const fs::path& folder) {
  std::error_code absent;
  std::vector<fs::path> entries(fs::directory_iterator(folder, absent), {});
  std::ranges::sort(entries);
  return entries;
}

bool is_active(const fs::path& port) {
  return io::read_kernel_file(port / "state").find("ACTIVE") != std::string::npos;
}

}  // namespace

// NCCL ends each connection's log line like "via P2P/CUMEM", "via SHM/direct" or "via NET/IB/0/GDRDMA".
NcclConnections NcclConnections::from_log(std::string_view log) {
  constexpr std::string_view kVia = " via ";
  NcclConnections connections;
  for (const std::string_view line : split(log, "\n")) {
    const size_t via = line.find(kVia);
    if (via == std::string_view::npos) continue;
    const std::vector<std::string_view> path = split(line.substr(via + kVia.size()), "/");
    if (path.size() < 2) continue;
    connections.peer_to_peer |= path[0] == "P2P";
    connections.shared_memory |= path[0] == "SHM";
    if (path[0] != "NET") continue;
    connections.network = path[1];
    connections.gpu_direct |= line.find("/GDRDMA") != std::string_view::npos;
  }
  return connections;
}

std::optional<std::string> fast_network_card(const fs::path& sys_class) {
  for (const fs::path& card : entries_of(sys_class / "infiniband")) {
    if (std::ranges::any_of(entries_of(card / "ports"), is_active)) return card.filename();
  }
  const std::vector<fs::path> slingshot = entries_of(sys_class / "cxi");
  return slingshot.empty() ? std::nullopt : std::optional(slingshot.front().filename());
}

Transport agree_on_transport(const std::string& library, const NcclConnections& connections, int nodes,
                             const mpi::Group& group) {
  const auto any = [&](bool mine) { return group.first_rank_where(mine).has_value(); };
  std::vector<std::string> kinds;
  if (any(connections.peer_to_peer)) kinds.emplace_back("P2P");
  if (any(connections.shared_memory)) kinds.emplace_back("shared memory");
  if (const auto rank = group.first_rank_where(!connections.network.empty())) {
    const bool gpu_direct = !any(!connections.network.empty() && !connections.gpu_direct);
    kinds.push_back(group.broadcast(connections.network, *rank) + (gpu_direct ? " with GPUDirect" : ""));
  }
  Transport transport{.name = fmt::format("{} ({})", library,
                                          kinds.empty() ? "its log names the transport" : join(kinds, ", "))};

  const std::optional<std::string> card =
      nodes > 1 && connections.network == "Socket" ? fast_network_card() : std::nullopt;
  if (const auto rank = group.first_rank_where(card.has_value())) {
    transport.socket_warning = fmt::format(
        "NCCL sends gradients between nodes over TCP sockets, though {}. That is many times slower. Check "
        "that the job can open the card, that libibverbs or the site's NCCL plug-in is on the library path, "
        "and that NCCL_IB_DISABLE, NCCL_IB_HCA and NCCL_NET do not rule the card out. NCCL_DEBUG=INFO says "
        "what NCCL found.",
        group.broadcast(
            fmt::format("{} has the faster network card {}", group.rank_status().host(), card.value_or("")),
            *rank));
  }
  return transport;
}

}  // namespace dtrain::comm
