#include "import_context.hpp"

#include <algorithm>
#include <bit>

#include "dtrain/core/error.hpp"
#include "dtrain/core/parallel.hpp"

namespace dtrain {

int64_t Jobs::size_for(int64_t items) {
  /// About this many jobs keep many cores busy, and make few enough files for a cluster's file system.
  constexpr int64_t kTargetJobs = 1024;
  constexpr int64_t kMinItemsPerJob = 32;
  // The size is a power of two, so that adding or removing an item seldom changes the jobs before it.
  return static_cast<int64_t>(
      std::bit_ceil<uint64_t>(std::max(ceil_div(items, kTargetJobs), kMinItemsPerJob)));
}

Jobs Jobs::over(int64_t items, Layouts fields, const std::function<RandomKey(int64_t)>& digest,
                const std::function<void(int64_t, Piece&)>& work) {
  const int64_t size = size_for(items);
  const auto end_of = [=](int64_t job) { return std::min((job + 1) * size, items); };
  return {.fields = std::move(fields),
          .count = ceil_div(items, size),
          .digest =
              [=](int64_t job) {
                RandomKey key;
                for (int64_t item = job * size; item < end_of(job); ++item) key = key.with(digest(item));
                return key;
              },
          .work =
              [=](int64_t job, Piece& part_file) {
                for (int64_t item = job * size; item < end_of(job); ++item) {
                  part_file.guard([&] { work(item, part_file); });
                }
              }};
}

RandomKey stamp_of(const fs::path& file) {
  std::error_code absent;
  return RandomKey()
      .with(fs::absolute(file).string())
      .with(static_cast<int64_t>(fs::file_size(file, absent)))
      .with(fs::last_write_time(file, absent).time_since_epoch().count());
}

void Intake::run(const Jobs& jobs, std::map<std::string, Legend> metadata) {
  fields_ = jobs.fields;
  legends_ = std::move(metadata);
  RandomKey key = options_.key;
  for (const auto& [name, layout] : fields_) {
    key = key.with(name).with(layout.str()).with(to_line(legends_[name].to_json()));
  }
  pieces_.resize(jobs.count);
  const Part& part = options_.part;
  const int64_t own_jobs = ceil_div(jobs.count - part.index, part.count);
  meter_.begin("converting", own_jobs);
  for_each_in_parallel(own_jobs, options_.threads, [&](int64_t index) {
    const int64_t job = (index * part.count) + part.index;
    fs::path& path = pieces_[job];
    path = options_.folder / fmt::format("piece-{}-{:016x}", job, key.with(jobs.digest(job)).bits());
    // Without --skip-bad, redo a job that had bad samples, since the user may have fixed them.
    if (!Piece::is_whole(path) ||
        (!options_.skips_bad && !PieceTail::read(path, part_count(fields_)).bad.empty())) {
      Piece part_file(path, fields_);
      jobs.work(job, part_file);
      check(part_file.bad());
      part_file.commit();
    }
    meter_.advance();
  });
}

void Intake::guard(const std::function<void()>& work) {
  try {
    work();
  } catch (const InputError& error) {
    refuse(error.what());
  }
}

void Intake::refuse(std::span<const std::string> causes) {
  check(causes);
  bad_.insert(bad_.end(), causes.begin(), causes.end());
}

void Intake::check(std::span<const std::string> causes) const {
  constexpr size_t kMaxBadListed = 20;
  if (options_.skips_bad || causes.empty()) return;
  std::string text;
  for (const std::string& cause : causes.first(std::min(causes.size(), kMaxBadListed))) {
    text += cause + (causes.size() > 1 ? "\n" : " ");
  }
  throw InputError("{}To go on without such samples, give --skip-bad.", text);
}

std::string Intake::remembered(RandomKey key, const std::function<std::string()>& make) const {
  const fs::path path = options_.folder / fmt::format("learnt-{:016x}", options_.key.with(key).bits());
  if (fs::exists(path)) return read_file(path);
  std::string made = make();
  if (fs::exists(path)) return read_file(path);
  AtomicFile file(path, AtomicFile::Writers::many);
  File(file.temporary(), File::Mode::replace).write(made);
  file.commit();
  return made;
}

}  // namespace dtrain
