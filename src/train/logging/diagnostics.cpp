#include "train/logging/diagnostics.hpp"

#include "dtrain/core/error.hpp"
#include "dtrain/report/page.hpp"
#include "dtrain/run/traits.hpp"

namespace dtrain::train {

std::vector<report::Finding> RunDiagnostics::new_findings(const std::string& status) {
  std::vector<report::Finding> findings;
  // An error is ignored here, because `write_report` will meet it again and print it.
  catch_exception([&] {
    report::RunLog record = read();
    record.status = status;
    findings = report::diagnose(record);
  });
  std::erase_if(findings,
                [&](const report::Finding& finding) { return !reported_kinds_.insert(finding.kind).second; });
  return findings;
}

std::string RunDiagnostics::write_report() {
  const fs::path path = folder_ / "report.html";
  std::string text;
  try {
    const report::RunLog record = read();
    const std::vector<report::Finding> findings = report::diagnose(record);
    for (const report::Finding& finding : findings) {
      text += fmt::format("{}: {}\n", finding.kind, finding.message());
    }
    report::write_page(path, std::span(&record, 1));
    return text + fmt::format("Report, with {}: {}",
                              findings.empty() ? "no findings" : pluralize(std::ssize(findings), "finding"),
                              path.string());
  } catch (const std::exception& error) {
    return text + fmt::format("There is no report: {} dtrain report tries again.", message_of(error));
  }
}

report::RunLog RunDiagnostics::read() {
  return run::with_traits((reader_ ? *reader_ : reader_.emplace(folder_)).read(on_progress_));
}

}  // namespace dtrain::train
