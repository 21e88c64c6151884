#include <algorithm>
#include <array>
#include <cmath>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "tools/bench/harness/measure.h"
#include "tools/bench/output/drawing.h"
#include "tools/bench/output/grid.h"
#include "tools/bench/output/svg.h"

namespace baton::bench {
namespace {

constexpr double kLane = 5.5;  // The height of one row's line in a band.
constexpr double kPadding = 7;
constexpr double kLargestRatio = 20;  // Beyond it, the close ones would crowd.
constexpr const char* kPeerInk = "#6e7781";

// Paths about the origin: circle, square, diamond, two triangles.
constexpr std::array kShapes = {"M-4 0a4 4 0 1 0 8 0a4 4 0 1 0-8 0",
                                "M-3.5-3.5h7v7h-7z", "M0-5l5 5l-5 5l-5-5z",
                                "M0-4.5l4.5 8h-9z", "M0 4.5l4.5-8h-9z"};

struct Band {
  const TableResult* table;
  const RowResult* best;  // Of the peers.
};

// How one row name is drawn in every band: baton's filled and in colour, and
// peers' hollow and grey.
struct Style {
  std::string Mark(double x, double y, const std::string& tip) const {
    return absl::StrFormat(
        "<path transform='translate(%.1f %.1f)' d='%s' fill='%s' stroke='%s'>"
        "<title>%s</title></path>\n",
        x, y, shape, is_baton ? colour : "#fff", colour, EscapeMarkup(tip));
  }

  std::string name;
  bool is_baton;
  const char* shape;
  const char* colour;
};

std::vector<Band> FindBands(const SuiteResult& suite) {
  const std::string& metric = suite.matrix.metric;
  std::vector<Band> bands;
  for (const std::string& name : suite.matrix.tables) {
    const TableResult* table = suite.Find(name);
    if (table == nullptr) continue;
    const RowResult* best = nullptr;
    for (const RowResult& row : table->rows) {
      if (!row.is_baton() && row.Median(metric) > 0 &&
          (best == nullptr || row.Median(metric) < best->Median(metric))) {
        best = &row;
      }
    }
    if (best != nullptr) bands.push_back({table, best});
  }
  return bands;
}

std::vector<Style> ChooseStyles(const std::vector<Band>& bands) {
  std::vector<Style> styles;
  for (const Band& band : bands) {
    for (const RowResult& row : band.table->rows) {
      if (std::ranges::count(styles, row.name, &Style::name) > 0) continue;
      const bool ours = row.is_baton();
      const size_t alike = std::ranges::count(styles, ours, &Style::is_baton);
      styles.push_back(
          {row.name, ours, kShapes.at(alike % kShapes.size()),
           ours ? kColours.at(alike % kColours.size()) : kPeerInk});
    }
  }
  return styles;
}

// The logarithm of one of a row's quantiles over the best peer's median.
double Position(const Band& band, const RowResult& row,
                const std::string& metric, double fraction) {
  const double ratio =
      Percentile(row.Values(metric), fraction) / band.best->Median(metric);
  return std::log10(std::min(ratio, kLargestRatio));
}

Scale FitScale(const std::vector<Band>& bands, const std::string& metric) {
  Scale x{std::log10(0.25), std::log10(2), 0, kWidth - 180};
  for (const Band& band : bands) {
    x.begin = std::max(x.begin, LabelWidth(band.table->name) + 24);
    for (const RowResult& row : band.table->rows) {
      if (!(row.Median(metric) > 0)) continue;
      x.low = std::min(x.low, Position(band, row, metric, 0.25));
      x.high = std::max(x.high, Position(band, row, metric, 0.75));
    }
  }
  return x;
}

std::string DrawTicks(const Scale& x, double top, double bottom) {
  std::string svg;
  for (int decade = static_cast<int>(x.low) - 1; decade <= x.high; ++decade) {
    for (const double factor : {1, 2, 5}) {
      const double ratio = factor * std::pow(10, decade);
      const double at = x(std::log10(ratio));
      if (at < x.begin || at > x.end) continue;
      absl::StrAppend(
          &svg, Line(at, top, at, bottom, ratio == 1 ? kInk : kRule),
          Text(at, bottom + 12, absl::StrCat(ratio, "×"), "middle"));
    }
  }
  return svg;
}

std::string DrawBand(const Band& band, const std::vector<Style>& styles,
                     const std::string& metric, const Scale& x, double top,
                     double bottom) {
  const auto figure = [&metric](const RowResult& row) {
    return FormatValue(row.Median(metric), Unit::kNanoseconds);
  };
  const double middle = (top + bottom) / 2;
  std::string svg =
      absl::StrCat(Line(12, bottom, kWidth - 12, bottom, kRule),
                   Text(12, middle, band.table->name, "start"),
                   Text(x.end + 16, middle - 8, band.best->name, "start"),
                   Text(x.end + 16, middle + 8, figure(*band.best), "start"));
  double y = top + kPadding - kLane / 2;
  for (const Style& style : styles) {
    y += kLane;
    const RowResult* row = band.table->Find(style.name);
    if (row == nullptr || !(row->Median(metric) > 0)) continue;
    const auto at = [&](double fraction) {
      return x(Position(band, *row, metric, fraction));
    };
    absl::StrAppend(&svg, Line(at(0.25), y, at(0.75), y, style.colour),
                    style.Mark(at(0.5), y, row->name + ": " + figure(*row)));
  }
  return svg;
}

}  // namespace

std::string MatrixPlot(const SuiteResult& suite) {
  const std::vector<Band> bands = FindBands(suite);
  if (bands.empty()) return "";
  const std::vector<Style> styles = ChooseStyles(bands);
  const Scale x = FitScale(bands, suite.matrix.metric);

  std::string body =
      Text(12, 20, suite.matrix.title, "start", " font-weight='600'");
  double left = 18;
  double top = 44;
  for (size_t i = 0; i < styles.size(); ++i) {
    const Style& style = styles[i];
    const double width = LabelWidth(style.name) + 28;
    if (i > 0 &&
        (left + width > kWidth || style.is_baton != styles[i - 1].is_baton)) {
      left = 18;
      top += 20;
    }
    absl::StrAppend(&body, style.Mark(left, top, style.name),
                    Text(left + 10, top, style.name, "start"));
    left += width;
  }
  top += 36;

  const double pitch =
      std::max(40.0, kLane * static_cast<double>(styles.size()) + 2 * kPadding);
  const double bottom = top + pitch * static_cast<double>(bands.size());
  absl::StrAppend(
      &body, Text(12, top - 10, "load", "start", " font-weight='600'"),
      Text(x.end + 16, top - 10, "best peer", "start", " font-weight='600'"),
      Line(12, top, kWidth - 12, top, kRule), DrawTicks(x, top, bottom),
      Text((x.begin + x.end) / 2, bottom + 34,
           absl::StrCat("Left is better. A line spans the middle half of the "
                        "samples. The axis ends at ",
                        kLargestRatio, "×."),
           "middle"));
  for (const Band& band : bands) {
    body += DrawBand(band, styles, suite.matrix.metric, x, top, top + pitch);
    top += pitch;
  }
  return Document(suite.matrix.title, bottom + 50, body);
}

}  // namespace baton::bench
