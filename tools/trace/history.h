// What each thread, CPU, slot and lock has lately been doing, put together from
// the programs' steps.
//
// It also cuts fibers' lives into *spans*, each of which stands for a request.
// A fiber's span runs from its spawn to its end. One that is older than a
// second, or than the trace, is taken for a loop: each time that it waits for
// anything but a lock its span ends, and the next begins when it is woken.

#ifndef BATON_TOOLS_TRACE_HISTORY_H_
#define BATON_TOOLS_TRACE_HISTORY_H_

#include <algorithm>
#include <array>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <string>
#include <unordered_map>
#include <utility>

#include "bpf/trace_types.h"

namespace baton::trace {

// A value as it changed over time.
template <class State>
class Series {
 public:
  using Change = std::pair<uint64_t, State>;

  // The state from `ns` on, for the caller to alter. The past stays in order:
  // an earlier `ns` than that of the last change counts as the same.
  State& From(uint64_t ns) {
    if (ns > changes_.back().first) changes_.emplace_back(ns, now());
    return changes_.back().second;
  }
  const State& now() const { return changes_.back().second; }

  // Lets `amend` alter states, the latest first, until it returns false.
  template <class Amend>
  void AmendLatest(Amend amend) {
    for (auto at = changes_.rbegin(); at != changes_.rend(); ++at) {
      if (!amend(at->second)) return;
    }
  }

  // Calls `visit(state, begin, end)` for pieces that exactly cover the
  // interval.
  template <class Visit>
  void Walk(uint64_t begin, uint64_t end, Visit visit) const {
    auto next = std::upper_bound(
        changes_.begin() + 1, changes_.end(), begin,
        [](uint64_t ns, const Change& change) { return ns < change.first; });
    while (begin < end) {
      const bool last = next == changes_.end();
      const uint64_t until = last ? end : std::min(end, next->first);
      visit((next - 1)->second, std::exchange(begin, until), until);
      if (!last) ++next;
    }
  }

  // True if nothing has changed since `ns`.
  bool ForgetBefore(uint64_t ns) {
    while (changes_.size() > 1 && changes_[1].first <= ns) changes_.pop_front();
    return changes_.size() == 1;
  }

 private:
  std::deque<Change> changes_{1};
};

using Name = std::array<char, BATON_NAME_BYTES>;
std::string ToString(const Name& name);

struct ThreadState {
  enum class Phase : uint8_t {
    kPlain,    // The program's own thread, which carries no fibers.
    kHelping,  // baton's, and without a fiber.
    kRunning,  // In its fiber's code, with or without a slot.
    kWaiting,  // In one of baton's waits.
    kQueued,
  };
  enum class Kernel : uint8_t { kOnCpu, kRunnable, kAsleep };

  Phase phase = Phase::kPlain;
  Kernel kernel = Kernel::kOnCpu;
  uint8_t reason = 0;  // Of a wait.
  // Where it is. While it is runnable or queued, where it went on to run.
  uint32_t cpu = 0;
  int slot = -1;
  uint32_t stack = 0;       // Where it computes, if it has done so for long.
  uint32_t call_stack = 0;  // Where it sleeps or waits.
  uint64_t lock = 0;        // What it sleeps for.
  Name name = {};           // Its fiber's, or for a plain thread its own.
};

struct CpuState {
  uint32_t tid = 0;  // One of the process's threads, or
  uint32_t pid = 0;  // another process, or neither if it is idle.
  Name command = {};
  bool throttled = false;
};

struct Span {
  uint64_t fiber = 0;
  uint32_t tid = 0;
  bool background = false;
  bool ended = false;  // The fiber did.
  Name name = {};
  Name first_name = {};  // Before any SetFiberName.

  // Held back by its group, then queued, and then on its thread.
  uint64_t begin_ns = 0;
  uint64_t queued_ns = 0;
  uint64_t started_ns = 0;
  uint64_t end_ns = 0;

  Name group = {};
  uint64_t limit = 0;  // The group's max_concurrency.
  int slot = -1;       // Where it started.
  uint32_t cpu = 0;
};

class History {
 public:
  // Longer spans are cut, and nothing older is remembered.
  static constexpr uint64_t kLongestSpanNs = 10'000'000'000;

  // `on_span` may look at the history of the span that it is given.
  explicit History(std::function<void(const Span&)> on_span)
      : on_span_(std::move(on_span)) {}

  // `stack` is a number for the step's stack.
  void Add(const baton_step& step, uint32_t stack);
  // Ends the spans that are under way.
  void Finish();

  const Series<ThreadState>& thread(uint32_t tid) const;
  const Series<CpuState>& cpu(uint32_t number) const;
  const Series<uint32_t>& holder(int slot) const;  // A tid, or zero.
  // Who next woke one of the lock's waiters, and so is taken to hold it.
  const Series<uint32_t>& lock_holder(uint64_t lock) const;
  // A lock of baton's for which several fibers of this name wait, or zero. The
  // scheduler starts no more of them meanwhile.
  const Series<uint64_t>& pile_up(const Name& name) const;

 private:
  struct Thread {
    Series<ThreadState> series;
    Span span;             // Under way if it has a `begin_ns`.
    uint64_t born_ns = 0;  // Of its fiber; zero if before the trace.
    uint64_t waiting_since_ns = 0;
    uint64_t woken_ns = 0;  // Unless it has run a fiber since.
    int held_slot = -1;
    bool in_pile = false;
    bool exited = false;
  };

  struct Pile {
    Series<uint64_t> lock;
    int waiters = 0;
  };

  void AddKernelStep(const baton_step& step);
  void AddFiberStep(const baton_step& step, uint32_t stack);
  void SwitchIn(const baton_step& step);
  void Spawn(const baton_step& step);
  void Ready(const baton_step& step);
  void Run(Thread& thread, const baton_step& step);
  void Wait(Thread& thread, const baton_step& step);
  void Identify(Thread& thread, const baton_step& step);
  void EndWait(Thread& thread, uint64_t ns);
  void LeaveSlot(Thread& thread, uint32_t tid);
  void SetInPile(Thread& thread, bool in_pile);
  void Release(uint64_t lock, uint32_t by);
  uint64_t Arrival(uint32_t tid);
  void EndSpan(Thread& thread, uint64_t ns);
  void Forget();

  const std::function<void(const Span&)> on_span_;
  uint64_t now_ = 0;
  uint64_t forget_at_ = 0;
  std::unordered_map<uint32_t, Thread> threads_;
  std::unordered_map<uint32_t, Series<CpuState>> cpus_;
  std::unordered_map<int, Series<uint32_t>> slots_;
  std::unordered_map<uint64_t, Series<uint32_t>> locks_;
  std::map<Name, Pile> piles_;
  std::unordered_map<uint64_t, Span> unstarted_;  // By fiber.
  std::unordered_map<uint64_t, uint32_t> tids_;   // By fiber.
};

}  // namespace baton::trace

#endif  // BATON_TOOLS_TRACE_HISTORY_H_
