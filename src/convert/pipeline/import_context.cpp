#include "import_context.hpp"

#include <bit>

#include "dtrain/core/parallel.hpp"

namespace dtrain::convert {

int64_t ImportJobs::items_per_job(int64_t items) {
  // About this many jobs keep many cores busy, and make few enough files for a cluster's file system.
  constexpr int64_t kTargetJobs = 1024;
  constexpr int64_t kMinItemsPerJob = 32;
  // The size is a power of two, so that adding or removing an item seldom changes the jobs before it.
  return static_cast<int64_t>(
      std::bit_ceil<uint64_t>(std::max(ceil_div(items, kTargetJobs), kMinItemsPerJob)));
}

ImportJobs ImportJobs::from_items(int64_t items, shards::FieldLayouts fields,
                                  const std::function<RandomKey(int64_t)>& digest,
                                  const std::function<void(int64_t, PartFile&)>& work) {
  const int64_t size = items_per_job(items);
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
              [=](int64_t job, PartFile& part_file) {
                for (int64_t item = job * size; item < end_of(job); ++item) {
                  part_file.try_sample([&] { work(item, part_file); });
                }
              }};
}

RandomKey file_fingerprint(const fs::path& file) {
  std::error_code absent;
  return RandomKey()
      .with(fs::absolute(file).string())
      .with(static_cast<int64_t>(fs::file_size(file, absent)))
      .with(fs::last_write_time(file, absent).time_since_epoch().count());
}

void ImportContext::run(const ImportJobs& jobs, std::map<std::string, shards::FieldMetadata> metadata) {
  fields_ = jobs.fields;
  metadata_ = std::move(metadata);
  RandomKey key = options_.key;
  for (const auto& [name, layout] : fields_) {
    key = key.with(name).with(layout.str()).with(to_json_line(metadata_[name].to_json()));
  }
  part_files_.resize(jobs.count);
  const WorkShare& part = options_.part;
  const int64_t own_jobs = ceil_div(jobs.count - part.index, part.count);
  progress_.begin("converting", own_jobs);
  for_each_in_parallel(own_jobs, options_.threads, [&](int64_t index) {
    const int64_t job = (index * part.count) + part.index;
    fs::path& path = part_files_[job];
    path = options_.folder / fmt::format("piece-{}-{:016x}", job, key.with(jobs.digest(job)).bits());
    // Without --skip-bad, redo a job that had bad samples, since the user may have fixed them.
    if (!PartFile::is_intact(path) ||
        (!options_.skips_bad && !PartFileIndex::read(path, part_count(fields_)).bad_samples.empty())) {
      PartFile part_file(path, fields_);
      jobs.work(job, part_file);
      fail_unless_skipping(part_file.bad_samples());
      part_file.commit();
    }
    progress_.advance();
  });
}

void ImportContext::try_sample(const std::function<void()>& work) {
  try {
    work();
  } catch (const InputError& error) {
    reject_sample(error.what());
  }
}

void ImportContext::reject_sample(std::span<const std::string> causes) {
  fail_unless_skipping(causes);
  bad_samples_.insert(bad_samples_.end(), causes.begin(), causes.end());
}

void ImportContext::fail_unless_skipping(std::span<const std::string> causes) const {
  constexpr size_t kMaxBadListed = 20;
  if (options_.skips_bad || causes.empty()) return;
  std::string text;
  for (const std::string& cause : causes.first(std::min(causes.size(), kMaxBadListed))) {
    text += cause + (causes.size() > 1 ? "\n" : " ");
  }
  throw InputError("{}To go on without such samples, give --skip-bad.", text);
}

std::string ImportContext::cached(RandomKey key, const std::function<std::string()>& make) const {
  const fs::path path = options_.folder / fmt::format("learnt-{:016x}", options_.key.with(key).bits());
  if (fs::exists(path)) return io::read_file(path);
  std::string made = make();
  if (fs::exists(path)) return io::read_file(path);
  io::AtomicFile file(path, io::AtomicFile::Writers::many);
  io::File(file.temporary(), io::File::Mode::replace).write(made);
  file.commit();
  return made;
}

}  // namespace dtrain::convert
