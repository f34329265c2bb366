#pragma once

#include <functional>
#include <string>
#include <vector>

#include "dtrain/convert/conversion.hpp"
#include "dtrain/core/random.hpp"
#include "dtrain/io/line_reader.hpp"
#include "part_file.hpp"

namespace dtrain::convert {

/// An importer's work, split into jobs of consecutive samples. The split must not depend on the thread count.
struct ImportJobs {
  shards::FieldLayouts fields;
  int64_t count = 0;
  /// Hashes all that a job's result depends on, besides flags and metadata, so that a rerun can reuse it.
  std::function<RandomKey(int64_t job)> digest;
  std::function<void(int64_t job, PartFile& part_file)> work;

  /// Returns how many items to put in each job, for items that are slow to process, such as files to decode.
  static int64_t items_per_job(int64_t items);
  /// Groups slow items into jobs. Each item becomes one sample.
  static ImportJobs from_items(int64_t items, shards::FieldLayouts fields,
                               const std::function<RandomKey(int64_t item)>& digest,
                               const std::function<void(int64_t item, PartFile& part_file)>& work);
};

/// Hashes a file's path, size and modification time. The file need not exist.
RandomKey file_fingerprint(const fs::path& file);

/// What an importer works with: it runs the jobs on many threads, and collects warnings and bad samples. Each
/// job writes one PartFile. A job whose file exists is skipped, whichever process wrote the file.
class ImportContext {
 public:
  struct Options {
    fs::path folder;
    /// A hash of the importer's name and flags, so that files made with other flags are not reused.
    RandomKey key;
    int64_t threads = 1;
    WorkShare part;
    bool skips_bad = false;
  };

  /// `progress` must outlive the context.
  ImportContext(Options options, ConversionProgress& progress)
      : options_(std::move(options)), progress_(progress) {}

  /// Runs the jobs; call it once. `metadata` says what the numbers in each field stand for. Without
  /// --skip-bad, throws InputError for the first job that has bad samples.
  void run(const ImportJobs& jobs, std::map<std::string, shards::FieldMetadata> metadata);

  // Only the importer's own thread may call the methods below. Jobs report through their PartFile.
  /// Runs the work for one sample, and rejects the sample if the work throws InputError.
  void try_sample(const std::function<void()>& work);
  /// Calls `next` until it returns, and rejects a sample for each BadLineError that it throws.
  template <class Next>
  auto skip_bad_lines(const Next& next) {
    while (true) {
      try {
        return next();
      } catch (const io::BadLineError& error) {
        reject_sample(error.what());
      }
    }
  }
  void reject_sample(const std::string& cause) { reject_sample(std::span(&cause, 1)); }
  /// Records bad samples under --skip-bad, and otherwise throws InputError that lists them.
  void reject_sample(std::span<const std::string> causes);
  void note(std::string line) { notes_.push_back(std::move(line)); }
  /// Returns the result of `make`, which is cached on disk under `key` for other processes and reruns.
  std::string cached(RandomKey key, const std::function<std::string()>& make) const;

  [[nodiscard]] const Options& options() const { return options_; }
  [[nodiscard]] ConversionProgress& progress() const { return progress_; }
  [[nodiscard]] WarningCounts& warnings() { return warnings_; }
  [[nodiscard]] const std::vector<std::string>& bad_samples() const { return bad_samples_; }
  [[nodiscard]] const std::vector<std::string>& notes() const { return notes_; }
  [[nodiscard]] const shards::FieldLayouts& fields() const { return fields_; }
  [[nodiscard]] const std::map<std::string, shards::FieldMetadata>& metadata() const { return metadata_; }
  /// Returns each job's PartFile path. The path is empty for a job that another --part process runs.
  [[nodiscard]] const std::vector<fs::path>& part_files() const { return part_files_; }

 private:
  void fail_unless_skipping(std::span<const std::string> causes) const;

  Options options_;
  ConversionProgress& progress_;
  WarningCounts warnings_;
  std::vector<std::string> bad_samples_;
  std::vector<std::string> notes_;
  shards::FieldLayouts fields_;
  std::map<std::string, shards::FieldMetadata> metadata_;
  std::vector<fs::path> part_files_;
};

}  // namespace dtrain::convert
