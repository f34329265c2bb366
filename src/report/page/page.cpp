#include "dtrain/report/page.hpp"

#include <algorithm>
#include <set>

#include "dtrain/core/error.hpp"
#include "dtrain/report/summary.hpp"
#include "sections.hpp"

namespace dtrain::report::page {
namespace {

constexpr size_t kMaxWarningsShown = 50;

Html findings_of(const Comparison& comparison) {
  Html cards;
  for (const auto& [finding, name] : comparison.findings()) {
    const std::string where = comparison.rows.size() > 1 ? " in " + name : "";
    Html keys;
    for (const std::string& key : finding.keys) keys += html(" <code>{}</code>", key);
    cards += html(
        "<div class='card finding'><h3>{}{}</h3><p>{} <b>{}</b></p><p>{}</p><p "
        "class='faint'>Keys:{}</p></div>\n",
        finding.kind, where, finding.evidence, finding.cost, finding.remedy, keys);
  }
  if (cards.markup.empty()) cards = html("<p class='card healthy'>No findings.</p>\n");
  return html("<section id='findings'><h2>Findings</h2>\n{}</section>\n", cards);
}

Html headline_of(const RunLog& run) {
  const RunLog::Launch& last = run.launches.back();
  Html figures;
  const auto figure = [&](const std::string& name, const std::string& value) {
    figures += html("<div><dt>{}</dt><dd>{}</dd></div>", name, value);
  };
  if (const RunLog::Validation* best = run.best()) {
    figure(fmt::format("best {}, at step {}", run.metric, with_commas(best->at.step)),
           number_text(best->score(run.metric)));
  }
  if (!run.steps.empty()) figure("training loss", number_text(run.steps.back().loss));
  figure("samples seen", with_commas(std::llround(run.end().samples)));
  figure("global batch", with_commas(last.global_batch));
  figure("peak learning rate", number_text(last.peak_lr));
  figure("parameters", with_commas(last.parameters));
  return html("<p class='faint'>{}</p><p>{}</p><dl class='figures'>{}</dl>\n", outcome_text(run), last.error,
              figures);
}

/// Lists the run's warnings, each once, leaving out those that are also shown as findings.
Html warnings_of(const RunLog& run) {
  const std::vector<Finding> findings = diagnose(run);
  std::set<std::string> shown;
  Html items;
  for (const RunLog::Warning& warning : run.warnings) {
    if (std::ranges::count(findings, warning.kind, &Finding::kind) > 0) continue;
    if (shown.size() == kMaxWarningsShown || !shown.insert(warning.message).second) continue;
    items += html("<p><code>{}</code> {}</p>\n", warning.kind, warning.message);
  }
  if (run.unreadable_lines > 0) {
    items += html("<p>Left out: {} of metrics.jsonl that could not be read.</p>\n",
                  pluralize(run.unreadable_lines, "line"));
  }
  return items.markup.empty() ? items
                              : html("<h2>Warnings during the run</h2><div class='card'>{}</div>\n", items);
}

Html body_of_one(const RunLog& run, const Comparison& alone) {
  Html body = headline_of(run);
  body += findings_of(alone);
  body += html("<h2>Learning</h2>\n{}", run_charts(run));
  body += classes_of(run);
  const RunLog::Launch& timed = run.timed_launch();
  body += html("<h2>Time{}</h2>\n{}", timed_launch_text(run), time_by_rank(timed));
  if (timed.buckets.size() > 1 || (!timed.buckets.empty() && timed.buckets[0].edge > 1)) {
    body += html("<h2>Buckets</h2>\n{}", table_of(bucket_table(timed.buckets)));
    if (timed.has_rank_times) {
      body += html(
          "<p class='faint'>The table assumes that every sample is padded to its bucket's longest length. In "
          "the actual batches, {} was padding, and all lanes had the same bucket in {} of the steps.</p>\n",
          percent_text(timed.times.padding(), 1), percent_text(timed.times.same_bucket));
    }
  }
  body += warnings_of(run);
  TextTable config{{{"key", "value"}}};
  for (const auto& [key, value] : run.config) config.rows.push_back({key, value});
  body += html("<details><summary>Config</summary>{}</details>\n", table_of(config));
  return body;
}

Html body_of_many(const Comparison& comparison) {
  Html verdicts;
  for (const std::string& sentence : time_to_score_text(comparison)) verdicts += html("<p>{}</p>", sentence);
  Html body = html(
      "<section id='runs'><h2>Time to the same score</h2><div class='card'>{}</div>{}<p "
      "class='faint'>{}</p></section>\n",
      verdicts, table_of(comparison_table(comparison)), speed_up_text(comparison));
  body += findings_of(comparison);
  body +=
      html("<h2>Learning</h2>\n{}<h2>Time</h2>\n{}", comparison_charts(comparison), time_by_run(comparison));
  TextTable keys{{{"key"}}};
  for (const Comparison::Row& row : comparison.rows) keys.rows[0].push_back(row.name);
  for (const std::string& key : comparison.keys) {
    keys.rows.push_back({key});
    for (const Comparison::Row& row : comparison.rows) keys.rows.back().push_back(row.run->config_value(key));
  }
  body += html("<section id='keys'><h2>Keys that differ</h2>{}</section>\n",
               comparison.keys.empty() ? html("<p>None.</p>") : table_of(keys));
  return body;
}

bool is_replaceable(const fs::path& path) {
  constexpr uintmax_t kHeadBytes = 4096;
  std::error_code absent;
  if (!fs::exists(fs::symlink_status(path, absent))) return true;
  if (!fs::is_regular_file(path, absent)) return false;
  std::string head(std::min(fs::file_size(path), kHeadBytes), '\0');
  io::File(path, io::File::Mode::read).read_at(0, std::as_writable_bytes(std::span(head)));
  return head.empty() || head.find(" · dtrain</title>\n<style>") != std::string::npos;
}

std::string whole_page(const std::string& title, const Html& body) {
  return html(
             "<!DOCTYPE html>\n<html lang='en'><head><meta charset='utf-8'>\n"
             "<meta http-equiv='Content-Security-Policy' content=\"default-src 'none'; "
             "style-src 'unsafe-inline'\">\n"
             "<meta name='viewport' content='width=device-width, initial-scale=1'>\n"
             "<title>{0} · dtrain</title>\n<style>\n{1}</style></head>\n"
             "<body><main><h1>{0}</h1>\n{2}</main></body></html>\n",
             title, Html{std::string(style())}, body)
      .markup;
}

void replace_page(const fs::path& path, const std::string& text) {
  check_page_is_replaceable(path);
  io::write_atomically(path, text);
}

}  // namespace
}  // namespace dtrain::report::page

std::string dtrain::report::render_page(std::span<const RunLog> runs) {
  const Comparison comparison(runs);
  if (runs.size() == 1) return page::whole_page(runs[0].name, page::body_of_one(runs[0], comparison));
  return page::whole_page(pluralize(std::ssize(runs), "run"), page::body_of_many(comparison));
}

void dtrain::report::write_page(const fs::path& path, std::span<const RunLog> runs) {
  page::replace_page(path, render_page(runs));
}

void dtrain::report::write_page(const fs::path& path, const ProbeResult& probe) {
  page::replace_page(path, page::whole_page("How far the batch can grow", page::body_of_probe(probe)));
}

void dtrain::report::write_page(const fs::path& path, const metrics::ClassResults& results,
                                const std::string& source, const std::string& scores) {
  const page::Html body = page::html("<p>{}</p><section id='classes'>{}</section>\n", scores,
                                     page::class_results_of(results, source));
  page::replace_page(path, page::whole_page("Results by class", body));
}

void dtrain::report::check_page_is_replaceable(const fs::path& path) {
  if (page::is_replaceable(path)) return;
  throw InputError("{} is not a report that dtrain wrote, so it is left as it is.", path.string());
}

void dtrain::report::check_page_name(const fs::path& path, std::string_view flag) {
  if (path.extension() == ".html") return;
  throw InputError("{} {} does not end in .html. Name a page, so that no other file is overwritten.", flag,
                   excerpt(path.string()));
}
