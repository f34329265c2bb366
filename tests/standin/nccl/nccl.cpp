// A STAND-IN for NCCL, over MPI. It is as awkward as NCCL's documentation allows: every call stays in
// progress until all ranks have made it, and for a few queries at least. A call that breaks NCCL's rules
// throws.
#include "nccl.h"

#include <ATen/ATen.h>
#include <ATen/record_function.h>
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

struct CollectiveCall {
  const char* traced_as;
  const char* name;
  /// The whole buffer, the part of it that is read, and the parts that are written.
  at::Tensor values;
  at::Tensor input;
  std::vector<at::Tensor> written;
  /// Writes the result, given each rank's input as a row.
  std::function<void(const at::Tensor&)> finish;
};

void reach_stream(const CollectiveCall& call, int stream) {
  const auto use = [&](const at::Tensor& values, bool writes) {
    Timeline::get().use(stream, {static_cast<const std::byte*>(values.data_ptr()), values.nbytes()}, writes);
  };
  Timeline::get().reserve(stream, false);
  Timeline::get().launch(stream, call.name);
  for (const at::Tensor& values : call.written) use(values, /*writes=*/true);
  use(call.input, /*writes=*/false);
}

// The faults of any collective: sum_refused fails at once; sum_stays_in_progress never reaches the stream;
// sum_hangs blocks the stream; sum_fails also reports an asynchronous error, and sum_fails_late does so after
// a while; sum_is_wrong corrupts the result; gpu_is_slow delays the compute work that follows.
ncclResult_t start_collective(const CollectiveCall& call, ncclComm_t comm, cudaStream_t stream) {
  // NCCL calls none of LibTorch's operators, so LibTorch's callbacks must not see those of the stand-in.
  const at::DisableRecordFunctionGuard no_callbacks;
  const int own = dtrain::standin::stream_of(stream);
  write_trace("nccl", fmt::format("{} {} {} on stream {}", call.traced_as, call.values.numel(),
                                  c10::toString(call.values.scalar_type()), own));
  if (fault_fires("sum_refused")) fail(comm, ncclSystemError, "a planted failure");
  comm->told_of_error = comm->error != ncclSuccess;
  if (comm->told_of_error) return comm->error;
  if (!comm->connection.empty()) {
    write_log("INFO", "Channel 00/0 : 0[0] -> 1[1] " + std::exchange(comm->connection, ""));
  }

  if (fault_fires("gpu_is_slow")) slow_down_compute();
  if (fault_fires("sum_fails_late")) comm->failing.emplace();
  if (const bool fails = fault_fires("sum_fails"); fails || comm->failing || fault_fires("sum_hangs")) {
    reach_stream(call, own);
    Timeline::get().hang(own);
    if (fails) fail(comm, ncclRemoteError, "a planted failure");
    comm->frozen = true;
    return ncclSuccess;
  }
  Timeline::get().reserve(own, true);
  comm->frozen |= fault_fires("sum_stays_in_progress");
  if (!comm->frozen) comm->gather(call.input);
  comm->stages = {[comm, call, own] {
    reach_stream(call, own);
    call.finish(comm->gathered);
    if (!fault_fires("sum_is_wrong")) return;
    for (const at::Tensor& values : call.written) values.add_(1);
  }};
  return ncclInProgress;
}

/// Returns the whole buffer with a row for each rank, after checking NCCL's rule for working in place.
at::Tensor parts_in_place(void* whole, const void* own_part, size_t part_count, ncclDataType_t type,
                          ncclComm_t comm) {
  at::Tensor parts = at::from_blob(whole, {comm->size, static_cast<int64_t>(part_count)}, type_of(type));
  require(own_part == parts[comm->rank].data_ptr(), "a rank's part is not in its place in the whole buffer");
  return parts;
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
  const at::DisableRecordFunctionGuard no_callbacks;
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

ncclResult_t ncclAllReduce(const void* from, void* to, size_t count, ncclDataType_t type,
                           ncclRedOp_t /*operation*/, ncclComm_t comm, cudaStream_t stream) {
  require_ready(comm);
  require(from == to, "the stand-in sums in place alone");
  const at::Tensor values = at::from_blob(to, {static_cast<int64_t>(count)}, type_of(type));
  return start_collective({.traced_as = "sum",
                           .name = "an all-reduce",
                           .values = values,
                           .input = values,
                           .written = {values},
                           .finish = [values](const at::Tensor& inputs) { values.copy_(inputs.sum(0)); }},
                          comm, stream);
}

ncclResult_t ncclReduceScatter(const void* from, void* to, size_t part_count, ncclDataType_t type,
                               ncclRedOp_t /*operation*/, ncclComm_t comm, cudaStream_t stream) {
  require_ready(comm);
  // NOLINTNEXTLINE(cppcoreguidelines-pro-type-const-cast): in place, the input is also the output.
  const at::Tensor parts = parts_in_place(const_cast<void*>(from), to, part_count, type, comm);
  const auto finish = [parts, rank = comm->rank](const at::Tensor& inputs) {
    // The other ranks' parts are unspecified, so they are spoilt for any code that reads them.
    parts.fill_(parts.is_floating_point() ? at::Scalar(NAN) : at::Scalar(INT64_MIN));
    parts[rank].copy_(inputs.sum(0).view_as(parts)[rank]);
  };
  return start_collective({.traced_as = "reduce-scatter",
                           .name = "a reduce-scatter",
                           .values = parts,
                           .input = parts,
                           .written = {parts},
                           .finish = finish},
                          comm, stream);
}

ncclResult_t ncclAllGather(const void* from, void* to, size_t part_count, ncclDataType_t type,
                           ncclComm_t comm, cudaStream_t stream) {
  require_ready(comm);
  const at::Tensor parts = parts_in_place(to, from, part_count, type, comm);
  const auto before = [rank = comm->rank](const at::Tensor& rows) { return rows.slice(0, 0, rank); };
  const auto after = [rank = comm->rank](const at::Tensor& rows) { return rows.slice(0, rank + 1); };
  const auto finish = [=](const at::Tensor& inputs) {
    before(parts).copy_(before(inputs));
    after(parts).copy_(after(inputs));
  };
  return start_collective({.traced_as = "all-gather",
                           .name = "an all-gather",
                           .values = parts,
                           .input = parts[comm->rank],
                           .written = {before(parts), after(parts)},
                           .finish = finish},
                          comm, stream);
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
