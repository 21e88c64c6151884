// Plots. Each is a whole SVG document, fit for a file or for an HTML page.

#ifndef BATON_TOOLS_BENCH_OUTPUT_SVG_H_
#define BATON_TOOLS_BENCH_OUTPUT_SVG_H_

#include <string>
#include <string_view>

#include "tools/bench/harness/results.h"

namespace baton::bench {

// Makes text safe inside an element or a quoted attribute, in XML and HTML.
std::string EscapeMarkup(std::string_view text);

// A bar for each row's first metric. Empty if fewer than two were measured.
std::string BarPlot(const TableResult& table);

// A line for each row name. Empty if no line has two points.
std::string SweepPlot(const SuiteResult& suite, const Sweep& sweep);

}  // namespace baton::bench

#endif  // BATON_TOOLS_BENCH_OUTPUT_SVG_H_
