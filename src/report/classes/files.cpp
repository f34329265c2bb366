#include <algorithm>
#include <ranges>

#include "dtrain/core/error.hpp"
#include "dtrain/core/text.hpp"
#include "dtrain/core/units.hpp"
#include "dtrain/report/classes.hpp"
#include "report/json_fields.hpp"

namespace dtrain::report {
namespace {

/// This is enough for a million classes.
constexpr uintmax_t kMaxClassFileBytes = uintmax_t{256} << 20U;

fs::path class_file(const fs::path& run, int64_t step) {
  return run / kByClassFolder / fmt::format("step-{:08}.json", step);
}

std::vector<ValidatedClasses::Set> read_class_file(const fs::path& path) {
  if (fs::file_size(path) > kMaxClassFileBytes) throw InputError("it is over the limit of 256 MiB");
  const Json sets = parse_json(io::read_file(path));
  if (!sets.is_array() || sets.empty()) throw InputError("it is no list of validation sets");
  std::vector<ValidatedClasses::Set> all;
  for (const Json& set : sets) {
    all.push_back({.name = get_string(set, "set"), .results = metrics::ClassResults::from_json(set)});
  }
  return all;
}

}  // namespace

void write_class_results(const fs::path& run, int64_t step, const Json& sets) {
  io::make_folder(run / kByClassFolder);
  io::write_atomically(class_file(run, step), to_json_line(sets) + "\n");
}

void keep_class_results(const fs::path& run, const std::set<int64_t>& steps) {
  std::error_code absent;
  const std::vector<fs::path> files(fs::directory_iterator(run / kByClassFolder, absent), {});
  for (const fs::path& file : files) {
    const std::string stem = file.stem();
    const std::optional<int64_t> step = parse_integer(stem.substr(stem.find('-') + 1));
    if (step && file == class_file(run, *step) && !steps.contains(*step)) fs::remove(file, absent);
  }
}

ValidatedClasses ValidatedClasses::read(const RunLog& run) {
  // A file may be of a validation that a killed launch made, and that the log no longer has.
  std::error_code absent;
  const std::set<fs::path> files(fs::directory_iterator(run.folder / kByClassFolder, absent), {});
  // Only a new best gets a file, so the last is the best of those that have one.
  const std::vector<const RunLog::Validation*> comparable = run.main_validations();
  const auto latest_first = std::views::reverse(comparable);
  const auto chosen = std::ranges::find_if(
      latest_first, [&](const auto* one) { return files.contains(class_file(run.folder, one->at.step)); });
  ValidatedClasses found;
  if (chosen == latest_first.end()) return found;
  found.step = (*chosen)->at.step;
  if (run.best() != nullptr && found.step == run.best()->at.step) found.best_by = run.metric;
  const fs::path path = class_file(run.folder, found.step);
  try {
    found.sets = read_class_file(path);
  } catch (const std::exception& error) {
    found.problem = fmt::format("Left out: {}/{}, which could not be read ({}). Use dtrain eval --classes.",
                                kByClassFolder, path.filename().string(), error.what());
  }
  return found;
}

std::string ValidatedClasses::source() const {
  return "the validation at step " + with_commas(step) + (best_by.empty() ? "" : ", the best by " + best_by);
}

std::string ValidatedClasses::text() const {
  constexpr size_t kRows = 5;
  if (sets.empty()) return problem.empty() ? "" : "\n" + problem + "\n";
  return fmt::format("\nClasses, from {}:\n{}", printable_line(source()),
                     classes_text(sets.front().results, kRows, kRows));
}

Json ValidatedClasses::to_json() const {
  Json all = Json::array();
  for (const Set& set : sets) {
    all.push_back({{"step", step}, {"is_best", !best_by.empty()}, {"set", set.name}});
    all.back().update(set.results.to_json());
  }
  return all;
}

}  // namespace dtrain::report
