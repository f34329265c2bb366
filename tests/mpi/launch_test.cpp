#include "dtrain/mpi/launch.hpp"

#include "support.hpp"

namespace dtrain::mpi {
namespace {

using Environment = std::map<std::string, std::string>;

TEST(Launch, TasksThatMpiDidNotJoinAreRefused) {
  const LaunchEnvironment pmi2({{"SLURM_STEP_NUM_TASKS", "2"}, {"PMI_RANK", "1"}});
  EXPECT_NO_THROW(pmi2.check_before_mpi());
  EXPECT_NO_THROW(pmi2.check_world_size(2));
  EXPECT_TRUE(refuses([&] { pmi2.check_world_size(1); }, "`srun --mpi="));
  EXPECT_TRUE(
      refuses([] { LaunchEnvironment(Environment{{"PMI_SIZE", "4"}}).check_world_size(1); }, "another MPI"));
}

TEST(Launch, MpirunInsideAJobIsNotHeldToItsDaemonsStep) {
  const LaunchEnvironment launch(
      {{"SLURM_STEP_NUM_TASKS", "4"}, {"OMPI_COMM_WORLD_SIZE", "2"}, {"SLURM_CPUS_ON_NODE", "1"}});
  EXPECT_NO_THROW(launch.check_world_size(2));
  EXPECT_EQ(launch.cores_on_node(), std::nullopt);
}

TEST(Launch, KnowsAGrantOfGpusFromNone) {
  EXPECT_EQ(LaunchEnvironment(Environment{{"CUDA_VISIBLE_DEVICES", "0"}}).gpu_allocation(),
            "CUDA_VISIBLE_DEVICES=0");
  EXPECT_EQ(LaunchEnvironment({{"CUDA_VISIBLE_DEVICES", "NoDevFiles"}, {"SLURM_GPUS_ON_NODE", "0"}})
                .gpu_allocation(),
            std::nullopt);
}

}  // namespace
}  // namespace dtrain::mpi
