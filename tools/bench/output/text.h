// Results for people: aligned tables that are also Markdown.

#ifndef BATON_TOOLS_BENCH_OUTPUT_TEXT_H_
#define BATON_TOOLS_BENCH_OUTPUT_TEXT_H_

#include <string>
#include <string_view>
#include <vector>

#include "tools/bench/harness/results.h"

namespace baton::bench {

std::string FactsToText(const std::vector<Fact>& facts);
std::string SuiteToText(const SuiteResult& suite);

// How many characters UTF-8 text has.
size_t TextWidth(std::string_view text);

}  // namespace baton::bench

#endif  // BATON_TOOLS_BENCH_OUTPUT_TEXT_H_
