#pragma once

#include <functional>
#include <string>
#include <vector>

#include "dtrain/convert/conversion.hpp"
#include "dtrain/core/line_reader.hpp"
#include "dtrain/core/random.hpp"
#include "part_file.hpp"

namespace dtrain {

/// An importer's work, split into jobs of consecutive samples. The split must not depend on the thread count.
struct Jobs {
  Layouts fields;
  int64_t count = 0;
  /// Hashes all that a job's result depends on, besides flags and metadata, so that a rerun can reuse it.
  std::function<RandomKey(int64_t job)> digest;
  std::function<void(int64_t job, Piece& part_file)> work;

  /// Returns how many items to put in each job, for items that are slow to process, such as files to decode.
  static int64_t size_for(int64_t items);
  /// Groups slow items into jobs. Each item becomes one sample.
  static Jobs over(int64_t items, Layouts fields, const std::function<RandomKey(int64_t item)>& digest,
                   const std::function<void(int64_t item, Piece& part_file)>& work);
};

/// Hashes a file's path, size and modification time. The file need not exist.
RandomKey stamp_of(const fs::path& file);

/// What an importer works with: it runs the jobs on many threads, and collects warnings and bad samples. Each
/// job writes one PartFile. A job whose file exists is skipped, whichever process wrote the file.
class Intake {
 public:
  struct Options {
    fs::path folder;
    /// A hash of the importer's name and flags, so that files made with other flags are not reused.
    RandomKey key;
    int64_t threads = 1;
    Part part;
    bool skips_bad = false;
  };

  /// `progress` must outlive the context.
  Intake(Options options, Meter& progress) : options_(std::move(options)), meter_(progress) {}

  /// Runs the jobs; call it once. `metadata` says what the numbers in each field stand for. Without
  /// --skip-bad, throws InputError for the first job that has bad samples.
  void run(const Jobs& jobs, std::map<std::string, Legend> metadata);

  // Only the importer's own thread may call the methods below. Jobs report through their PartFile.
  /// Runs the work for one sample, and rejects the sample if the work throws InputError.
  void guard(const std::function<void()>& work);
  /// Calls `next` until it returns, and rejects a sample for each BadLine that it throws.
  template <class Next>
  auto past_bad_lines(const Next& next) {
    while (true) {
      try {
        return next();
      } catch (const BadLine& error) {
        refuse(error.what());
      }
    }
  }
  void refuse(const std::string& cause) { refuse(std::span(&cause, 1)); }
  /// Records bad samples under --skip-bad, and otherwise throws InputError that lists them.
  void refuse(std::span<const std::string> causes);
  void note(std::string line) { notes_.push_back(std::move(line)); }
  /// Returns the result of `make`, which is cached on disk under `key` for other processes and reruns.
  std::string remembered(RandomKey key, const std::function<std::string()>& make) const;

  [[nodiscard]] const Options& options() const { return options_; }
  [[nodiscard]] Meter& meter() const { return meter_; }
  [[nodiscard]] Tally& tally() { return tally_; }
  [[nodiscard]] const std::vector<std::string>& bad() const { return bad_; }
  [[nodiscard]] const std::vector<std::string>& notes() const { return notes_; }
  [[nodiscard]] const Layouts& fields() const { return fields_; }
  [[nodiscard]] const std::map<std::string, Legend>& legends() const { return legends_; }
  /// Returns each job's PartFile path. The path is empty for a job that another --part process runs.
  [[nodiscard]] const std::vector<fs::path>& pieces() const { return pieces_; }

 private:
  void check(std::span<const std::string> causes) const;

  Options options_;
  Meter& meter_;
  Tally tally_;
  std::vector<std::string> bad_;
  std::vector<std::string> notes_;
  Layouts fields_;
  std::map<std::string, Legend> legends_;
  std::vector<fs::path> pieces_;
};

}  // namespace dtrain
