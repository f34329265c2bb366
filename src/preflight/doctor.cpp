#include "dtrain/preflight/doctor.hpp"

#include "dtrain/device/gpu.hpp"
#include "dtrain/mpi/launch.hpp"
#include "dtrain/mpi/read_on_root.hpp"
#include "dtrain/preflight/probes.hpp"
#include "dtrain/run/advice.hpp"
#include "dtrain/run/dataset_listing.hpp"
#include "dtrain/run/plan_text.hpp"
#include "dtrain/telemetry/console.hpp"
#include "dtrain/telemetry/eta.hpp"

namespace dtrain::preflight {
namespace {

constexpr int64_t kFloatsForBandwidth = 4 << 20;
/// A rank is reported as slow if its speed is under this fraction of the median rank's.
constexpr double kSlowRank = 0.75;

/// Opens every shard in this rank's share of its copy of the data, and returns them as a dataset. A rank
/// whose share has no sample takes the shard that has the next.
std::unique_ptr<Dataset> open_share(const Dataset& all, const std::vector<std::string>& fields,
                                    const run::CopyReaders& readers, mpi::RankStatus& status) {
  const Range mine = split_range(all.shards(), readers.place, readers.count);
  shards::DatasetFiles listing = all.listing();
  listing.files.clear();
  std::vector<shards::Manifest::Entry> entries;
  if (listing.manifest) entries.swap(listing.manifest->shards);
  std::vector<int64_t> sizes;
  for (int64_t i = mine.begin; i < mine.end || sum(sizes) == 0; ++i) {
    const int64_t index = i % all.shards();
    listing.files.push_back(all.listing().files[index]);
    if (listing.manifest) listing.manifest->shards.push_back(entries[index]);
    sizes.push_back(all.positions(index).size());
  }
  auto share = std::make_unique<Dataset>(std::move(listing), fields, sizes);
  for (int64_t index = 0; index < share->shards(); ++index) {
    std::ignore = share->shard(index);
    status.report_progress();
  }
  return share;
}

/// Runs the checks of `dtrain doctor`. Every rank takes part, and rank 0 prints each result as it comes.
class Doctor {
 public:
  Doctor(const DoctorOptions& options, mpi::World& world)
      : options_(options),
        world_(world),
        group_(world.all()),
        hosts_(group_.all_gather(group_.rank_status().host())),
        console_(group_.is_root() && !options.as_json ? telemetry::Console::Style::lines
                                                      : telemetry::Console::Style::silent) {}

  void check_launch() {
    console_.line("dtrain doctor");
    const std::vector<std::string> versions = group_.all_gather(options_.versions);
    row("versions", versions[0]);
    const auto other = std::ranges::find_if(versions, [&](const auto& one) { return one != versions[0]; });
    if (other != versions.end()) {
      faults_.emplace_back(fmt::format("{} has other libraries: {}. Load the same on every node.",
                                       name_of_rank(other - versions.begin()), *other));
    }

    const std::vector<int64_t> ranks_on_node = of_each_rank(world_.node().size());
    const std::vector<int64_t> cpus = of_each_rank(world_.binding().cpus);
    const std::vector<int64_t> hundredths = of_each_rank(std::llround(100 * device::cores_of_rank(world_)));
    const std::vector<int64_t> gpus = of_each_rank(device::gpu::availability().visible);
    row("launch", fmt::format("{}, {}; ranks per node: {}", pluralize(world_.nodes(), "node"),
                              pluralize(group_.size(), "rank"), range_text(ranks_on_node)));
    row("cores", fmt::format("per rank: {} to itself, of {} that it may run on", range_text(hundredths, 100),
                             range_text(cpus)));
    row("GPUs", std::ranges::max(gpus) > 0 ? range_text(gpus) + " visible to a rank" : "none");
    if (std::ranges::min(ranks_on_node) != std::ranges::max(ranks_on_node)) {
      warn({.kind = "uneven_nodes",
            .message = "the nodes have different numbers of ranks. Give the launcher --ntasks-per-node, or "
                       "--map-by ppr:N:node."});
    }
    json_.update({{"nodes", world_.nodes()}, {"ranks", group_.size()}, {"versions", versions[0]}});
    for (int rank = 0; rank < group_.size(); ++rank) {
      json_["by_rank"].push_back({{"host", hosts_[rank]},
                                  {"ranks_on_node", ranks_on_node[rank]},
                                  {"cpus", cpus[rank]},
                                  {"cores", static_cast<double>(hundredths[rank]) / 100},
                                  {"gpus", gpus[rank]}});
    }
  }

  void check_devices() {
    const device::Device device = device::open_device(options_.device, world_);
    row("device", device.description);
    for (const run::Warning& warning : run::warn_of_launch(device, options_.workers, world_)) warn(warning);
    if (group_.first_rank_where(device::cores_of_rank(world_) + 0.01 < static_cast<double>(device.threads))) {
      warn({.kind = "shared_cores",
            .message = "ranks have more compute threads than cores, and will wait for each other. Start "
                       "fewer ranks, or lower run.threads."});
    }
    const std::unique_ptr<comm::Communicator> communicator = comm::make_communicator(device, world_);
    json_.update({{"device", device.kind()}, {"device_name", device.name}, {"threads", device.threads}});
    check_network(device, *communicator);
    check_speeds(device, *communicator);
    communicator->close();
  }

  void check_data() {
    if (options_.data.empty()) return row("shards", "not read: give --config or --data.train");
    for (const fs::path& path : options_.data) {
      const std::unique_ptr<Dataset> share = check_dataset(path);
      if (&path == options_.data.data() && json_.value("device", "") == "cuda") check_loader(*share);
    }
  }

  /// Returns this rank's share of the dataset. Of several datasets, the JSON has a rank's slowest.
  std::unique_ptr<Dataset> check_dataset(const fs::path& path) {
    const run::DatasetListing listing = run::list_dataset(path, group_);
    const auto fields =
        mpi::read_on_root(group_, [&] {
          const auto named = options_.task ? options_.task->field_names() : std::vector<std::string>();
          return Json(named.empty() ? shards::Shard::sample_fields(listing.files.files.at(0)) : named);
        }).get<std::vector<std::string>>();
    std::unique_ptr<Dataset> data = run::open_dataset(listing.files, fields, group_);
    group_.run_on_all([&] {
      run::check_has_samples(path, data->size());
      data = open_share(*data, fields, listing.readers, group_.rank_status());
    });
    const auto [samples, bytes] = measure_read_rates(*data, group_);
    const int64_t slowest = std::ranges::min_element(samples) - samples.begin();
    row("shards", fmt::format("{}: one thread reads {} samples/s, {}/s, on the slowest, {}", path.string(),
                              telemetry::rate_text(samples[slowest]),
                              bytes_text(std::llround(bytes[slowest])), name_of_rank(slowest)));
    for (size_t rank = 0; rank < samples.size(); ++rank) {
      Json& own = json_["by_rank"][rank];
      if (own.contains("read_samples_per_s") && own["read_samples_per_s"] <= samples[rank]) continue;
      own.update({{"read_samples_per_s", samples[rank]}, {"read_bytes_per_s", bytes[rank]}});
    }
    return data;
  }

  void check_folder() {
    const std::vector<std::string> faults = check_shared_folder(options_.folder, world_);
    row("folder", options_.folder.string() +
                      (faults.empty() ? " is writable from every node, and shared" : " cannot be used"));
    faults_.insert(faults_.end(), faults.begin(), faults.end());
    json_["folder"] = {{"path", options_.folder.string()}, {"writable", faults.empty()}};
  }

  /// Runs one check and records its error, so that a failure does not keep the later checks from running.
  void run(void (Doctor::*check)(), const char* doing) {
    group_.rank_status().enter_phase(doing);
    try {
      (this->*check)();
    } catch (const mpi::SharedError& error) {
      blame_ = std::max(blame_, error.blame());
      faults_.emplace_back(error.what());
    }
  }

  /// Throws SharedError with all the faults, if there are any.
  void conclude() {
    json_["warnings"] = warnings_;
    json_["faults"] = faults_;
    group_.run_on_root([&] {
      if (options_.as_json) telemetry::Console(telemetry::Console::Style::lines).line(to_json_line(json_));
      if (!faults_.empty()) throw mpi::SharedError(join(faults_, "\n"), blame_);
      io::write_atomically(options_.folder / "doctor.json", to_json_line(json_) + "\n");
      console_.line(fmt::format("No faults, {}. dtrain plan finds these figures in {}.",
                                pluralize(std::ssize(warnings_), "warning"),
                                (options_.folder / "doctor.json").string()));
    });
  }

 private:
  void check_network(const device::Device& device, comm::Communicator& communicator) {
    const comm::Transport transport = communicator.transport();
    json_["transport"] = transport.name;
    if (group_.size() == 1) return row("network", "not measured with one rank");
    if (transport.socket_warning) warn({.kind = "socket_fallback", .message = *transport.socket_warning});
    const double latency = all_reduce_seconds(1, device, communicator, group_);
    const double bandwidth = kFloatsForBandwidth * sizeof(float) /
                             all_reduce_seconds(kFloatsForBandwidth, device, communicator, group_);
    row("network", fmt::format("all-reduce over {}: latency {:.1f} µs, bandwidth {}/s", transport.name,
                               1e6 * latency, bytes_text(std::llround(bandwidth))));
    json_.update({{"latency_s", latency}, {"bandwidth", bandwidth}});
  }

  /// Reports the loader cores that a GPU needs. The GPU's speed comes from a run on GPUs in run.dir, if there
  /// is one, and is otherwise estimated.
  void check_loader(const Dataset& data) {
    auto need = estimate_loader_sizing(data, options_.loading, options_.model, group_);
    if (!need) return;
    std::optional<report::LoaderSizing> of_run;
    const auto read_log = [&] { return report::RunLogReader(options_.folder).read(); };
    if (group_.is_root()) catch_exception([&] { of_run = report::LoaderSizing::measured(read_log()); });
    if (of_run) need = {.core_rate = need->core_rate, .gpu_rate = of_run->gpu_rate};
    row("loader", need->text());
    json_["loader"] = need->to_json();
  }

  void check_speeds(const device::Device& device, comm::Communicator& communicator) {
    const std::vector<double> rates = measure_flops(/*takes_part=*/true, device, communicator, group_);
    const bool has_neighbours = group_.all_reduce_max(world_.node().size()) > 1;
    const double alone =
        has_neighbours ? measure_flops(world_.node().is_root(), device, communicator, group_)[0] : rates[0];
    const auto slowest = std::ranges::min_element(rates);
    std::vector<double> sorted = rates;
    std::ranges::sort(sorted);
    const double usual = sorted[sorted.size() / 2];
    const std::string name = name_of_rank(slowest - rates.begin());
    row("speed",
        fmt::format("matrix multiplies at {:.1f} GFLOP/s on the median rank, and {:.1f} on the slowest, {}{}",
                    usual / 1e9, *slowest / 1e9, name,
                    has_neighbours ? fmt::format("; {:.1f} with a node to itself", alone / 1e9) : ""));
    if (*slowest < kSlowRank * usual) {
      warn(run::make_warning(
          "straggler",
          "{} has {:.0f}% of the median speed, and every step will wait for it. Look for other "
          "work on that node, or leave it out (sbatch --exclude).",
          name, 100 * *slowest / usual));
    }
    json_.update({{"slowest_rank", slowest - rates.begin()}, {"crowding", alone / rates[0]}});
    for (size_t rank = 0; rank < rates.size(); ++rank) json_["by_rank"][rank]["flops"] = rates[rank];
  }

  [[nodiscard]] std::vector<int64_t> of_each_rank(int64_t mine) const {
    return group_.all_gather(std::span(&mine, 1));
  }
  [[nodiscard]] std::string name_of_rank(int64_t rank) const {
    return fmt::format("rank {} on {}", rank, hosts_[rank]);
  }

  static std::string range_text(std::span<const int64_t> values, double unit = 1) {
    const auto [least, most] = std::ranges::minmax(values);
    const auto text = [&](int64_t value) { return fmt::format("{:g}", static_cast<double>(value) / unit); };
    return least == most ? text(least) : text(least) + " to " + text(most);
  }

  void row(std::string_view label, std::string_view text) {
    console_.line(run::banner_row(label, text).substr(1));
  }

  void warn(const run::Warning& warning) {
    console_.warning(warning.message);
    warnings_.push_back({{"kind", warning.kind}, {"message", warning.message}});
  }

  const DoctorOptions& options_;
  mpi::World& world_;
  const mpi::Group& group_;
  std::vector<std::string> hosts_;
  telemetry::Console console_;
  Json json_ = {{"event", "doctor"}};
  Json warnings_ = Json::array();
  std::vector<std::string> faults_;
  Blame blame_ = Blame::input;
};

}  // namespace

void run_doctor(const DoctorOptions& options, mpi::World& world) {
  Doctor doctor(options, world);
  doctor.run(&Doctor::check_launch, "checking the launch");
  doctor.run(&Doctor::check_devices, "checking the devices");
  doctor.run(&Doctor::check_data, "reading shards");
  doctor.run(&Doctor::check_folder, "checking the run's folder");
  doctor.conclude();
}

}  // namespace dtrain::preflight
