#include "train/logging/reviewer.hpp"

#include "dtrain/core/error.hpp"
#include "dtrain/report/page.hpp"
#include "dtrain/run/traits.hpp"

namespace dtrain {

std::vector<Finding> Reviewer::new_findings(const std::string& status) {
  std::vector<Finding> findings;
  // An error is ignored here, because `write_report` will meet it again and print it.
  attempt([&] {
    Record record = read();
    record.status = status;
    findings = diagnose(record);
  });
  std::erase_if(findings, [&](const Finding& finding) { return !given_.insert(finding.kind).second; });
  return findings;
}

std::string Reviewer::conclude() {
  const fs::path path = folder_ / "report.html";
  std::string text;
  try {
    const Record record = read();
    const std::vector<Finding> findings = diagnose(record);
    for (const Finding& finding : findings) text += fmt::format("{}: {}\n", finding.kind, finding.message());
    write_atomically(path, render_page(std::span(&record, 1)));
    return text + fmt::format("Report, with {}: {}",
                              findings.empty() ? "no findings" : counted(std::ssize(findings), "finding"),
                              path.string());
  } catch (const std::exception& error) {
    return text + fmt::format("There is no report: {} dtrain report tries again.", message_of(error));
  }
}

Record Reviewer::read() { return with_traits((reader_ ? *reader_ : reader_.emplace(folder_)).read(pulse_)); }

}  // namespace dtrain
