// The threads that carry fibers. One that has no fiber sleeps in the cache of
// the slot it last held, still pinned there.
//
// No slot ever waits for a thread to be created, since pthread_create can need
// a lock that a preempted fiber holds. A job that finds no thread is deferred,
// and the spawner is told.

#ifndef BATON_RUNTIME_CORE_THREAD_POOL_H_
#define BATON_RUNTIME_CORE_THREAD_POOL_H_

#include <array>
#include <atomic>
#include <cstdint>

#include "runtime/base/check.h"
#include "runtime/base/runnable.h"
#include "runtime/core/runtime.h"

namespace baton::internal {

inline constexpr char kWorkerName[] = "baton-fiber";

// Any thread, with preemption held off.
class ThreadPool {
 public:
  // A thread without a fiber, if possible one that is pinned for `slot`.
  Worker* Take(Slot& slot);
  // `slot` is null for a new thread. Whoever puts one must then see to it that
  // a slot looks at CanStartDeferred.
  void Put(Worker& worker, Slot* slot);
  WorkerList& spares() { return spares_; }
  // Those that have carried a background fiber, and can carry no other kind.
  // Take never returns one, and Put sends them here.
  WorkerList& demoted() { return demoted_; }

  // Keeps a queue entry until there is a thread. A joiner may still claim it.
  void Defer(Job* entry);
  // The same for a job that a joiner has claimed. Those go first, the latest
  // first, and the spawner may exceed its limit for them.
  void DeferClaimed(Job* job);
  // Null if there is none.
  Job* TakeClaimed();
  Job* TakeEntry();  // The oldest of the highest class, mostly.
  Job* TakeBackgroundEntry();

  bool has_deferred() const {
    return deferred_.load(std::memory_order_relaxed) != 0;
  }
  bool has_claimed() const {
    return claimed_.load(std::memory_order_relaxed) != nullptr;
  }
  bool HasEntry(Priority priority);
  uint64_t entries_taken() const {
    return entries_taken_.load(std::memory_order_relaxed);
  }
  // Whether a thread without a fiber could start one.
  bool DeferredMayStart() const {
    return has_deferred() && (has_claimed() || HasRoom());
  }
  // Whether there is such a thread, too.
  bool CanStartDeferred(Slot& slot) {
    return DeferredMayStart() &&
           (!slot.cache.empty() || !spares_.empty() ||
            FindStocked(slot) != nullptr || DemotedCanStart());
  }
  // Not out of turn: at the limit, the spawner replaces a demoted thread that
  // is idle with one that can carry the higher classes.
  bool DemotedCanStart() {
    return !demoted_.empty() && BackgroundIsNext() && HasRoom();
  }

  // Whether a job that nobody joins may start. The threads that joins took
  // beyond the limit are not for those.
  bool HasRoom() const;
  int limit() const { return limit_.load(std::memory_order_relaxed); }
  void set_limit(int limit) { limit_.store(limit, std::memory_order_relaxed); }

 private:
  Slot* FindStocked(const Slot& slot);
  RunList& EntriesOf(Priority priority) ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock_) {
    return entries_[static_cast<int>(priority) - 1];
  }
  RunList& NextEntries() ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock_);
  bool BackgroundIsNext();
  Job* Pop(RunList& entries) ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock_);

  alignas(64) std::atomic<int> limit_{0};
  std::atomic<int64_t> deferred_{0};
  std::atomic<uint64_t> entries_taken_{0};
  std::atomic<Job*> claimed_{nullptr};  // Written under the lock.
  LeafLock lock_;
  std::array<RunList, 3> entries_ ABSL_GUARDED_BY(lock_);
  alignas(64) WorkerList spares_;  // Never pinned so far.
  alignas(64) WorkerList demoted_;
  alignas(64) SlotSet<kSlotLimit> stocked_;  // Their caches have a thread.
};

inline constinit ThreadPool thread_pool;

}  // namespace baton::internal

#endif  // BATON_RUNTIME_CORE_THREAD_POOL_H_
