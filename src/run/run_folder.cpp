#include "dtrain/run/run_folder.hpp"

#include <fmt/chrono.h>

#include <ctime>
#include <fstream>

#include "dtrain/report/classes.hpp"
#include "dtrain/telemetry/event_log.hpp"

namespace dtrain::run {
namespace {

bool has_logged_a_save(const fs::path& log) {
  std::ifstream lines(log);
  for (std::string line; std::getline(lines, line);) {
    if (line.starts_with(R"({"event":"checkpoint")")) return true;
  }
  return false;
}

}  // namespace

fs::path RunFolder::make_new(const std::string& name) {
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  localtime_r(&now, &local);
  io::make_folder("runs");
  const std::string wanted = fmt::format("runs/{}-{:%Y%m%d-%H%M%S}", name, local);
  std::string path = wanted;
  // Creating a folder is atomic, so two jobs that start in the same second get different folders.
  for (int copy = 2; !fs::create_directory(path); ++copy) path = fmt::format("{}-{}", wanted, copy);
  return path;
}

fs::path RunFolder::samples_path(int rank) const {
  return path_ / "samples" / fmt::format("rank-{:04}.jsonl", rank);
}

bool RunFolder::holds_run() const {
  std::error_code error;
  return !checkpoints().is_empty() ||
         (fs::exists(config_path(), error) && fs::exists(path_ / "status", error));
}

void RunFolder::check_usable() const {
  if (!checkpoints().is_empty()) return;
  if (holds_run()) {
    if (!has_status("finished") && !has_status("stopped") && !has_logged_a_save(metrics_path())) return;
    throw InputError(
        "the run in {} has lost its checkpoints, and starting it again would overwrite its log. Put a "
        "checkpoint back in {}, or give another run.dir.",
        path_.string(), checkpoints().folder().string());
  }
  if (const fs::path real = fs::canonical(path_);
      real.filename() == "checkpoints" && RunFolder(real.parent_path()).holds_run()) {
    throw InputError("run.dir {} is within a run. To resume that, give --run.dir {}.", path_.string(),
                     shell_quote(real.parent_path().string()));
  }
  for (const fs::path& ours : {config_path(), metrics_path(), path_ / "samples", path_ / "report.html",
                               path_ / "trace.json", path_ / report::kByClassFolder, path_ / "status"}) {
    std::error_code error;
    if (!fs::exists(ours, error)) continue;
    // A launch that died at once may have left only its status file, which is safe to overwrite.
    if (ours.filename() == "status" && (has_status("running") || has_status("failed"))) continue;
    throw InputError(
        "run.dir {} holds no run to resume, but a new one would overwrite its {}. Give another folder.",
        path_.string(), ours.filename().string());
  }
}

std::shared_ptr<io::FolderLock> RunFolder::lock(const ProgressCallback& on_progress) const {
  io::make_folder(path_);
  return std::make_shared<io::FolderLock>(path_, on_progress);
}

void RunFolder::begin(const std::string& config_ini, const Progress& progress, bool log_samples,
                      const ProgressCallback& on_progress) const {
  const int64_t step = progress.position.step;
  on_progress();
  set_status("running");
  for (const fs::path& file : {launched_path(), config_path()}) {
    on_progress();
    io::write_atomically(file, config_ini);
  }
  io::make_folder(checkpoints().folder());
  telemetry::rewind_log(metrics_path(), step, progress.validation_due, on_progress);
  if (log_samples) io::make_folder(path_ / "samples");
  if (!fs::is_directory(path_ / "samples")) return;
  const std::vector<fs::path> logs(fs::directory_iterator(path_ / "samples"), {});
  for (const fs::path& log : logs) {
    if (log.extension() == ".jsonl" && log.filename().string().starts_with("rank-")) {
      telemetry::rewind_log(log, step, /*validation_due=*/false, on_progress);
    }
  }
}

void RunFolder::set_status(std::string_view word) const {
  io::write_atomically(path_ / "status", std::string(word) + "\n");
}

bool RunFolder::has_status(std::string_view word) const {
  return fs::exists(path_ / "status") && trim(io::read_file(path_ / "status")) == word;
}

void RunFolder::end(int64_t step, double seconds, StopReason reason) const {
  telemetry::EventLog(metrics_path())
      .write({{"event", "end"},
              {"step", step},
              {"reason", status_of(reason)},
              {"cause", name_of(reason)},
              {"seconds", seconds}});
  set_status(status_of(reason));
}

void RunFolder::fail(int64_t step, double seconds, const std::exception& error) const {
  if (!has_status("running")) return;
  set_status("failed");
  telemetry::EventLog(metrics_path())
      .write({{"event", "end"},
              {"step", step},
              {"reason", "failed"},
              {"cause", cause_of(error)},
              {"seconds", seconds},
              {"error", message_of(error)}});
}

}  // namespace dtrain::run
