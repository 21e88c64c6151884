// Plots. Each is a whole SVG document, fit for a file or for an HTML page.

#ifndef BATON_TOOLS_BENCH_OUTPUT_SVG_H_
#define BATON_TOOLS_BENCH_OUTPUT_SVG_H_

#include <string>

#include "tools/bench/harness/results.h"

namespace baton::bench {

// A bar for each row's first metric. Empty if fewer than two were measured.
std::string BarPlot(const TableResult& table);

// A line for each row name. Empty if no line has two points.
std::string SweepPlot(const SuiteResult& suite, const Sweep& sweep);

// A band for each table of the suite's matrix, and in it a mark for each row.
// Empty if no table has a peer that was measured.
std::string MatrixPlot(const SuiteResult& suite);

}  // namespace baton::bench

#endif  // BATON_TOOLS_BENCH_OUTPUT_SVG_H_
