// Presents a recording, to people or to scripts.

#ifndef BATON_TOOLS_TRACE_REPORT_H_
#define BATON_TOOLS_TRACE_REPORT_H_

#include <sys/types.h>

#include <cstdint>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "bpf/recording.h"

namespace baton::trace {

// The culprits that have one name and the same functions on their stacks.
struct Finding {
  baton_offence offence;
  std::string fiber_name;
  std::vector<std::string> stack;  // Innermost first.
  baton_tally tally;
};

// Worst first.
std::vector<Finding> MergeCulprits(
    const std::vector<Culprit>& culprits,
    absl::FunctionRef<std::vector<std::string>(const Culprit&)> backtrace);

struct Report {
  pid_t pid = 0;
  Recording recording;
  std::vector<Finding> findings;
};

std::string FormatText(const Report& report);
std::string FormatJson(const Report& report);

}  // namespace baton::trace

#endif  // BATON_TOOLS_TRACE_REPORT_H_
