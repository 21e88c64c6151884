// The words for what a trace finds. All text is safe for a terminal.

#ifndef BATON_TOOLS_TRACE_WORDING_H_
#define BATON_TOOLS_TRACE_WORDING_H_

#include <cstdint>
#include <iterator>
#include <string>

#include "bpf/trace_types.h"
#include "tools/trace/explain.h"
#include "tools/trace/frames.h"

namespace baton::trace {

struct MetricInfo {
  baton_metric metric;
  const char* key;
  const char* label;
  bool needs_probes;
  bool drawn;  // Whether the text has a bar chart of it.
};

inline constexpr MetricInfo kMetrics[] = {
    {BATON_HANDOFF, "handoff", "handoff", true, true},
    {BATON_HANDOFF_WAKE, "handoff_wake", "  wake call", true, false},
    {BATON_HANDOFF_SWITCH, "handoff_switch", "  until the switch", true, false},
    {BATON_HANDOFF_RETURN, "handoff_return", "  return to user", true, false},
    {BATON_HANDOFF_PROBED, "handoff_probed", "handoff with probes", true,
     false},
    {BATON_QUEUE_WAIT, "queue_wait", "run-queue wait", true, true},
    {BATON_ON_CPU, "on_cpu", "fiber on CPU", true, true},
    {BATON_BLOCKED, "blocked", "unannounced block", true, true},
    {BATON_SPIN, "spin", "spin", true, false},
    {BATON_KERNEL_WAKE, "kernel_wake", "kernel wake-up", false, false},
    {BATON_KERNEL_WAKE_TO_RUN, "kernel_wake_to_run", "wake-up to switch", false,
     true},
    {BATON_KERNEL_SWITCH, "kernel_switch", "switch to user", false, true},
    {BATON_THREAD_ON_CPU, "thread_on_cpu", "thread on CPU", false, true},
};
static_assert(std::size(kMetrics) == BATON_METRICS);

// To three significant digits.
std::string FormatNs(uint64_t ns);

std::string Quoted(const std::string& name);

// A function, short enough for a line.
std::string Shown(const std::string& function);

// A cause's kind in JSON and folded stacks: "lock" if it held one.
const char* KindKey(const Cause& cause);
const char* KindKey(Cause::Kind kind);

// `place` is that of the cause's stack.
std::string Describe(const Cause& cause, const Place& place);
std::string Describe(const Part& part, const Place& place);

}  // namespace baton::trace

#endif  // BATON_TOOLS_TRACE_WORDING_H_
