// The flags and output of `baton bench`, for any list of suites.

#ifndef BATON_TOOLS_BENCH_COMMAND_H_
#define BATON_TOOLS_BENCH_COMMAND_H_

#include <span>

#include "tools/bench/harness/suite.h"
#include "tools/cli/command_line.h"

namespace baton::bench {

struct NamedSuite {
  const char* name;
  const char* summary;
  Suite (*build)(const Settings&);
  bool quick = false;  // Whether --quick runs it when no suite is named.
};

// Returns the exit code. A row that fails is a failure; a missed target is not.
int RunBenchCommand(cli::CommandLine& line, std::span<const NamedSuite> suites);

}  // namespace baton::bench

#endif  // BATON_TOOLS_BENCH_COMMAND_H_
