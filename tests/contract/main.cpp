// What every device and communicator must do. The same tests run on CPUs over MPI, on the stand-ins, and on
// GPUs over NCCL.
#include "dtrain/comm/nccl_environment.hpp"
#include "rig.hpp"

namespace dtrain {
namespace {

Rig* the_rig = nullptr;

/// Aborts the job when a test fails, because a rank that failed alone may never join the next collective.
class EndAtFailure final : public testing::EmptyTestEventListener {
 public:
  void OnTestEnd(const testing::TestInfo& test) override {
    if (test.result()->Failed()) mpi::World::abort(1);
  }
};

int run_tests(mpi::World& world, const std::string& kind) {
  const device::Device device =
      device::open_device({.kind = kind, .precision = "fp32", .threads = 1, .share_gpus = true}, world);
  const std::unique_ptr<comm::Communicator> communicator = comm::make_communicator(device, world);
  if (world.all().is_root()) {
    fmt::print("{} ranks on {}, over {}\n", world.all().size(), device.description,
               communicator->transport().name);
  }
  Rig made{.group = world.all(), .device = device, .communicator = *communicator};
  the_rig = &made;
  testing::UnitTest::GetInstance()->listeners().Append(new EndAtFailure);
  const int status = RUN_ALL_TESTS();
  the_rig = nullptr;
  communicator->close();
  return status;
}

}  // namespace

Rig& rig() { return *the_rig; }

}  // namespace dtrain

int main(int argc, char** argv) {
  testing::InitGoogleTest(&argc, argv);
  dtrain::comm::set_nccl_environment(/*share_gpus=*/true);
  const auto complain = [](const std::exception& error) {
    std::fputs(("contract-tests: error: " + dtrain::message_of(error) + "\n").c_str(), stderr);
  };
  try {
    dtrain::mpi::World world(/*timeout=*/60, complain);
    try {
      const std::string kind = argc == 2 ? argv[1] : "";
      if (world.all().size() > 1 && (kind == "cpu" || kind == "cuda")) return dtrain::run_tests(world, kind);
      throw dtrain::InputError("start two ranks or more, and give them cpu or cuda.");
    } catch (const std::exception& error) {
      complain(error);
      dtrain::mpi::World::abort(dtrain::exit_status(error));
    }
  } catch (const std::exception& error) {
    complain(error);
    return 1;
  }
}
