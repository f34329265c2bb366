#pragma once

#include <optional>
#include <span>
#include <string>

#include "dtrain/core/folder_lock.hpp"
#include "import_context.hpp"

namespace dtrain {

/// The folder of a dataset that is being made. All work is done in a hidden folder within it.
class Destination {
 public:
  static constexpr std::string_view kSkippedName = "skipped-samples.txt";

  /// Throws InputError if the folder may not be written, and touches nothing.
  Destination(fs::path folder, std::span<const fs::path> sources, bool force);

  [[nodiscard]] const fs::path& folder() const { return folder_; }
  [[nodiscard]] fs::path work() const { return folder_ / kUnfinishedName; }

  /// Makes the folders. Unless it is to be `shared` among parts, it keeps other processes out.
  void open(bool shared);
  /// A part that has `begun` is no longer counted as done from an earlier try.
  void note_begun(Part part, RandomKey key) const;
  /// Whether this was the last part. That is true for one process only.
  [[nodiscard]] bool note_done(Part part, RandomKey key) const;

  /// Moves the shards in from `staged`, in the place of any that were there.
  void publish(const Manifest& manifest, const fs::path& staged, std::span<const std::string> skipped) const;
  /// From here on, the dataset counts as whole, and only --force replaces it.
  void seal() const;
  [[nodiscard]] int64_t work_bytes() const;
  /// Removes the work, and the folders that `open` made if they are empty.
  void clear_away();

 private:
  [[nodiscard]] fs::path mark_of(Part part, RandomKey key) const;

  fs::path folder_;
  /// The deepest that was there before.
  fs::path existing_;
  std::optional<FolderLock> lock_;
};

}  // namespace dtrain
