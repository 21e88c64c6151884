#include "tools/trace/explain.h"

#include <utility>

namespace baton::trace {
namespace {

using Kernel = ThreadState::Kernel;
using Kind = Cause::Kind;
using Phase = ThreadState::Phase;
using State = Part::State;

// How many threads a wait is followed through. A deadlock is a cycle.
constexpr int kLongestChain = 8;

bool RunsOwnCode(const ThreadState& thread) {
  return thread.phase == Phase::kRunning || thread.phase == Phase::kPlain;
}

bool AwaitsLock(const ThreadState& thread) {
  return thread.lock != 0 &&
         (thread.phase == Phase::kWaiting ||
          (RunsOwnCode(thread) && thread.kernel == Kernel::kAsleep));
}

State StateOf(const ThreadState& thread) {
  if (thread.phase == Phase::kQueued) return State::kQueued;
  if (thread.phase == Phase::kWaiting || AwaitsLock(thread))
    return State::kWaiting;
  return thread.kernel == Kernel::kOnCpu      ? State::kOnCpu
         : thread.kernel == Kernel::kRunnable ? State::kRunnable
                                              : State::kBlocked;
}

Cause Computing(const ThreadState& thread) {
  if (!RunsOwnCode(thread)) return {.kind = Kind::kScheduler};
  return {.kind = Kind::kComputing,
          .name = ToString(thread.name),
          .stack = thread.stack};
}

// Each method accounts for all the time from `begin` to `end`, exactly once.
class Explainer {
 public:
  // How the search came to where it is.
  struct Path {
    State state;                   // Of the fiber that is being explained.
    int depth = 0;                 // Zero while it looks at that fiber.
    uint64_t lock = 0;             // That this fiber waits for,
    const Name* holder = nullptr;  // and who has it.
    uint64_t via_lock = 0;         // The last step was to this lock's holder.
  };

  explicit Explainer(const History& history) : history_(history) {}

  Parts TakeParts() { return std::move(parts_); }

  void Add(const Path& path, Cause cause, uint64_t ns) {
    if (ns == 0) return;
    parts_[{.state = path.state,
            .own = path.depth == 0,
            .cause = std::move(cause),
            .lock = path.lock,
            .holder = path.holder != nullptr ? ToString(*path.holder) : ""}] +=
        ns;
  }

  void Thread(Path path, uint32_t tid, uint64_t begin, uint64_t end) {
    if (path.depth > kLongestChain) return Add(path, {}, end - begin);
    history_.thread(tid).Walk(
        begin, end, [&](const ThreadState& thread, uint64_t from, uint64_t to) {
          if (path.depth == 0) path.state = StateOf(thread);
          if (path.depth == 1 && path.lock != 0) path.holder = &thread.name;
          Doing(path, thread, from, to);
        });
  }

  // For a fiber that went on to run with `slot`, on `cpu`.
  void Queue(const Path& path, int slot, uint32_t cpu, uint64_t begin,
             uint64_t end) {
    history_.holder(slot).Walk(begin, end,
                               [&](uint32_t tid, uint64_t from, uint64_t to) {
                                 tid != 0 ? Thread(Deeper(path), tid, from, to)
                                          : Cpu(Deeper(path), cpu, from, to);
                               });
  }

  void Unstarted(const Span& span) {
    const Path path = {.state = State::kQueued};
    history_.pile_up(span.first_name)
        .Walk(span.queued_ns, span.started_ns,
              [&](uint64_t lock, uint64_t from, uint64_t to) {
                lock != 0 ? Lock(path, lock, from, to)
                          : Queue(path, span.slot, span.cpu, from, to);
              });
  }

 private:
  static Path Deeper(Path path, uint64_t via_lock = 0) {
    ++path.depth;
    path.via_lock = via_lock;
    return path;
  }

  void Doing(const Path& path, const ThreadState& thread, uint64_t begin,
             uint64_t end) {
    const State state = StateOf(thread);
    if (state == State::kQueued)
      return Queue(path, thread.slot, thread.cpu, begin, end);
    if (state == State::kRunnable)
      return Cpu(Deeper(path), thread.cpu, begin, end);
    if (AwaitsLock(thread) && thread.lock != path.via_lock) {
      return Lock(path, thread.lock, begin, end);
    }
    Cause cause = Computing(thread);
    if (AwaitsLock(thread) ||
        (thread.phase == Phase::kHelping && path.via_lock != 0)) {
      cause = {};  // It took the lock later. Whoever had it woke nobody.
    } else if (state != State::kOnCpu && thread.phase != Phase::kHelping) {
      const bool waits = state == State::kWaiting;
      cause = {.kind = waits ? Kind::kWaiting : Kind::kBlocked,
               .name = ToString(thread.name),
               .stack = thread.call_stack,
               .number = waits ? thread.reason : 0U};
    }
    cause.holds_lock = path.via_lock != 0;
    Add(path, std::move(cause), end - begin);
  }

  void Lock(Path path, uint64_t lock, uint64_t begin, uint64_t end) {
    if (path.depth == 0) path.lock = lock;
    path = Deeper(path, lock);
    history_.lock_holder(lock).Walk(
        begin, end, [&](uint32_t tid, uint64_t from, uint64_t to) {
          tid != 0 ? Thread(path, tid, from, to)
                   : Add(path, {.holds_lock = true}, to - from);
        });
  }

  void Cpu(const Path& path, uint32_t number, uint64_t begin, uint64_t end) {
    history_.cpu(number).Walk(
        begin, end, [&](const CpuState& cpu, uint64_t from, uint64_t to) {
          if (cpu.throttled)
            return Add(path, {.kind = Kind::kQuota}, to - from);
          if (cpu.tid == 0) {
            return Add(path,
                       cpu.pid == 0 ? Cause{.kind = Kind::kIdle}
                                    : Cause{.kind = Kind::kProcess,
                                            .name = ToString(cpu.command),
                                            .number = cpu.pid},
                       to - from);
          }
          history_.thread(cpu.tid).Walk(
              from, to, [&](const ThreadState& thread, uint64_t a, uint64_t b) {
                Add(path, Computing(thread), b - a);
              });
        });
  }

  const History& history_;
  Parts parts_;
};

}  // namespace

Parts Explain(const History& history, const Span& span) {
  Explainer explainer(history);
  explainer.Add({.state = State::kQueued, .depth = 1},
                {.kind = Kind::kMaxConcurrency,
                 .name = ToString(span.group),
                 .number = span.limit},
                span.queued_ns - span.begin_ns);
  explainer.Unstarted(span);
  explainer.Thread({}, span.tid, span.started_ns, span.end_ns);
  return explainer.TakeParts();
}

}  // namespace baton::trace
