// `baton bench`.

#ifndef BATON_TOOLS_BENCH_SUITES_H_
#define BATON_TOOLS_BENCH_SUITES_H_

#include "tools/cli/command_line.h"

namespace baton::bench {

int BenchMain(cli::CommandLine& line);

}  // namespace baton::bench

#endif  // BATON_TOOLS_BENCH_SUITES_H_
