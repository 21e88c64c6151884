#include "tools/bench/output/svg.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "tools/bench/harness/measure.h"
#include "tools/bench/output/drawing.h"
#include "tools/bench/output/grid.h"

namespace baton::bench {
namespace {

constexpr const char* kPeerBar = "#aab2bb";

// One bar far longer than several others would flatten them, so it is cut.
double AxisEnd(std::vector<double> lengths) {
  std::sort(lengths.rbegin(), lengths.rend());
  const bool cut =
      lengths.size() > 3 && lengths[1] > 0 && lengths[0] > 5 * lengths[1];
  return cut ? 1.5 * lengths[1] : lengths[0];
}

struct Point {
  double x, y;
};

struct Series {
  std::string name;
  std::vector<Point> points = {};
};

// Leaves out what a logarithmic axis cannot show, and finds the metric.
std::vector<Series> CollectSeries(const SuiteResult& suite, const Sweep& sweep,
                                  Metric& metric) {
  std::vector<Series> all;
  for (const Sweep::Step& step : sweep.steps) {
    const TableResult* table = suite.Find(step.table);
    if (table == nullptr) continue;
    for (const Metric& column : table->metrics) {
      if (column.key == sweep.metric) metric = column;
    }
    for (const RowResult& row : table->rows) {
      const double y =
          row.Median(step.metric.empty() ? sweep.metric : step.metric);
      if (std::isnan(y) || y <= 0) continue;
      auto series = std::find_if(all.begin(), all.end(), [&](const Series& s) {
        return s.name == row.name;
      });
      if (series == all.end()) series = all.insert(series, {row.name});
      series->points.push_back({step.x, y});
    }
  }
  return all;
}

// 1, 2 or 5 times a power of ten: the least that covers `range` in 8 steps.
double TickStep(double range) {
  const double power = std::pow(10, std::floor(std::log10(range / 8)));
  for (const double factor : {1, 2, 5}) {
    if (power * factor * 8 >= range) return power * factor;
  }
  return power * 10;
}

// `y` takes the logarithm of a value.
std::string Axes(const Scale& x, const Scale& y, Unit unit) {
  std::string svg;
  for (int decade = static_cast<int>(y.low); decade <= y.high; ++decade) {
    absl::StrAppend(&svg, Line(x.begin, y(decade), x.end, y(decade), kRule),
                    Text(x.begin - 8, y(decade),
                         FormatValue(std::pow(10, decade), unit), "end"));
  }
  const double step = TickStep(x.high);
  for (int i = 0; i * step <= x.high; ++i) {
    const double at = x(i * step);
    absl::StrAppend(
        &svg, Line(at, y.begin, at, y.begin + 5, kInk),
        Text(at, y.begin + 17, FormatValue(i * step, Unit::kCount), "middle"));
  }
  return svg + Line(x.begin, y.begin, x.end, y.begin, kInk);
}

// Draws the line and its entry in the legend.
std::string DrawSeries(const Series& series, size_t index, const Scale& x,
                       const Scale& y, Unit unit) {
  const char* colour = kColours.at(index % kColours.size());
  const std::string stroke = absl::StrFormat(
      "fill='none' stroke='%s' stroke-width='%g'%s", colour,
      index == 0 ? 3.5 : 1.75,
      index >= kColours.size() ? " stroke-dasharray='5 3'" : "");
  std::string points;
  std::string dots;
  for (const Point& point : series.points) {
    const Point at = {x(point.x), y(std::log10(point.y))};
    absl::StrAppendFormat(&points, "%.1f,%.1f ", at.x, at.y);
    absl::StrAppendFormat(&dots,
                          "<circle cx='%.1f' cy='%.1f' r='3.5' fill='%s'>"
                          "<title>%s: %s</title></circle>\n",
                          at.x, at.y, colour, EscapeMarkup(series.name),
                          FormatValue(point.y, unit));
  }
  const double legend_y = y.end + 22 * static_cast<double>(index);
  return absl::StrFormat(
      "<polyline points='%s' %s/>\n%s<path d='M%.1f %.1fh22' %s/>\n%s", points,
      stroke, dots, x.end + 20, legend_y, stroke,
      Text(x.end + 48, legend_y, series.name, "start"));
}

}  // namespace

std::string BarPlot(const TableResult& table) {
  const Metric& metric = table.metrics.front();
  std::vector<const RowResult*> rows;
  std::vector<double> reaches;
  double left = 0;
  for (const RowResult& row : table.rows) {
    const double reach = Percentile(row.Values(metric.key), 0.75);
    if (std::isnan(reach)) continue;
    rows.push_back(&row);
    reaches.push_back(reach);
    left = std::max(left, LabelWidth(row.name) + 16);
  }
  if (rows.size() < 2) return "";
  const double longest = AxisEnd(reaches);
  if (longest <= 0) return "";

  constexpr double kPitch = 24;
  const Scale x{0, longest, left, kWidth - 90};
  std::string body;
  double y = kPitch / 2 + 4;
  for (const RowResult* row : rows) {
    const auto at = [&](double fraction) {
      return x(std::clamp(Percentile(row->Values(metric.key), fraction), 0.0,
                          longest));
    };
    absl::StrAppendFormat(
        &body, "<rect x='%.1f' y='%.1f' width='%.1f' height='16' fill='%s'/>\n",
        left, y - 8, std::max(1.0, at(0.5) - left),
        row->is_baton() ? kColours[0] : kPeerBar);
    if (row->Median(metric.key) > longest) {
      absl::StrAppendFormat(
          &body,
          "<path d='M%.1f %.1fl8 -20' stroke='#fff' stroke-width='5'/>\n",
          x.end - 30, y + 10);
    }
    absl::StrAppend(
        &body, Line(at(0.25), y, at(0.75), y, kInk),
        Text(left - 8, y, row->name, "end"),
        Text(at(0.75) + 6, y, FormatValue(row->Median(metric.key), metric.unit),
             "start"));
    y += kPitch;
  }
  return Document(table.title, y - kPitch / 2 + 4, body);
}

std::string SweepPlot(const SuiteResult& suite, const Sweep& sweep) {
  Metric metric{sweep.metric, sweep.y_label, sweep.unit};
  const std::vector<Series> all = CollectSeries(suite, sweep, metric);
  constexpr double kHeight = 420;
  Scale x{0, 0, 92, kWidth};
  Scale y{INFINITY, -INFINITY, kHeight - 56, 48};
  bool has_line = false;
  for (const Series& series : all) {
    has_line |= series.points.size() > 1;
    x.end = std::min(x.end, kWidth - 56 - LabelWidth(series.name));
    for (const Point& point : series.points) {
      x.high = std::max(x.high, point.x);
      y.low = std::min(y.low, std::floor(std::log10(point.y)));
      y.high = std::max(y.high, std::floor(std::log10(point.y)) + 1);
    }
  }
  if (!has_line || x.high <= 0) return "";

  const double middle = (y.begin + y.end) / 2;
  std::string body = absl::StrCat(
      Text(12, 20, sweep.title, "start", " font-weight='600'"),
      Axes(x, y, metric.unit),
      Text((x.begin + x.end) / 2, kHeight - 14, sweep.x_label, "middle"),
      Text(16, middle, metric.heading, "middle",
           absl::StrFormat(" transform='rotate(-90 16 %.1f)'", middle)));
  // The baseline is drawn last, to lie on top.
  for (size_t i = all.size(); i-- > 0;) {
    body += DrawSeries(all[i], i, x, y, metric.unit);
  }
  return Document(sweep.title, kHeight, body);
}

}  // namespace baton::bench
