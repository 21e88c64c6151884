#include "runtime/sched/thread_pool.h"

#include <mutex>

#include "runtime/sched/enqueue.h"
#include "runtime/sched/polling.h"
#include "runtime/sched/runtime.h"
#include "runtime/sched/spawner.h"

namespace baton::internal {

namespace {

void AskForThread() {
  WakeSpawner();
  // A worker that sleeps in the poller is free, though in no cache.
  runtime.idle.Fence();
  InterruptPoller();
}

}  // namespace

constinit ThreadPool thread_pool;

Worker* ThreadPool::Take(Slot& slot) {
  if (Worker* worker = slot.cache.PopBack()) return worker;
  Worker* worker = spares_.PopBack();
  for (Slot* other : runtime.slots()) {
    if (worker != nullptr) break;
    worker = other->cache.PopFront();
  }
  for (Slot* other : runtime.slots()) {
    if (worker != nullptr) break;
    worker = other->standby.exchange(nullptr);
  }
  if (worker != nullptr) WantSpares();
  return worker;
}

void ThreadPool::Put(Worker& self, Slot* slot) {
  Worker* vacant = nullptr;
  if (slot == nullptr ||
      !slot->sentinel_wanted.load(std::memory_order_relaxed) ||
      !slot->standby.compare_exchange_strong(vacant, &self)) {
    (slot != nullptr ? slot->cache : spares_).PushBack(&self);
  }
  Announce(slot);
}

void ThreadPool::DismissStandby(Slot& slot) {
  if (Worker* worker = slot.standby.exchange(nullptr)) {
    slot.cache.PushBack(worker);
    Announce(&slot);
  }
}

void ThreadPool::Announce(Slot* slot) const {
  // Pairs with the fence before a slot's last look at CanStartDeferred.
  runtime.idle.Fence();
  if (has_deferred()) WakeSlot(slot);
}

bool ThreadPool::HasRoom() const {
  if (runtime.threads.load(std::memory_order_relaxed) <= limit()) return true;
  const uint64_t finished = runtime.Total(Counter::kFinished);
  return runtime.Total(Counter::kStarted) - finished <
         static_cast<uint64_t>(limit());
}

int ThreadPool::idle() const {
  int count = spares_.size();
  for (const Slot* slot : runtime.slots()) {
    count += slot->cache.size();
    if (slot->standby.load(std::memory_order_relaxed) != nullptr) ++count;
  }
  return count;
}

void ThreadPool::Defer(Job* entry) {
  lock_.lock();
  entries_.Push(entry);
  const bool first = deferred_.fetch_add(1) == 0;
  lock_.unlock();
  if (first) AskForThread();
}

void ThreadPool::DeferClaimed(Job* job) {
  lock_.lock();
  job->next_urgent = urgent_.exchange(job, std::memory_order_relaxed);
  deferred_.fetch_add(1);
  lock_.unlock();
  AskForThread();
}

Job* ThreadPool::TakeDeferred() {
  const std::lock_guard guard(lock_);
  if (Job* job = urgent_.load(std::memory_order_relaxed)) {
    urgent_.store(job->next_urgent, std::memory_order_relaxed);
    deferred_.fetch_sub(1, std::memory_order_relaxed);
    return job;
  }
  if (!HasRoom()) return nullptr;
  while (auto* job = static_cast<Job*>(entries_.Pop())) {
    deferred_.fetch_sub(1, std::memory_order_relaxed);
    if (job->ClaimEntry()) return job;
  }
  return nullptr;
}

}  // namespace baton::internal
