// Presents a recording, to people or to scripts.

#ifndef BATON_TOOLS_TRACE_REPORT_H_
#define BATON_TOOLS_TRACE_REPORT_H_

#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "bpf/recording.h"
#include "tools/trace/causes.h"

namespace baton::trace {

struct Report {
  pid_t pid = 0;
  Recording recording;
  uint64_t reader_ns = 0;  // This command's CPU time while it recorded.
  Locator locate;
  std::vector<Finding> findings;
  std::optional<SlowFibers> slow;
  Harms harms;  // From `slow` if it is there, and otherwise the kernel's.
  std::vector<RankedCause> causes;  // The same, ranked.
};

std::string FormatText(const Report& report);
std::string FormatJson(const Report& report);
// A line for each stack, with its delay to others in microseconds.
std::string FormatFolded(const Report& report);

}  // namespace baton::trace

#endif  // BATON_TOOLS_TRACE_REPORT_H_
