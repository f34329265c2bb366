#include "dtrain/comm/transport.hpp"

#include "support.hpp"

namespace dtrain::comm {
namespace {

// The log lines in these tests follow the format of NCCL 2.28.
TEST(NcclConnections, AreReadFromTheLinesOfConnections) {
  const NcclConnections links = NcclConnections::from_log(
      "n1:7:9 [0] NCCL INFO NET/Socket : Using [0]eth0:10.0.0.1<0>\n"
      "n1:7:9 [0] NCCL INFO Channel 00/0 : 0[0] -> 1[1] via P2P/CUMEM/read\n"
      "n1:7:9 [0] NCCL INFO Channel 01/0 : 0[0] -> 8[0] [send] via NET/AWS Libfabric/3(1)/GDRDMA\n");
  EXPECT_TRUE(links.peer_to_peer && links.gpu_direct && !links.shared_memory);
  EXPECT_EQ(links.network, "AWS Libfabric");
}

TEST(NcclConnections, ANetworkThatWasFoundButNotUsedIsNone) {
  const NcclConnections links = NcclConnections::from_log(
      "n1:7:9 [0] NCCL INFO Using network Socket\n"
      "n1:7:9 [0] NCCL INFO Channel 00 : 0[0] -> 1[1] via SHM/direct/direct\n"
      "cut short via NET");
  EXPECT_TRUE(links.shared_memory && !links.peer_to_peer);
  EXPECT_EQ(links.network, "");
}

TEST(NcclConnections, OnlyACardThatIsUpCountsAsAFastNetwork) {
  const Scratch sys;
  const auto port = [&](const std::string& card, const char* state) {
    fs::create_directories(sys.path() / "infiniband" / card / "ports/1");
    return sys.file("infiniband/" + card + "/ports/1/state", state);
  };
  EXPECT_EQ(fast_network_card(sys.path()), std::nullopt);
  port("mlx5_0", "1: DOWN\n");
  EXPECT_EQ(fast_network_card(sys.path()), std::nullopt);
  fs::create_directories(sys.path() / "cxi/cxi0");
  EXPECT_EQ(fast_network_card(sys.path()), "cxi0");
  port("mlx5_1", "4: ACTIVE\n");
  EXPECT_EQ(fast_network_card(sys.path()), "mlx5_1");
}

}  // namespace
}  // namespace dtrain::comm
