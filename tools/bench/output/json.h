// Results for scripts. docs/benchmarks.md describes the format.

#ifndef BATON_TOOLS_BENCH_OUTPUT_JSON_H_
#define BATON_TOOLS_BENCH_OUTPUT_JSON_H_

#include <string>

#include "tools/bench/harness/results.h"

namespace baton::bench {

// Goes up when a field is removed or changes its meaning.
inline constexpr int kJsonVersion = 1;

std::string RunToJson(const RunResult& run);

}  // namespace baton::bench

#endif  // BATON_TOOLS_BENCH_OUTPUT_JSON_H_
