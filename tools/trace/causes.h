// Adds up what made fibers slow, and ranks it.

#ifndef BATON_TOOLS_TRACE_CAUSES_H_
#define BATON_TOOLS_TRACE_CAUSES_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "bpf/recording.h"
#include "tools/trace/explain.h"
#include "tools/trace/frames.h"
#include "tools/trace/history.h"

namespace baton::trace {

struct Harm {
  uint64_t delay_ns = 0;    // To other fibers.
  uint64_t longest_ns = 0;  // The most of that to one, at one stack.
  uint64_t own_ns = 0;      // Of the slow fibers that did it.
};

using Harms = std::map<Cause, Harm>;
using Locator = std::function<const Place&(uint32_t stack)>;

// The causes of one kind that are in one function, or else have one name.
struct RankedCause {
  Cause cause;  // The worst of them.
  Harm harm;
};

// By their delay to others, and then by their own time. Worst first.
std::vector<RankedCause> Rank(const Harms& harms, const Locator& locate);

using StackNumberer = std::function<uint32_t(const baton_stack&)>;

// The kernel's estimate, from the map `delays`.
Harms EstimateHarms(const std::vector<Culprit>& delays,
                    const StackNumberer& number);

// The entries of the map `culprits` that have one name and function.
struct Finding {
  baton_offence offence = BATON_RAN_LONG;
  std::string fiber_name;
  uint32_t stack = 0;  // The worst of theirs.
  baton_tally tally = {};
};

// Worst first.
std::vector<Finding> MergeCulprits(const std::vector<Culprit>& culprits,
                                   const StackNumberer& number,
                                   const Locator& locate);

// Joins the parts that differ only in stacks of one function. Longest first.
std::vector<std::pair<Part, uint64_t>> MergeParts(const Parts& parts,
                                                  const Locator& locate);

struct SlowFiber {
  uint64_t total_ns() const { return span.end_ns - span.begin_ns; }

  Span span;
  Parts parts;
};

using TimeByState = std::array<uint64_t, Part::kStates>;
TimeByState SumByState(const Parts& parts);

// The spans that are longer than a threshold.
class SlowFibers {
 public:
  static constexpr size_t kMostKept = 10'000;

  explicit SlowFibers(uint64_t threshold_ns) : threshold_ns_(threshold_ns) {}

  void Add(const History& history, const Span& span);

  // The slowest kMostKept, in order.
  std::vector<SlowFiber> Slowest() const;

  uint64_t threshold_ns() const { return threshold_ns_; }
  uint64_t seen() const { return seen_; }
  // Of all that were slow.
  uint64_t count() const { return count_; }
  const TimeByState& time() const { return time_; }
  const Harms& harms() const { return harms_; }

 private:
  void Blame(const SlowFiber& fiber);

  uint64_t threshold_ns_;
  uint64_t seen_ = 0;
  uint64_t count_ = 0;
  TimeByState time_ = {};
  Harms harms_;
  std::vector<SlowFiber> kept_;  // A heap, with the fastest first.
};

}  // namespace baton::trace

#endif  // BATON_TOOLS_TRACE_CAUSES_H_
