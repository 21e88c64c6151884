// The threads that carry fibers. One that has no fiber sleeps in the cache of
// the slot it last held, still pinned there.
//
// No slot ever waits for a thread to be created, since pthread_create can need
// a lock that a preempted fiber holds. A job that finds no thread is deferred,
// and the spawner (spawner.h) is told.

#ifndef BATON_RUNTIME_SCHED_THREAD_POOL_H_
#define BATON_RUNTIME_SCHED_THREAD_POOL_H_

#include <atomic>

#include "baton/internal/lock.h"
#include "runtime/sched/runnable.h"
#include "runtime/sched/slot.h"
#include "runtime/sched/worker.h"

namespace baton::internal {

inline constexpr char kWorkerName[] = "baton-fiber";

// Any thread, with preemption held off.
class ThreadPool {
 public:
  // A thread without a fiber, if possible one that is pinned for `slot`.
  Worker* Take(Slot& slot);
  // Caches the caller, which must next wait for its permit. `slot` is null for
  // a new thread.
  void Put(Worker& self, Slot* slot);
  // Moves the slot's standby (see sentinel.h), which Put fills, to its cache.
  void DismissStandby(Slot& slot);
  int idle() const;

  // Keeps a queue entry until there is a thread. A joiner may still claim it.
  void Defer(Job* entry);
  // The same for a job that a joiner has claimed. Those go first, the latest
  // first, and the spawner may exceed its limit for them.
  void DeferClaimed(Job* job);
  // Returns a deferred job that may start, claimed, or null.
  Job* TakeDeferred();

  bool has_deferred() const {
    return deferred_.load(std::memory_order_relaxed) != 0;
  }
  bool has_urgent() const {
    return urgent_.load(std::memory_order_relaxed) != nullptr;
  }
  bool DeferredMayStart() const {
    return has_deferred() && (has_urgent() || HasRoom());
  }
  bool CanStartDeferred() const { return DeferredMayStart() && idle() != 0; }

  // Whether a job that nobody joins may start. The threads that joins took
  // beyond the limit are not for those.
  bool HasRoom() const;
  int limit() const { return limit_.load(std::memory_order_relaxed); }
  void set_limit(int limit) { limit_.store(limit, std::memory_order_relaxed); }

  WorkerList& spares() { return spares_; }

 private:
  void Announce(Slot* slot) const;

  alignas(64) std::atomic<int> limit_{0};
  std::atomic<int64_t> deferred_{0};
  std::atomic<Job*> urgent_{nullptr};
  Lock lock_;  // For the last two and the next.
  RunList entries_;
  WorkerList spares_;  // Never pinned so far.
};

extern constinit ThreadPool thread_pool;

}  // namespace baton::internal

#endif  // BATON_RUNTIME_SCHED_THREAD_POOL_H_
