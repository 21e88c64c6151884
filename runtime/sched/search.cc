#include "runtime/sched/search.h"

#include <algorithm>
#include <array>
#include <utility>

#include "kernel_shim/clock.h"
#include "kernel_shim/futex.h"
#include "runtime/sched/choose.h"
#include "runtime/sched/enqueue.h"
#include "runtime/sched/polling.h"
#include "runtime/sched/probes.h"
#include "runtime/sched/runtime.h"
#include "runtime/sched/thread_pool.h"

namespace baton::internal {
namespace {

// Moving a started fiber takes longer than its own slot usually needs to get to
// it, so a thief leaves those, and run-next, alone for this long.
constexpr int64_t kPatience = 5'000;
constexpr int kPausesPerPass = 24;

// Adds to `taken` the fibers that it moves besides the one that it returns.
[[gnu::noinline]] Worker* StealHalf(Slot& slot, Worker& self, Slot& victim,
                                    uint64_t& taken) {
  std::array<Runnable*, RunRing::kHalf> items;
  const uint32_t count = victim.ring.TakeHalf(items.data());
  if (count == 0) return nullptr;
  Chaos();
  for (uint32_t i = 1; i < count; ++i) {
    if (IsStale(items[i])) {
      static_cast<Job*>(items[i])->Unref();
    } else {
      Push(&slot, items[i]);
      ++taken;
    }
  }
  slot.turn.added = true;
  Worker* worker = Resolve(slot, self, items[0]);
  if (worker != nullptr || taken == 1) return worker;
  --taken;
  return TakeQueued(slot, self);
}

Worker* StealStarted(Slot& slot, Worker& self, Slot& victim) {
  if (Worker* worker = victim.joins.PopFront()) return worker;
  if (Worker* worker = Resolve(slot, self, victim.next.Steal())) return worker;
  return TakePreempted(slot, victim);
}

// One pass over the other slots, from a different one each time.
Worker* Steal(Slot& slot, Worker& self, bool impatient) {
  const auto slots = runtime.slots();
  const size_t first = (++slot.turn.count * 2654435761U >> 8) % slots.size();
  for (size_t i = 0; i < slots.size(); ++i) {
    Slot& victim = *slots[(first + i) % slots.size()];
    if (&victim == &slot || !victim.HasStealable()) continue;
    uint64_t taken = 1;
    Worker* worker = StealHalf(slot, self, victim, taken);
    if (worker == nullptr && impatient) {
      worker = StealStarted(slot, self, victim);
    }
    if (worker == nullptr) continue;
    slot.counters.Add(Counter::kSteals, taken);
    BATON_PROBE(steal, slot.index, victim.index, taken, worker->job->id);
    return worker;
  }
  return nullptr;
}

bool ShouldSpin(Turn& turn) {
  return runtime.config->may_spin && turn.spin_budget.ShouldSpin() &&
         runtime.idle.spinners() <= std::max(runtime.config->slots / 2, 1);
}

Worker* Spin(Slot& slot, Worker& self, bool may_spin) {
  Turn& turn = slot.turn;
  if (!std::exchange(turn.spinning, true)) runtime.idle.StartSpinning();
  const bool spin = may_spin && ShouldSpin(turn);
  const int64_t start = turn.now;
  Worker* worker = nullptr;
  int passes = 0;
  for (;; ++passes) {
    const int64_t waited = turn.now - start;
    const bool impatient = waited >= kPatience || !runtime.config->may_spin;
    FireAllTimers(turn.now);
    if (passes > 0) PollIfDue(turn.now, 0);
    worker = TakeQueued(slot, self);
    if (worker == nullptr) worker = Steal(slot, self, impatient);
    if (worker != nullptr) break;
    // Another slot has picked this thread's own fiber.
    if (self.grant.load(std::memory_order_relaxed) != nullptr) break;
    if (spin ? waited >= kSpinTime : impatient || !AnyStealable()) break;
    for (int i = 0; i < kPausesPerPass; ++i) kernel::CpuRelax();
    turn.now = kernel::Now();
  }
  if (worker == nullptr) turn.stretch = 0;  // The backlog is gone.
  if (passes == 0) return worker;
  if (spin) turn.spin_budget.Record(turn.now - start < kSpinTime);
  slot.counters.Add(Counter::kSpinNanos, turn.now - start);
  BATON_PROBE(spin, slot.index, turn.now - start, worker != nullptr ? 1 : 0);
  return worker;
}

void StopSpinning(Turn& turn) {
  if (std::exchange(turn.spinning, false)) runtime.idle.StopSpinning();
}

// The second half of the protocol in idle_set.h.
void LookAgain(Slot* preferred) {
  Chaos();
  runtime.idle.Fence();
  if (AnyStealable() || (PollerWanted() && runtime.idle.AnyIdle())) {
    WakeSlot(preferred);
  }
}

// Sleeps in the poller, keeping the slot. False if there is no call for that.
bool SleepInPoller(Slot& slot, const Worker& self) {
  PollerRole role;
  if (!role) return false;
  slot.turn.timer_added = false;
  slot.SetState(SlotState::kIdle);
  runtime.idle.AddPolling();
  StopSpinning(slot.turn);
  Chaos();
  runtime.idle.Fence();
  const bool needed = self.can_start_fiber() && thread_pool.DeferredMayStart();
  if (!needed && !AnyStealable() && !runtime.draining()) role.Block(kNever);
  runtime.idle.RemovePolling();
  slot.turn.spinning = true;
  slot.SetState(SlotState::kScheduling);
  return true;
}

}  // namespace

Worker* FindNearby(Slot& slot, Worker& self, Job* child) {
  Turn& turn = slot.turn;
  slot.timers.FireDue(turn.now);
  const bool polled = PollIfDue(turn.now, runtime.config->slice);
  Worker* worker = Choose(slot, self, child);
  // A thread that can block in the poller need not poll first.
  const bool will_block = self.job == nullptr && slot.preempted.empty() &&
                          !runtime.config->may_spin;
  if (worker == nullptr && !polled && !will_block && PollIfDue(turn.now, 0)) {
    worker = TakeQueued(slot, self);
  }
  return worker != nullptr ? worker : TakePreempted(slot, slot);
}

Worker* FindAnywhere(Slot& slot, Worker& self, Job* child, bool may_spin) {
  Worker* worker = FindNearby(slot, self, child);
  if (worker != nullptr) return worker;
  slot.turn.now = kernel::Now();
  self.searching.store(true, std::memory_order_relaxed);
  // The worker may have been given a job, and stolen, on its way through
  // `joins`; then it has a fiber to get back to.
  while ((worker = Spin(slot, self, may_spin)) == nullptr &&
         self.job == nullptr && SleepInPoller(slot, self)) {
    slot.turn.now = kernel::Now();
    self.has_slept = true;
    FireAllTimers(slot.turn.now);
    if ((worker = TakeQueued(slot, self)) != nullptr) break;
  }
  self.searching.store(false, std::memory_order_relaxed);
  slot.turn.chain_start = slot.turn.rotated_at = slot.turn.now;
  return worker;
}

void StayAwake(Slot& slot) {
  Turn& turn = slot.turn;
  const bool added = std::exchange(turn.added, false);
  if (turn.spinning || added) {
    StopSpinning(turn);
    LookAgain(nullptr);
  }
  if (std::exchange(turn.timer_added, false))
    CoverTimer(slot.timers.earliest());
}

void Sleep(Slot& slot) {
  Turn& turn = slot.turn;
  turn.added = false;
  const bool timer_added = std::exchange(turn.timer_added, false);
  StopSpinning(turn);
  slot.SetState(SlotState::kIdle);
  runtime.idle.Add(slot.index);
  LookAgain(&slot);
  if (timer_added) CoverTimer(slot.timers.earliest());
}

}  // namespace baton::internal
