#include "runtime/sched/enqueue.h"

#include "runtime/core/runtime.h"
#include "runtime/core/slot_table.h"
#include "runtime/core/thread_pool.h"
#include "runtime/core/wake.h"
#include "runtime/policy/params.h"
#include "runtime/sched/choose.h"
#include "runtime/sched/dispatch.h"

namespace baton::internal {
namespace {

// The caller is busy on the CPU of `near`, so another slot should take the job.
// Should none do so, the watchdog of `near` starts it.
void EnqueueFromOutside(Slot& near, Runnable* job) {
  if (near.queues.of(job->priority).jobs.PushBehind(job)) {
    near.counters.Add(Counter::kRseqPushes);
  }
  Chaos();
  Fence();
  if (near.state() != SlotState::kIdle) return Cover(near);
  Offer(near);
  const int64_t now = kernel::Now();
  near.fed_at.store(now, std::memory_order_relaxed);
  WakeWatchdogBy(near, now + kLazyPeriod);
}

void SendHome(Worker& worker) {
  Slot& home = HomeOf(worker);
  Push(home, &worker);
  Announce(home);
}

void EnqueueAsHolder(Slot& slot, const Worker& self, Runnable* item,
                     bool behind) {
  const auto is_foreign = [&](Runnable* one) {
    return !one->is_job && static_cast<Worker*>(one)->slot != &slot;
  };
  // A fiber whose runs are brief is about to wait, and its slot will be free
  // sooner than another could wake. If we are wrong the watchdog offers it.
  if (self.brief || !is_foreign(item)) {
    const auto others_wait = [&] {
      return slot.queues.HasNew() || thread_pool.has_deferred();
    };
    if (item->priority != self.priority || (behind && others_wait())) {
      Push(slot, std::exchange(item, {}));
    } else {
      item = slot.queues.next.Put(item, !self.brief);
    }
    if (item != nullptr && !is_foreign(item)) {
      Push(slot, std::exchange(item, {}));
    }
    Announce(slot);
  }
  if (item != nullptr) SendHome(*static_cast<Worker*>(item));
}

}  // namespace

Slot& CallersSlot() {
  if (Collector::current != nullptr) return *Collector::current;
  return this_worker != nullptr ? HomeOf(*this_worker) : SlotOfThisCpu();
}

void Enqueue(Slot& near, Runnable* item, bool behind) {
  const Worker* self = this_worker;
  if (Collector::current != nullptr) return Push(near, item);
  if (self != nullptr && self->slot == &near && HoldsSlot(*self)) {
    return EnqueueAsHolder(near, *self, item, behind);
  }
  if (!item->is_job) return SendHome(*static_cast<Worker*>(item));
  EnqueueFromOutside(near, item);
}

void EnqueueClaimed(Slot& near, Job* job) {
  thread_pool.DeferClaimed(job);
  Announce(near);
}

}  // namespace baton::internal
