#include "chart.hpp"

#include <algorithm>
#include <cmath>

#include "dtrain/core/arithmetic.hpp"

namespace dtrain::report::page {
namespace {

constexpr double kHeight = 190;
constexpr double kLeft = 46;
constexpr double kRight = 14;
constexpr double kTop = 8;
constexpr double kBottom = 34;
constexpr int64_t kMaxPoints = 300;
constexpr size_t kMaxDots = 30;

/// Averages neighbouring points down to kMaxPoints, so that the page's size does not grow with the run.
std::vector<Point> downsample(std::vector<Point> points) {
  std::erase_if(points,
                [](Point point) { return !(std::abs(point.x) < 1e100 && std::abs(point.y) < 1e100); });
  const int64_t count = std::min(std::ssize(points), kMaxPoints);
  std::vector<Point> fewer(count);
  for (int64_t i = 0; i < count; ++i) {
    const Range part = split_range(std::ssize(points), i, count);
    for (int64_t k = part.begin; k < part.end; ++k) {
      fewer[i].x += points[k].x / static_cast<double>(part.size());
      fewer[i].y += points[k].y / static_cast<double>(part.size());
    }
  }
  return fewer;
}

std::string tick_text(double value) {
  const double size = std::abs(value);
  if (size >= 1e6 && size < 1e9) return fmt::format("{:.4g}M", value / 1e6);
  if (size >= 1e4 && size < 1e6) return fmt::format("{:.4g}k", value / 1e3);
  return fmt::format("{:.4g}", value);
}

std::vector<double> doublings(double first, double last) {
  std::vector<double> values = {first};
  while (2 * values.back() <= last) values.push_back(2 * values.back());
  return values;
}

class Axis {
 public:
  /// Maps the value `least` to the SVG coordinate `from`, and the value `most` to `to`.
  Axis(double least, double most, bool log, double from, double to)
      : log_(log), from_(from), to_(to), low_(scaled(least)), high_(scaled(most)) {
    const double size = std::max(std::abs(low_), std::abs(high_));
    if (high_ - low_ > std::max(1e-3 * size, 1e-30)) return;
    const double margin = size > 1e-30 ? size / 10 : 1;
    if (low_ != 0) low_ -= margin;
    high_ += margin;
  }

  [[nodiscard]] double coordinate(double value) const {
    return std::lerp(from_, to_, (scaled(value) - low_) / (high_ - low_));
  }

  [[nodiscard]] std::vector<double> ticks() const {
    const double rough = (high_ - low_) / 5;
    const double power = std::pow(10, std::floor(std::log10(rough)));
    double step = 10 * power;
    for (const double factor : {5, 2, 1}) step = factor * power >= rough ? factor * power : step;
    if (log_) step = high_ - low_ < 3 ? 0.5 : std::ceil(step);
    std::vector<double> values;
    for (auto i = static_cast<int64_t>(std::ceil(low_ / step)); static_cast<double>(i) * step <= high_; ++i) {
      const double at = static_cast<double>(i) * step;
      // On a log scale, a tick halfway between two powers of ten is put at 3 times the lower one.
      const double factor = at == std::floor(at) ? 1 : 3;
      values.push_back(log_ ? factor * std::pow(10, std::floor(at)) : at);
    }
    return values;
  }

 private:
  [[nodiscard]] double scaled(double value) const { return log_ ? std::log10(value) : value; }

  bool log_;
  double from_;
  double to_;
  double low_;
  double high_;
};

Html line_of(const Series& series, const Axis& x, const Axis& y) {
  Html path;
  Html dots;
  for (const Point point : series.points) {
    path += html("{}{:.1f} {:.1f}", path.markup.empty() ? "M" : "L", x.coordinate(point.x),
                 y.coordinate(point.y));
    if (series.points.size() > kMaxDots) continue;
    dots += html("<circle cx='{:.1f}' cy='{:.1f}' r='2.6'><title>{}: {:.4g} at {}</title></circle>",
                 x.coordinate(point.x), y.coordinate(point.y), series.name, point.y, tick_text(point.x));
  }
  return html("<g class='c{}'><path d='{}'><title>{}</title></path>{}</g>\n", series.colour, path,
              series.name, dots);
}

}  // namespace

Html Chart::draw() const {
  std::vector<Series> shown;
  double first = INFINITY;
  double last = 0;
  double least = INFINITY;
  double most = -least;
  for (const Series& one : series) {
    std::vector<Point> points = downsample(one.points);
    for (const Point point : points) {
      first = std::min(first, point.x);
      last = std::max(last, point.x);
      least = std::min(least, point.y);
      most = std::max(most, point.y);
    }
    if (points.empty()) continue;
    shown.push_back({.name = one.name, .colour = one.colour, .points = std::move(points)});
  }
  if (shown.empty()) return {};
  const bool log = may_be_log && least > 0 && most > 12 * least;
  const Axis x(doubles_x ? first : 0, last, doubles_x, kLeft, width - kRight);
  const Axis y(from_zero && !log ? std::min(least, 0.0) : least, most, log, kHeight - kBottom, kTop);

  Html marks;
  for (const double value : y.ticks()) {
    marks += html(
        "<line x1='{0}' x2='{1}' y1='{2:.1f}' y2='{2:.1f}'/><text x='{3}' y='{2:.1f}' dy='4' "
        "text-anchor='end'>{4}</text>",
        kLeft, width - kRight, y.coordinate(value), kLeft - 5, tick_text(value));
  }
  for (const double value : doubles_x ? doublings(first, last) : x.ticks()) {
    marks += html("<text x='{:.1f}' y='{}' text-anchor='middle'>{}</text>", x.coordinate(value),
                  kHeight - kBottom + 16, tick_text(value));
  }
  marks += html("<text x='{}' y='{}' text-anchor='middle'>{}</text>\n", (kLeft + width - kRight) / 2,
                kHeight - 3, x_label);
  Html legend;
  for (const Series& one : shown) legend += legend_entry(one.colour, one.name);
  // Draw the grey series first, so that they lie under the coloured ones. There may be many of them.
  std::ranges::stable_partition(shown, [](const Series& one) { return one.colour >= kColours; });
  for (const Series& one : shown) marks += line_of(one, x, y);
  return html(
      "<figure><figcaption>{0}{1}</figcaption>{2}<svg viewBox='0 0 {3} {4}' role='img' aria-label='{0}, by "
      "{5}'>{6}</svg></figure>\n",
      title, log ? " (log scale)" : "", has_legend ? html("<ul class='legend'>{}</ul>", legend) : Html{},
      width, kHeight, x_label, marks);
}

}  // namespace dtrain::report::page
