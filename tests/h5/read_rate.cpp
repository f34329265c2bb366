// Times random reads of compressed volumes, by the HDF5 library under one lock and by h5::Array.
#include <fmt/format.h>
#include <hdf5.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <ctime>
#include <mutex>

#include "dtrain/core/parallel.hpp"
#include "dtrain/core/random.hpp"
#include "dtrain/core/units.hpp"
#include "dtrain/h5/file.hpp"
#include "dtrain/io/scratch_folder.hpp"

namespace dtrain::h5 {
namespace {

using Sizes = std::array<hsize_t, 4>;
using Read = std::function<void(int64_t sample, std::span<std::byte> out)>;

constexpr int64_t kSamples = 256;
constexpr hsize_t kSide = 64;
constexpr Sizes kSample = {1, kSide, kSide, kSide};
constexpr size_t kValues = kSide * kSide * kSide;
constexpr int kRounds = 5;

Handle space_of_sample(hid_t dataset, int64_t sample) {
  Handle space(H5Dget_space(dataset));
  const Sizes start = {static_cast<hsize_t>(sample)};
  H5Sselect_hyperslab(space.get(), H5S_SELECT_SET, start.data(), nullptr, kSample.data(), nullptr);
  return space;
}

/// Writes noisy sine waves, with one sample in each chunk.
void write_volumes(const fs::path& path) {
  const Handle file(H5Fcreate(path.c_str(), H5F_ACC_TRUNC, H5P_DEFAULT, H5P_DEFAULT));
  const Handle properties(H5Pcreate(H5P_DATASET_CREATE));
  H5Pset_chunk(properties.get(), 4, kSample.data());
  H5Pset_shuffle(properties.get());
  H5Pset_deflate(properties.get(), 4);
  const Handle all(H5Screate_simple(4, Sizes{kSamples, kSide, kSide, kSide}.data(), nullptr));
  const Handle one(H5Screate_simple(4, kSample.data(), nullptr));
  const Handle dataset(
      H5Dcreate2(file.get(), "x", H5T_NATIVE_FLOAT, all.get(), H5P_DEFAULT, properties.get(), H5P_DEFAULT));
  RandomGenerator random{RandomKey()};
  std::vector<double> values(kValues);
  for (int64_t sample = 0; sample < kSamples; ++sample) {
    double phase = random.uniform();
    for (double& value : values) value = std::sin(phase += 0.01) + (0.01 * random.uniform());
    H5Dwrite(dataset.get(), H5T_NATIVE_DOUBLE, one.get(), space_of_sample(dataset.get(), sample).get(),
             H5P_DEFAULT, values.data());
  }
}

struct Timing {
  double seconds = INFINITY;
  double cpu_seconds = INFINITY;
};

/// Returns the best timing of several passes over all samples.
Timing timed(const Read& read, int64_t threads) {
  Timing best;
  for (int round = 0; round < kRounds; ++round) {
    const Stopwatch watch;
    const std::clock_t start = std::clock();
    for_each_in_parallel(kSamples, threads, [&](int64_t turn) {
      thread_local std::vector<std::byte> out(kValues * sizeof(float));
      read(turn * 101 % kSamples, out);
    });
    best.seconds = std::min(best.seconds, watch.seconds());
    best.cpu_seconds = std::min(best.cpu_seconds, static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC);
  }
  return best;
}

void measure() {
  const io::ScratchFolder folder(fs::temp_directory_path(), "dtrain-read-rate");
  const fs::path path = folder.path() / "volumes.h5";
  write_volumes(path);
  const Array array = Reader(path).open_array("x");
  const Handle access(H5Pcreate(H5P_FILE_ACCESS));
  H5Pset_file_locking(access.get(), /*use_file_locking=*/false, /*ignore_when_disabled=*/true);
  const Handle file(H5Fopen(path.c_str(), H5F_ACC_RDONLY, access.get()));
  const Handle dataset(H5Dopen2(file.get(), "x", H5P_DEFAULT));
  const Handle one(H5Screate_simple(4, kSample.data(), nullptr));

  std::mutex mutex;
  const Read by_library = [&](int64_t sample, std::span<std::byte> out) {
    const std::scoped_lock lock(mutex);
    H5Dread(dataset.get(), H5T_NATIVE_FLOAT, one.get(), space_of_sample(dataset.get(), sample).get(),
            H5P_DEFAULT, out.data());
  };
  const Read by_array = [&](int64_t sample, std::span<std::byte> out) {
    array.read_rows({.begin = sample, .end = sample + 1}, ElementType::float32, out);
  };
  // Only the part of h5::Array's read that holds the HDF5 lock: fetching the compressed bytes.
  const Read fetch = [&](int64_t sample, std::span<std::byte>) {
    const Sizes corner = {static_cast<hsize_t>(sample)};
    hsize_t size = 0;
    uint32_t skipped = 0;
    H5Dget_chunk_storage_size(dataset.get(), corner.data(), &size);
    std::vector<std::byte> stored(size);
    H5Dread_chunk(dataset.get(), H5P_DEFAULT, corner.data(), &skipped, stored.data());
  };

  for (const int64_t threads : {1, 2}) {
    fmt::print("{}: {:.0f} samples/s by the library, {:.0f} by dtrain\n", pluralize(threads, "thread"),
               kSamples / timed(by_library, threads).seconds, kSamples / timed(by_array, threads).seconds);
  }
  fmt::print("{:.1f}% of dtrain's CPU time is under the lock\n",
             100 * timed(fetch, 1).cpu_seconds / timed(by_array, 1).cpu_seconds);
}

}  // namespace
}  // namespace dtrain::h5

int main() { dtrain::h5::measure(); }
