#include "tools/trace/history.h"

#include <cstring>
#include <string_view>

#include "baton/priority.h"

namespace baton::trace {
namespace {

using Kernel = ThreadState::Kernel;
using Phase = ThreadState::Phase;

constexpr uint64_t kLoopAgeNs = 1'000'000'000;
constexpr uint64_t kForgetPeriodNs = 200'000'000;

Name NameOf(const baton_step& step) { return std::to_array(step.name); }

template <class Map>
const typename Map::mapped_type& FindOrBlank(const Map& map,
                                             typename Map::key_type key) {
  static const auto* const blank = new typename Map::mapped_type();
  const auto found = map.find(key);
  return found != map.end() ? found->second : *blank;
}

void BeginSpan(Span& span, uint64_t ns) {
  span.begin_ns = span.queued_ns = span.started_ns = ns;
}

}  // namespace

std::string ToString(const Name& name) {
  return {name.data(), strnlen(name.data(), name.size())};
}

const Series<ThreadState>& History::thread(uint32_t tid) const {
  return FindOrBlank(threads_, tid).series;
}
const Series<CpuState>& History::cpu(uint32_t number) const {
  return FindOrBlank(cpus_, number);
}
const Series<uint32_t>& History::holder(int slot) const {
  return FindOrBlank(slots_, slot);
}
const Series<uint32_t>& History::lock_holder(uint64_t lock) const {
  return FindOrBlank(locks_, lock);
}

const Series<uint64_t>& History::pile_up(const Name& name) const {
  return FindOrBlank(piles_, name).lock;
}

void History::Add(const baton_step& step, uint32_t stack) {
  // Steps come in the order of their causes, but are stamped a little earlier.
  now_ = std::max<uint64_t>(now_, step.ns);
  if (step.kind >= BATON_STEP_ON_CPU) {
    AddKernelStep(step);
  } else {
    AddFiberStep(step, stack);
  }
  if (now_ >= forget_at_) Forget();
}

void History::AddKernelStep(const baton_step& step) {
  if (step.kind == BATON_STEP_ON_CPU) return SwitchIn(step);
  if (step.kind == BATON_STEP_THROTTLE) {
    cpus_[step.cpu].From(now_).throttled = step.value != 0;
    return;
  }
  Thread& thread = threads_[step.tid];
  ThreadState& state = thread.series.From(now_);
  switch (step.kind) {
    case BATON_STEP_PREEMPTED:
      state.kernel = Kernel::kRunnable;
      state.cpu = step.cpu;
      break;
    case BATON_STEP_SLEEP:
      state.kernel = Kernel::kAsleep;
      state.stack = 0;
      break;
    case BATON_STEP_WAKE:
      // The wake-up may have come before it could leave its CPU.
      if (state.kernel == Kernel::kAsleep ||
          cpu(state.cpu).now().tid != step.tid) {
        state.kernel = Kernel::kRunnable;
      }
      thread.woken_ns = now_;
      Release(state.lock, step.value);
      break;
    default:
      EndSpan(thread, now_);
      LeaveSlot(thread, step.tid);
      thread.exited = true;
      state = {.kernel = Kernel::kAsleep};
  }
}

void History::SwitchIn(const baton_step& step) {
  CpuState& cpu = cpus_[step.cpu].From(now_);
  cpu = {step.tid, static_cast<uint32_t>(step.value), NameOf(step),
         cpu.throttled};
  if (step.tid == 0) return;
  Thread& thread = threads_[step.tid];
  thread.exited = false;
  thread.series.AmendLatest([&](ThreadState& earlier) {
    if (earlier.kernel == Kernel::kRunnable) earlier.cpu = step.cpu;
    return earlier.kernel == Kernel::kRunnable;
  });
  ThreadState& state = thread.series.From(now_);
  state.kernel = Kernel::kOnCpu;
  state.cpu = step.cpu;
  if (state.phase != Phase::kPlain) return;
  if (ToString(cpu.command).starts_with("baton-")) {
    thread.series.AmendLatest([](ThreadState& earlier) {
      return std::exchange(earlier.phase, Phase::kHelping) == Phase::kPlain;
    });
  } else {
    state.name = cpu.command;
  }
}

void History::AddFiberStep(const baton_step& step, uint32_t stack) {
  if (step.kind == BATON_STEP_READY) return Ready(step);
  if (step.kind <= BATON_STEP_HOLD) return Spawn(step);
  Thread& thread = threads_[step.tid];
  Series<ThreadState>& series = thread.series;
  switch (step.kind) {
    case BATON_STEP_RUN:
    case BATON_STEP_ADOPT:
      return Run(thread, step);
    case BATON_STEP_RENAME:
      series.From(now_).name = thread.span.name = NameOf(step);
      return;
    case BATON_STEP_WAIT:
      return Wait(thread, step);
    case BATON_STEP_REQUEUE:
      Identify(thread, step);
      series.From(now_).phase = Phase::kQueued;
      return LeaveSlot(thread, step.tid);
    case BATON_STEP_LOSE_SLOT:
      return LeaveSlot(thread, step.tid);
    case BATON_STEP_END:
      thread.span.ended = true;
      EndSpan(thread, now_);
      tids_.erase(std::exchange(thread.span, {}).fiber);
      series.From(now_) = {.phase = Phase::kHelping, .cpu = step.cpu};
      return LeaveSlot(thread, step.tid);
    case BATON_STEP_LOCK:
      series.From(now_).lock = step.value;
      return;
    case BATON_STEP_CALL:
      series.From(now_).call_stack = stack;
      return;
    default:
      // A run's first stack stands for what came before it too.
      series.AmendLatest([&, phase = series.now().phase](ThreadState& earlier) {
        if (earlier.phase != phase || earlier.stack != 0 ||
            earlier.kernel == Kernel::kAsleep) {
          return false;
        }
        earlier.stack = stack;
        return true;
      });
      series.From(now_).stack = stack;
  }
}

// When the work came that the thread `tid` has just found. One of baton's was
// woken for it, by a socket or a timer, and may have waited for a CPU since.
uint64_t History::Arrival(uint32_t tid) {
  const Thread& finder = threads_[tid];
  const Phase phase = finder.series.now().phase;
  const bool polls = phase == Phase::kHelping || phase == Phase::kWaiting;
  return polls && finder.woken_ns != 0 ? finder.woken_ns : now_;
}

void History::Spawn(const baton_step& step) {
  const auto [entry, is_new] = unstarted_.try_emplace(step.fiber);
  Span& span = entry->second;
  if (step.kind == BATON_STEP_HOLD) {
    span.begin_ns = now_;
    span.group = NameOf(step);
    span.limit = step.value;
  } else if (is_new) {
    span.begin_ns = span.queued_ns = Arrival(step.tid);
  } else {
    span.queued_ns = now_;
  }
}

void History::Ready(const baton_step& step) {
  const auto tid = tids_.find(step.fiber);
  if (tid == tids_.end()) return;  // It has waited since before the trace.
  const uint64_t arrival = Arrival(step.tid);
  Thread& thread = threads_[tid->second];
  Release(thread.series.now().lock, step.tid);
  EndWait(thread, std::max(arrival, thread.waiting_since_ns));
  thread.series.From(arrival).phase = Phase::kQueued;
}

void History::Release(uint64_t lock, uint32_t by) {
  if (lock == 0 || by == 0) return;
  Series<uint32_t>& holders = locks_[lock];
  holders.From(0) = by;
  holders.From(now_) = 0;
}

void History::SetInPile(Thread& thread, bool in_pile) {
  if (std::exchange(thread.in_pile, in_pile) == in_pile) return;
  Pile& pile = piles_[thread.span.first_name];
  pile.waiters += in_pile ? 1 : -1;
  if (pile.waiters < 2) {
    pile.lock.From(now_) = 0;
  } else if (in_pile) {
    pile.lock.From(now_) = thread.series.now().lock;
  }
}

void History::Identify(Thread& thread, const baton_step& step) {
  if (thread.span.fiber == step.fiber) return;
  EndSpan(thread, now_);  // Only if its end was dropped.
  tids_.erase(thread.span.fiber);
  tids_[step.fiber] = step.tid;
  const auto spawned = unstarted_.extract(step.fiber);
  Span& span = thread.span = spawned ? spawned.mapped() : Span();
  thread.born_ns = span.begin_ns;
  thread.waiting_since_ns = 0;
  if (!spawned) BeginSpan(span, now_);
  span.fiber = step.fiber;
  span.tid = step.tid;
  span.first_name = NameOf(step);
  span.started_ns = now_;
  span.queued_ns = std::max(span.queued_ns, span.begin_ns);
  span.slot = step.slot;
  span.cpu = step.cpu;
}

void History::Run(Thread& thread, const baton_step& step) {
  SetInPile(thread, false);
  Identify(thread, step);
  EndWait(thread, now_);
  thread.span.name = NameOf(step);
  thread.span.background =
      step.value == static_cast<uint64_t>(Priority::kBackground);
  thread.woken_ns = 0;
  thread.series.AmendLatest([&](ThreadState& earlier) {
    if (earlier.phase != Phase::kQueued) return false;
    earlier.slot = step.slot;
    earlier.cpu = step.cpu;
    return true;
  });
  ThreadState& state = thread.series.From(now_);
  state.phase = Phase::kRunning;
  state.name = thread.span.name;
  state.stack = 0;
  LeaveSlot(thread, step.tid);
  if (step.kind == BATON_STEP_ADOPT) return;
  state.kernel = Kernel::kOnCpu;
  state.cpu = step.cpu;
  state.slot = thread.held_slot = step.slot;
  slots_[step.slot].From(now_) = step.tid;
}

void History::Wait(Thread& thread, const baton_step& step) {
  Identify(thread, step);
  LeaveSlot(thread, step.tid);
  ThreadState& state = thread.series.From(now_);
  state.phase = Phase::kWaiting;
  state.reason = step.value;
  thread.woken_ns = 0;
  if (state.lock == 0) thread.waiting_since_ns = now_;
  SetInPile(thread, state.lock != 0);
}

// Only now is it known whether the wait has made the fiber old.
void History::EndWait(Thread& thread, uint64_t ns) {
  const uint64_t since = std::exchange(thread.waiting_since_ns, 0);
  if (since != 0 && (thread.born_ns == 0 || ns - thread.born_ns > kLoopAgeNs)) {
    EndSpan(thread, since);
  }
  if (thread.span.begin_ns == 0) BeginSpan(thread.span, ns);
}

void History::LeaveSlot(Thread& thread, uint32_t tid) {
  const int slot = std::exchange(thread.held_slot, -1);
  if (holder(slot).now() == tid) slots_[slot].From(now_) = 0;
}

void History::EndSpan(Thread& thread, uint64_t ns) {
  if (thread.span.begin_ns == 0) return;
  thread.span.end_ns = ns;
  on_span_(thread.span);
  thread.span.begin_ns = 0;
}

void History::Finish() {
  for (auto& [tid, thread] : threads_) {
    EndSpan(thread,
            thread.waiting_since_ns != 0 ? thread.waiting_since_ns : now_);
  }
  // Those that are still held back, or a backlog would hide its cause.
  for (auto& [fiber, span] : unstarted_) {
    if (span.queued_ns != 0) continue;
    span.fiber = fiber;
    span.name = span.group;
    span.queued_ns = span.started_ns = span.end_ns = now_;
    on_span_(span);
  }
  unstarted_.clear();
}

void History::Forget() {
  forget_at_ = now_ + kForgetPeriodNs;
  uint64_t needed = now_;
  for (auto& [tid, thread] : threads_) {
    const uint64_t waiting = thread.waiting_since_ns;
    if (waiting != 0 &&
        (thread.born_ns == 0 || now_ - thread.born_ns > kLoopAgeNs)) {
      EndSpan(thread, waiting);
    }
    if (thread.span.begin_ns == 0) continue;
    if (now_ - thread.span.begin_ns > kLongestSpanNs) {
      EndSpan(thread, waiting != 0 ? waiting : now_);
      BeginSpan(thread.span, now_);
    }
    needed = std::min(needed, thread.span.begin_ns);
  }
  for (const auto& [fiber, span] : unstarted_) {
    if (span.queued_ns != 0) needed = std::min(needed, span.queued_ns);
  }
  // A span that is yet to come may reach back to a wake-up.
  needed = std::max(needed, now_ - std::min(now_, kLongestSpanNs));
  needed -= std::min(needed, kLoopAgeNs);

  for (auto at = threads_.begin(); at != threads_.end();) {
    const bool gone =
        at->second.series.ForgetBefore(needed) && at->second.exited;
    at = gone ? threads_.erase(at) : std::next(at);
  }
  for (auto at = locks_.begin(); at != locks_.end();) {
    at = at->second.ForgetBefore(needed) ? locks_.erase(at) : std::next(at);
  }
  for (auto at = piles_.begin(); at != piles_.end();) {
    const bool gone =
        at->second.lock.ForgetBefore(needed) && at->second.waiters == 0;
    at = gone ? piles_.erase(at) : std::next(at);
  }
  for (auto& [number, series] : cpus_) series.ForgetBefore(needed);
  for (auto& [slot, series] : slots_) series.ForgetBefore(needed);
}

}  // namespace baton::trace
