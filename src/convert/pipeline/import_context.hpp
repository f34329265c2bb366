#pragma once

#include <functional>
#include <string>
#include <vector>

#include "dtrain/convert/conversion.hpp"
#include "dtrain/core/line_reader.hpp"
#include "dtrain/core/random.hpp"
#include "part_file.hpp"

namespace dtrain {

/// An importer's samples, as runs of consecutive ones. Their bounds must not depend on the threads.
struct Jobs {
  Layouts fields;
  int64_t count = 0;
  /// Of all that a job's result depends on, beside the flags and the legends.
  std::function<RandomKey(int64_t job)> digest;
  std::function<void(int64_t job, Piece& piece)> work;

  /// How many to put in a job, of `items` that each take a while, such as files to decode.
  static int64_t size_for(int64_t items);
  /// With a sample for each such item.
  static Jobs over(int64_t items, Layouts fields, const std::function<RandomKey(int64_t item)>& digest,
                   const std::function<void(int64_t item, Piece& piece)>& work);
};

/// A digest of a file's name, size and time, which may be missing.
RandomKey stamp_of(const fs::path& file);

/// Does an importer's jobs on many threads, and keeps each one's piece in a folder. A job whose piece is
/// there is not done again, whichever process made it.
class Intake {
 public:
  struct Options {
    fs::path folder;
    /// Of the kind and its flags.
    RandomKey key;
    int64_t threads = 1;
    Part part;
    bool skips_bad = false;
  };

  /// The meter must outlive it.
  Intake(Options options, Meter& meter) : options_(std::move(options)), meter_(meter) {}

  /// Once, with what the numbers in each field stand for. Throws for the first job that has bad samples,
  /// unless they are to be skipped.
  void run(const Jobs& jobs, std::map<std::string, Legend> legends);

  // These are for the importer's own thread.
  /// Runs the work for one sample. If that throws InputError, the sample is bad.
  void guard(const std::function<void()>& work);
  /// What `next` returns, the first time that it does not throw BadLine.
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
  /// Throws if there are bad samples that are not to be skipped.
  void refuse(std::span<const std::string> causes);
  void note(std::string line) { notes_.push_back(std::move(line)); }
  /// What `make` gave for this key, in this process or an earlier one.
  std::string remembered(RandomKey key, const std::function<std::string()>& make) const;

  [[nodiscard]] const Options& options() const { return options_; }
  [[nodiscard]] Meter& meter() const { return meter_; }
  [[nodiscard]] Tally& tally() { return tally_; }
  [[nodiscard]] const std::vector<std::string>& bad() const { return bad_; }
  [[nodiscard]] const std::vector<std::string>& notes() const { return notes_; }
  [[nodiscard]] const Layouts& fields() const { return fields_; }
  [[nodiscard]] const std::map<std::string, Legend>& legends() const { return legends_; }
  /// In the order of the jobs. Those of other parts are empty.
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
