#include "dtrain/preflight/probes.hpp"

#include <ATen/ATen.h>
#include <unistd.h>

#include "dtrain/core/units.hpp"

namespace dtrain::preflight {
namespace {

constexpr double kProbeSeconds = 0.7;

std::vector<double> from_each_rank(double rate, const mpi::Group& group) {
  const int64_t mine = std::llround(rate);
  const std::vector<int64_t> all = group.all_gather(std::span(&mine, 1));
  return {all.begin(), all.end()};
}

}  // namespace

double all_reduce_seconds(int64_t floats, const device::Device& device, comm::Communicator& communicator,
                          const mpi::Group& group) {
  constexpr int64_t kMinTrials = 3;
  constexpr int64_t kMaxTrials = 200;
  at::Tensor values;
  group.run_on_all([&] { values = at::empty({floats}, at::TensorOptions(device.torch)); });
  std::vector<int64_t> nanoseconds;
  for (const Stopwatch all; std::ssize(nanoseconds) < kMaxTrials;) {
    if (group.first_rank_where(std::ssize(nanoseconds) >= kMinTrials && all.seconds() > kProbeSeconds)) break;
    // This collective also acts as a barrier, so that all ranks start the timed all-reduce together.
    group.run_on_all([&] {
      values.fill_(1);
      communicator.synchronize(/*needs_others=*/false);
    });
    const Stopwatch one;
    communicator.start_all_reduce(values);
    communicator.synchronize();
    nanoseconds.push_back(std::llround(one.seconds() * 1e9));
  }
  group.run_on_all([&] {
    if (values.eq(group.size()).all().item<bool>()) return;
    throw ClusterError(
        "an all-reduce over {} gave a wrong sum on {}. Report that node and its network to the site.",
        communicator.transport().name, group.rank_status().host());
  });
  group.all_reduce_max(nanoseconds);
  std::ranges::sort(nanoseconds);
  return static_cast<double>(nanoseconds[nanoseconds.size() / 2]) / 1e9;
}

std::vector<double> measure_flops(bool takes_part, const device::Device& device,
                                  comm::Communicator& communicator, const mpi::Group& group) {
  // Grow the matrices only while they multiply quickly, because the tests' simulated GPU computes on the CPU.
  constexpr int64_t kLargestSide = 4096;
  double rate = 0;
  int64_t side = 256;
  const auto multiply = [&](const at::Tensor& matrix, double seconds) {
    int64_t multiplies = 0;
    const Stopwatch watch;
    for (; watch.seconds() < seconds; ++multiplies) {
      const at::Tensor product = at::mm(matrix, matrix);
      communicator.synchronize(/*needs_others=*/false);
      group.rank_status().report_progress();
    }
    return static_cast<double>(multiplies) / watch.seconds();
  };
  const auto matrix = [&] { return at::full({side, side}, 0.5, at::TensorOptions(device.torch)); };
  group.run_on_all([&] {
    multiply(matrix(), 0.05);
    while (device.is_gpu() && side < kLargestSide && multiply(matrix(), 0.02) > 2000) side *= 2;
  });
  side = group.all_reduce_max(side);
  group.run_on_all([&] {
    if (takes_part) {
      rate = multiply(matrix(), kProbeSeconds) * 2 * std::pow(side, 3);
    } else {
      std::this_thread::sleep_for(std::chrono::duration<double>(kProbeSeconds));
    }
  });
  return from_each_rank(rate, group);
}

ReadRates measure_read_rates(const Dataset& data, const mpi::Group& group) {
  double samples = 0;
  double bytes = 0;
  group.run_on_all([&] {
    RandomGenerator random(RandomKey().with("doctor").with(group.rank()));
    const Stopwatch watch;
    for (; watch.seconds() < kProbeSeconds; ++samples) {
      const Sample sample = data.at(random.below(data.size()));
      for (size_t field = 0; field < sample.shard->field_count(); ++field) {
        bytes += static_cast<double>(sample.read(field).bytes.size());
      }
      group.rank_status().report_progress();
    }
    samples /= watch.seconds();
    bytes /= watch.seconds();
  });
  return {.samples = from_each_rank(samples, group), .bytes = from_each_rank(bytes, group)};
}

std::optional<report::LoaderSizing> estimate_loader_sizing(const Dataset& data,
                                                           loader::LoadingBenchmark trial,
                                                           const ModelConfig& model,
                                                           const mpi::Group& group) {
  trial.key = RandomKey().with("loading").with(group.rank());
  std::optional<double> rate;
  group.run_on_all(
      [&] { rate = loader::measure_loading_rate(data, trial, group.rank_status().progress_callback()); });
  const int64_t nanoseconds = group.all_reduce_max(rate ? std::llround(1e9 / *rate) : 0);
  if (nanoseconds == 0) return std::nullopt;
  const bool is_light = model.file.empty() && model.name != "auto" && model_kind(model.name).is_light;
  const report::ReferenceModel classifier = is_light ? report::kResNet18 : report::kResNet50;
  const report::ReferenceModel detector = model.file.empty() ? report::kYolo : report::kMaskRcnn;
  return report::LoaderSizing::estimated(1e9 / static_cast<double>(nanoseconds),
                                         trial.for_detection ? detector : classifier,
                                         trial.image.side(/*training=*/true));
}

std::vector<std::string> check_shared_folder(const fs::path& folder, const mpi::World& world) {
  const mpi::Group& group = world.all();
  const std::string mark = group.broadcast(fmt::format(".doctor-{}", getpid()));
  const auto file_of = [&](int rank) { return folder / fmt::format("{}-{}", mark, rank); };
  std::string outcome;
  if (world.node().is_root()) {
    try {
      io::make_folder(folder);
      io::write_atomically(file_of(group.rank()), "");
      outcome = "written";
    } catch (const std::exception& error) {
      outcome = message_of(error);
    }
  }
  const std::vector<std::string> outcomes = group.all_gather(outcome);
  const std::vector<std::string> hosts = group.all_gather(group.rank_status().host());
  std::vector<std::string> faults;
  group.run_on_root([&] {
    for (int rank = 0; rank < group.size(); ++rank) {
      std::error_code unseen;
      if (outcomes[rank] == "written" && !fs::exists(file_of(rank), unseen)) {
        faults.push_back(fmt::format(
            "{} on {} is not the folder that rank 0 sees. Put run.dir on a file system that all nodes share.",
            folder.string(), hosts[rank]));
      } else if (!outcomes[rank].empty() && outcomes[rank] != "written") {
        faults.push_back(fmt::format("on {}: {}", hosts[rank], outcomes[rank]));
      }
    }
  });
  std::error_code ignored;
  if (outcome == "written") fs::remove(file_of(group.rank()), ignored);
  return faults;
}

}  // namespace dtrain::preflight
