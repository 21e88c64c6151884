// Results as one web page that needs no other file and runs no script.

#ifndef BATON_TOOLS_BENCH_OUTPUT_HTML_H_
#define BATON_TOOLS_BENCH_OUTPUT_HTML_H_

#include <string>

#include "tools/bench/harness/results.h"

namespace baton::bench {

std::string RunToHtml(const RunResult& run);

}  // namespace baton::bench

#endif  // BATON_TOOLS_BENCH_OUTPUT_HTML_H_
