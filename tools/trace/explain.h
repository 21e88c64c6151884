// Divides a span's time, and follows each wait to its root: from a queue to the
// slot's holder, from a lock to the thread that went on to release it, and from
// a runnable thread to whoever had its CPU.

#ifndef BATON_TOOLS_TRACE_EXPLAIN_H_
#define BATON_TOOLS_TRACE_EXPLAIN_H_

#include <compare>
#include <cstdint>
#include <map>
#include <string>

#include "tools/trace/history.h"

namespace baton::trace {

struct Cause {
  enum class Kind : uint8_t {
    // What a fiber or thread of the process did.
    kComputing,
    kBlocked,
    kWaiting,  // `number` is the WaitReason.
    kProcess,  // `number` is its pid.
    kQuota,
    kMaxConcurrency,  // `number` is the limit, if it is known.
    kScheduler,       // baton's own threads had the CPU.
    kIdle,            // Nobody had it.
    kUnknown,
  };

  // NOLINTNEXTLINE(modernize-use-nullptr): the comparison with 0 is implicit.
  friend auto operator<=>(const Cause&, const Cause&) = default;

  Kind kind = Kind::kUnknown;
  bool holds_lock = false;  // That is how it delayed others.
  std::string name;
  uint32_t stack = 0;
  uint64_t number = 0;
};

struct Part {
  enum class State : uint8_t { kQueued, kOnCpu, kRunnable, kBlocked, kWaiting };
  static constexpr int kStates = 5;

  // NOLINTNEXTLINE(modernize-use-nullptr): the comparison with 0 is implicit.
  friend auto operator<=>(const Part&, const Part&) = default;

  State state = State::kQueued;
  bool own = false;  // The cause is the fiber's own doing.
  Cause cause;
  // While it waits for a lock. The cause may be what held up the holder.
  uint64_t lock = 0;
  std::string holder;
};

// Nanoseconds by part. They add up to the span's length.
using Parts = std::map<Part, uint64_t>;

Parts Explain(const History& history, const Span& span);

}  // namespace baton::trace

#endif  // BATON_TOOLS_TRACE_EXPLAIN_H_
