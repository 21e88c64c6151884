#include "tools/bench/output/html.h"

#include "absl/strings/str_cat.h"
#include "tools/bench/output/drawing.h"
#include "tools/bench/output/grid.h"
#include "tools/bench/output/svg.h"

namespace baton::bench {
namespace {

constexpr const char* kHead = R"(<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>baton bench</title>
<style>
body { font: 15px/1.5 system-ui, sans-serif; color: #1f2328; background: #fff;
       max-width: 800px; margin: 2em auto; padding: 0 1em; }
h2 { margin-top: 2em; border-bottom: 1px solid #d0d7de; }
h3 { font-size: 1em; margin: 2em 0 .5em; }
a { color: #0072b2; }
nav a { margin-right: .6em; }
dl { display: grid; grid-template-columns: auto 1fr; gap: 0 1em; }
dt, summary, .note { color: #59636e; }
dd { margin: 0; overflow-wrap: anywhere; }
summary { cursor: pointer; }
svg { max-width: 100%; height: auto; }
.grid { overflow-x: auto; }
table { border-collapse: collapse; width: 100%; font-size: 14px;
        font-variant-numeric: tabular-nums; }
th, td { padding: .2em .6em; text-align: right; border-bottom: 1px solid #e1e4e8; }
td { white-space: nowrap; }
th:first-child, td:first-child { text-align: left; white-space: normal; }
.met { color: #1a7f37; }
.missed { color: #cf222e; font-weight: 600; }
</style>
<h1>baton bench</h1>
<p>Figures are medians of samples taken in turn, each in a new process. The line
on a bar spans the middle half of the samples; a broken bar is too long to show.
Ratios are to a table's first row.
)";

std::string Element(const char* tag, std::string_view text,
                    const std::string& attributes = "") {
  return absl::StrCat("<", tag, attributes, ">", EscapeMarkup(text), "</", tag,
                      ">");
}

std::string Cells(const Grid& grid) {
  if (grid.cells.size() < 2) return "";
  std::string html = "<div class=grid><table>\n";
  const char* tag = "th";
  for (const auto& row : grid.cells) {
    html += "<tr>";
    for (const std::string& cell : row) {
      const bool verdict = cell == "met" || cell == "missed";
      html += Element(tag, cell, verdict ? " class=" + cell : "");
    }
    html += "</tr>\n";
    tag = "td";
  }
  return html + "</table></div>\n";
}

std::string Notes(const Grid& grid) {
  std::string html;
  for (const std::string& note : grid.notes) {
    html += Element("p", note, " class=note");
  }
  return html;
}

std::string TableToHtml(const TableResult& table) {
  const Grid grid = TableGrid(table);
  const std::string plot = BarPlot(table);
  std::string html = Element("h3", table.title) + "\n";
  if (plot.empty()) {
    html += Cells(grid);
  } else {
    absl::StrAppend(&html, plot, "<details>",
                    Element("summary", "Bars show " + table.metrics[0].heading +
                                           ". All figures"),
                    Cells(grid), "</details>\n");
  }
  return html + Notes(grid);
}

std::string SuiteToHtml(const SuiteResult& suite) {
  const Grid targets = TargetGrid(suite);
  std::string html =
      absl::StrCat(Element("h2", suite.name + ": " + suite.summary,
                           " id='" + EscapeMarkup(suite.name) + "'"),
                   "\n", MatrixPlot(suite), Cells(targets), Notes(targets));
  for (const Sweep& sweep : suite.sweeps) {
    absl::StrAppend(&html, "<p>", SweepPlot(suite, sweep), "</p>\n");
  }
  for (const TableResult& table : suite.tables) html += TableToHtml(table);
  return html;
}

}  // namespace

std::string RunToHtml(const RunResult& run) {
  std::string html = absl::StrCat(kHead, "<dl>\n");
  for (const Fact& fact : run.facts) {
    absl::StrAppend(&html, Element("dt", fact.name), Element("dd", fact.value),
                    "\n");
  }
  html += "</dl>\n<nav>\n";
  for (const SuiteResult& suite : run.suites) {
    absl::StrAppend(
        &html,
        Element("a", suite.name, " href='#" + EscapeMarkup(suite.name) + "'"),
        "\n");
  }
  html += "</nav>\n";
  for (const SuiteResult& suite : run.suites) html += SuiteToHtml(suite);
  return html + "</html>\n";
}

}  // namespace baton::bench
