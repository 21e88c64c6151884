#include "runtime/sched/search.h"

#include <algorithm>
#include <span>

#include "kernel_shim/futex.h"
#include "runtime/base/block_pool.h"
#include "runtime/base/probes.h"
#include "runtime/core/poller.h"
#include "runtime/core/runtime.h"
#include "runtime/core/wake.h"
#include "runtime/policy/takeover.h"
#include "runtime/sched/choose.h"

namespace baton::internal {
namespace {

// Returns how many live fibers it has moved to the thief's queue.
[[gnu::noinline]] uint64_t StealJobs(Slot& thief, JobQueue& jobs) {
  JobQueue::Loot loot;
  uint64_t count = 0;
  const std::span<Runnable*> items = jobs.Steal(loot);
  for (const Runnable* item : items) PrefetchLine(item);
  for (Runnable* item : items) {
    Chaos();
    if (IsStale(item)) {
      static_cast<Job*>(item)->Unref();
    } else {
      Push(thief, item);
      ++count;
    }
  }
  return count;
}

Worker* StealStarted(ClassQueues& queues) {
  Worker* worker = queues.woken.PopFront();
  return worker != nullptr ? worker : queues.joins.PopFront();
}

// Moves high work here from a slot where it waits, if there is none here.
void StealHigh(Slot& slot) {
  if (!RunQueues::uses_high() || slot.queues.HasHigh()) return;
  Slot* victim = FindUrgent(slot);
  if (victim == nullptr) return;
  uint64_t count = StealJobs(slot, victim->queues.high.jobs);
  if (Worker* worker =
          count == 0 ? StealStarted(victim->queues.high) : nullptr) {
    Push(slot, worker);
    count = 1;
  }
  slot.counters.Add(Counter::kSteals, count);
}

Runnable* StealOne(Hold& hold, Slot& victim) {
  RunQueues& queues = victim.queues;
  if (Worker* worker = StealStarted(queues.high)) return worker;
  if (Worker* worker = StealStarted(queues.normal)) return worker;
  if (Runnable* item = queues.next.Steal()) return item;
  if (Worker* worker = queues.background.PopFront()) return worker;
  return victim.backlog.StealFor(hold.slot().backlog, hold.now());
}

// One pass over the slots with work to spare. A `patient` one takes only jobs,
// since moving a started fiber costs a change of affinity.
Worker* Steal(Hold& hold, Worker* self, bool patient) {
  Slot& slot = hold.slot();
  Worker* worker = nullptr;
  FindVictim(slot, [&](Slot& victim) {
    RunQueues& queues = victim.queues;
    uint64_t count = StealJobs(
        slot, queues.HasHigh() ? queues.high.jobs : queues.normal.jobs);
    if (count == 0 && !patient) {
      Runnable* item = StealOne(hold, victim);
      count = item != nullptr ? 1 : 0;
      worker = Resolve(hold, self, item);
    }
    if (count != 0 && worker == nullptr) worker = Choose(hold, self, nullptr);
    if (worker == nullptr) return false;
    hold.MarkWoken();
    hold->stole_at = hold.now();
    hold->order.StartChain(hold.now());
    slot.counters.Add(Counter::kSteals, count);
    BATON_PROBE(steal, slot.index, victim.index, count, worker->id());
    return true;
  });
  return worker;
}

Found ResumePreempted(Hold& hold) {
  Slot& slot = hold.slot();
  Worker* worker = slot.queues.preempted.PopFront();
  if (worker == nullptr &&
      FindVictim(slot, [&](Slot& victim) {
        return (worker = victim.queues.preempted.PopFront()) != nullptr;
      }) != nullptr) {
    slot.counters.Add(Counter::kSteals);
  }
  if (worker != nullptr) hold->order.ResumedOnSpareTime();
  return {worker, true};
}

// Never on a CPU that others want, nor while sockets go unheard.
bool ShouldSpin(Hold& hold) {
  const Slot& slot = hold.slot();
  return !slot.contended.load(std::memory_order_relaxed) && !slot.unpolled() &&
         slot.queues.preempted.empty() &&
         runtime.spinners.load(std::memory_order_relaxed) <=
             runtime.live_slots() / 2 &&
         hold->spin_budget.ShouldSpin();
}

Worker* Spin(Hold& hold, Worker& self) {
  Slot& slot = hold.slot();
  const bool spin = ShouldSpin(hold);
  if (!spin && FindVictim(slot) == nullptr) return Steal(hold, &self, false);

  if (spin) runtime.spinners.fetch_add(1);
  hold.MarkWoken();
  hold.ReadClock();
  const int64_t start = hold.now();
  Worker* worker = nullptr;
  int64_t waited = 0;
  // A pending permit means that another slot has picked this thread's own
  // fiber.
  while (worker == nullptr && waited < (spin ? kSpinTime : kPatience) &&
         !self.permit.Pending()) {
    for (int i = 0; i < 24; ++i) kernel::CpuRelax();
    hold.ReadClock();
    waited = hold.now() - start;
    Collector(slot).FireTimers(hold.now());
    worker = Choose(hold, &self, nullptr);
    if (worker == nullptr && MayStealAgain(hold->stole_at, hold.now())) {
      worker = Steal(hold, &self, waited < kPatience);
    }
  }
  if (spin) {
    runtime.spinners.fetch_sub(1);
    hold->spin_budget.Record(waited < kSpinTime);
  }
  slot.counters.Add(Counter::kSpinNanos, waited);
  BATON_PROBE(spin, slot.index, waited, worker != nullptr ? 1 : 0);
  return worker;
}

Worker* FindNearby(Hold& hold, Worker& self, Job* child) {
  Collector collector(hold.slot());
  collector.FireTimers(hold.now());
  const bool polled = collector.PollIfDue(
      hold.now(), PollInterval(runtime.config->slice, RunQueues::uses_high()));
  StealHigh(hold.slot());
  Worker* worker = Choose(hold, &self, child);
  // A thread with no fiber is about to block in the poller anyway.
  const bool will_follow =
      self.job == nullptr && hold.slot().queues.preempted.empty();
  if (worker == nullptr && !polled && !will_follow &&
      collector.PollIfDue(hold.now(), 0)) {
    worker = Choose(hold, &self, nullptr);
  }
  return worker;
}

}  // namespace

bool Collector::PollIfDue(int64_t now, int64_t interval) {
  // High requests must not queue in the kernel behind followers that have been
  // woken and wait for the CPU.
  if (!(RunQueues::uses_high() ? slot_.sockets.load() > 0 : slot_.unpolled()) ||
      now - slot_.polled_at.load(std::memory_order_relaxed) < interval) {
    return false;
  }
  Await(0);
  return true;
}

void Collector::Await(int64_t until) {
  // Beside long runners further events are left to the kernel, which wakes a
  // follower for each. But only here can they be put in order of class.
  const bool batch = until == 0 || RunQueues::uses_high() ||
                     !slot_.contended.load(std::memory_order_relaxed);
  poller.load()->Poll(slot_.index, until, batch);
  slot_.polled_at.store(kernel::Now(), std::memory_order_relaxed);
}

Found FindQueued(Hold& hold) {
  StealHigh(hold.slot());
  Worker* worker = Choose(hold, nullptr, nullptr);
  if (worker == nullptr) worker = Steal(hold, nullptr, false);
  return worker != nullptr ? Found{worker} : ResumePreempted(hold);
}

Found Search(Hold& hold, Worker& self, Job* child, bool may_spin) {
  Worker* worker = FindNearby(hold, self, child);
  if (worker != nullptr) return {worker};
  const bool patient =
      may_spin && runtime.may_spin.load(std::memory_order_relaxed);
  if (!patient || MayStealAgain(hold->stole_at, hold.now())) {
    worker = Steal(hold, &self, patient);
  }
  if (worker == nullptr && patient) worker = Spin(hold, self);
  return worker != nullptr ? Found{worker} : ResumePreempted(hold);
}

}  // namespace baton::internal
