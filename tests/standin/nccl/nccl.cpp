// A STAND-IN for NCCL, over MPI. It is as awkward as NCCL's documentation allows: every call stays in
// progress until all ranks have made it, and for a few queries at least. A call that breaks NCCL's rules
// throws.
#include "nccl.h"

#include <ATen/ATen.h>
#include <dlfcn.h>
#include <unistd.h>

#include <deque>
#include <fstream>
#include <thread>

#include "dtrain/core/error.hpp"
#include "dtrain/core/random.hpp"
#include "dtrain/core/units.hpp"
#include "mpi/library.hpp"
#include "standin/runtime.hpp"
#include "standin/script.hpp"
#include "standin/timeline.hpp"

using dtrain::standin::env_variable;
using dtrain::standin::fault_fires;
using dtrain::standin::Timeline;
using dtrain::standin::write_trace;

/// A fake communicator. It is never freed, so that use after its end is caught, and MPI may still write to
/// it.
struct StandinComm {
  int rank = 0;
  int size = 0;
  MPI_Comm channel = MPI_COMM_NULL;
  MPI_Request request = MPI_REQUEST_NULL;
  /// The remaining stages of the call in progress. Each runs once the MPI request before it has completed.
  std::deque<std::function<void()>> stages;
  int queries = 0;
  ncclResult_t error = ncclSuccess;
  int64_t gpu = dtrain::standin::selected_gpu_id();
  bool told_of_error = false;
  bool ended = false;
  bool frozen = false;
  /// For the fault sum_fails_late: the time since the all-reduce that is going to report a failure.
  std::optional<dtrain::Stopwatch> failing;
  at::Tensor mine;
  /// The result of the last all-gather, with one row from each rank.
  at::Tensor gathered;
  /// The connection to describe in the log, which NCCL does at the first all-reduce.
  std::string connection;

  void gather(const at::Tensor& values) {
    mine = values.clone();
    gathered = at::empty({size, values.numel()}, values.options());
    const auto bytes = static_cast<int>(values.nbytes());
    const auto lock = dtrain::mpi::lock_mpi();
    dtrain::mpi::check_mpi(MPI_Iallgather(mine.data_ptr(), bytes, MPI_BYTE, gathered.data_ptr(), bytes,
                                          MPI_BYTE, channel, &request));
  }
};

namespace {

constexpr int kLeastQueries = 3;
constexpr std::array<char, 128> kId = {"an id that the stand-in made"};
const char* last_error = "";
/// A late failure is reported after this many seconds, by when the host has gone on to the next step.
constexpr double kLateFailure = 1.5;
constexpr std::chrono::seconds kSlowWork{7};
bool variable_came_late = false;

void require(bool holds, const char* rule) {
  if (!holds) throw dtrain::Error("NCCL stand-in: {}.", rule);
}

void require_ready(ncclComm_t comm) {
  require(comm != nullptr && !comm->ended, "a communicator was used after its end");
  require(!comm->told_of_error, "a communicator was used after an error");
  require(comm->stages.empty(), "a call was made while the one before is in progress");
  comm->queries = 0;
}

void write_log(std::string_view level, std::string_view line) {
  if (env_variable("NCCL_DEBUG") != "INFO") return;
  static std::ofstream log(env_variable("NCCL_DEBUG_FILE", "/dev/stdout"), std::ios::app);
  log << "standin:1:1 [0] NCCL " << level << ' ' << line << '\n' << std::flush;
}

ncclResult_t fail(ncclComm_t comm, ncclResult_t error, const char* cause) {
  write_log("WARN", last_error = cause);
  return comm->error = error;
}

void check_neighbours(ncclComm_t comm) {
  const at::Tensor own = comm->gathered[comm->rank];
  if (comm->gathered.eq(own).all(1).sum().item<int64_t>() > 1) {
    fail(comm, ncclInvalidUsage, "Duplicate GPU detected");
  }
  const bool next_is_near = comm->gathered[(comm->rank + 1) % comm->size][0].equal(own[0]);
  comm->connection =
      next_is_near ? "via P2P/CUMEM" : "[send] via NET/" + env_variable("NCCL_NET", "Socket") + "/0";
}

at::ScalarType type_of(ncclDataType_t type) {
  constexpr std::array kTypes = {at::kLong, at::kFloat, at::kBFloat16};
  return kTypes.at(type);
}

/// Makes the work that is queued on the compute stream take kSlowWork to finish.
void slow_down_compute() {
  const int stream = dtrain::standin::current_stream();
  Timeline::get().launch(stream, "slow work");
  Timeline::get().hang(stream);
  std::thread([] {
    std::this_thread::sleep_for(kSlowWork);
    Timeline::get().free_streams();
  }).detach();
}

}  // namespace

// Overrides the C library's setenv, to catch an NCCL variable that is set after MPI has started threads.
// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): the library's names are reserved.
extern "C" int setenv(const char* name, const char* value, int overwrite) noexcept {
  if (std::string_view(name).starts_with("NCCL_")) {
    int started = 0;
    MPI_Initialized(&started);
    variable_came_late |= started != 0;
  }
  return reinterpret_cast<decltype(&setenv)>(dlsym(RTLD_NEXT, "setenv"))(name, value, overwrite);
}

ncclResult_t ncclGetVersion(int* version) {
  *version = 0;
  return ncclSuccess;
}

const char* ncclGetErrorString(ncclResult_t result) {
  constexpr std::array kTexts = {"no error", "system error", "invalid usage", "remote error", "in progress"};
  return kTexts.at(result);
}

const char* ncclGetLastError(ncclComm_t /*comm*/) { return last_error; }

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  id->internal = kId;
  return ncclSuccess;
}

// The faults init_fails and init_hangs fire in this call.
ncclResult_t ncclCommInitRankConfig(ncclComm_t* comm, int ranks, ncclUniqueId id, int rank,
                                    ncclConfig_t* config) {
  require(id.internal == kId, "the id is not the one that was made");
  require(config->blocking == 0, "a blocking communicator cannot be aborted");
  require(!variable_came_late, "a variable was set while other threads could read the environment");
  require(env_variable("NCCL_RUNTIME_CONNECT") == "0", "buffers would be taken after the trial of memory");
  write_trace("nccl", "init");
  auto* made = *comm = new StandinComm{.rank = rank, .size = ranks};
  const auto host =
      dtrain::RandomKey().with(env_variable("NCCL_HOSTID", env_variable("SLURMD_NODENAME").c_str()));
  const at::Tensor place = at::tensor({static_cast<int64_t>(host.bits()), made->gpu});
  made->frozen = fault_fires("init_hangs");
  made->stages = {[made] {
                    const auto lock = dtrain::mpi::lock_mpi();
                    dtrain::mpi::check_mpi(MPI_Comm_idup(MPI_COMM_WORLD, &made->channel, &made->request));
                  },
                  [made, place] { made->gather(place); }, [made] { check_neighbours(made); }};
  if (fault_fires("init_fails")) {
    made->stages = {[made] { fail(made, ncclSystemError, "a planted failure"); }};
  }
  // MPI's collectives must begin in the same order on all ranks.
  made->stages.front()();
  made->stages.front() = [] {};
  return ncclInProgress;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* state) {
  require(comm != nullptr && !comm->ended, "a communicator was asked after its end");
  require(comm->gpu == dtrain::standin::selected_gpu_id(), "a communicator was asked from another GPU");
  if (comm->failing && comm->failing->seconds() > kLateFailure) {
    fail(comm, ncclRemoteError, "a planted failure");
  }
  if (!comm->frozen && !comm->stages.empty() && ++comm->queries >= kLeastQueries &&
      dtrain::mpi::test_request(comm->request)) {
    comm->stages.front()();
    comm->stages.pop_front();
  }
  comm->told_of_error = comm->error != ncclSuccess;
  *state = comm->error == ncclSuccess && !comm->stages.empty() ? ncclInProgress : comm->error;
  return ncclSuccess;
}

// The faults of an all-reduce: sum_refused fails at once; sum_stays_in_progress never reaches the stream;
// sum_hangs blocks the stream; sum_fails also reports an asynchronous error, and sum_fails_late does so after
// a while; sum_is_wrong corrupts the result; gpu_is_slow delays the compute work that follows.
ncclResult_t ncclAllReduce(const void* from, void* to, size_t count, ncclDataType_t type,
                           ncclRedOp_t /*operation*/, ncclComm_t comm, cudaStream_t stream) {
  require_ready(comm);
  require(from == to, "the stand-in sums in place alone");
  const int own = dtrain::standin::stream_of(stream);
  write_trace("nccl", fmt::format("sum {} {} on stream {}", count, c10::toString(type_of(type)), own));
  if (fault_fires("sum_refused")) fail(comm, ncclSystemError, "a planted failure");
  comm->told_of_error = comm->error != ncclSuccess;
  if (comm->told_of_error) return comm->error;
  if (!comm->connection.empty()) {
    write_log("INFO", "Channel 00/0 : 0[0] -> 1[1] " + std::exchange(comm->connection, ""));
  }

  const at::Tensor values = at::from_blob(to, {static_cast<int64_t>(count)}, type_of(type));
  const auto reach_stream = [own, values] {
    Timeline::get().reserve(own, false);
    Timeline::get().launch(own, "an all-reduce");
    Timeline::get().use(own, {static_cast<const std::byte*>(values.data_ptr()), values.nbytes()},
                        /*writes=*/true);
  };
  if (fault_fires("gpu_is_slow")) slow_down_compute();
  if (fault_fires("sum_fails_late")) comm->failing.emplace();
  if (const bool fails = fault_fires("sum_fails"); fails || comm->failing || fault_fires("sum_hangs")) {
    reach_stream();
    Timeline::get().hang(own);
    if (fails) fail(comm, ncclRemoteError, "a planted failure");
    comm->frozen = true;
    return ncclSuccess;
  }
  Timeline::get().reserve(own, true);
  comm->frozen |= fault_fires("sum_stays_in_progress");
  if (!comm->frozen) comm->gather(values);
  comm->stages = {[comm, values, reach_stream] {
    reach_stream();
    values.copy_(comm->gathered.sum(0));
    if (fault_fires("sum_is_wrong")) values.add_(1);
  }};
  return ncclInProgress;
}

ncclResult_t ncclCommFinalize(ncclComm_t comm) {
  require_ready(comm);
  write_trace("nccl", "finalize");
  comm->gather(at::zeros({1}));
  comm->stages = {[] {}};
  return ncclInProgress;
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
  require_ready(comm);
  write_trace("nccl", "destroy");
  comm->ended = true;
  return ncclSuccess;
}

// The abort hangs for ever if STANDIN_ABORT_HANGS is set.
ncclResult_t ncclCommAbort(ncclComm_t comm) {
  const bool proper = !comm->ended && comm->gpu == dtrain::standin::selected_gpu_id();
  write_trace("nccl", proper ? "abort" : "abort after the end, or on another GPU");
  while (!env_variable("STANDIN_ABORT_HANGS").empty()) pause();
  comm->ended = true;
  Timeline::get().free_streams();
  return ncclSuccess;
}
