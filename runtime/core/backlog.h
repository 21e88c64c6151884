// The jobs that one slot withholds, while others of their kind are open or
// because they are background work. The rules are in policy/admission.h. Any
// thread may call; `joins` is the depth of the slot's stack of joins.

#ifndef BATON_RUNTIME_CORE_BACKLOG_H_
#define BATON_RUNTIME_CORE_BACKLOG_H_

#include <array>
#include <atomic>
#include <cstdint>

#include "runtime/base/check.h"
#include "runtime/base/runnable.h"
#include "runtime/core/worker.h"
#include "runtime/policy/admission.h"

namespace baton::internal {

// Jobs of different classes never hold each other back. Kinds are the addresses
// of aligned objects, so the sums differ.
inline Kind KindOf(const Job& job) {
  return job.kind + static_cast<Kind>(job.priority);
}

class Backlog {
 public:
  // Only while nothing is open or withheld.
  void Reset(int64_t slice);

  int64_t size() const { return size_.load(std::memory_order_relaxed); }
  bool empty() const { return size() == 0; }

  int Opened(Kind kind, int64_t now);
  void Closed(int lane, int64_t ended_at);
  void Mistaken(int lane);
  void Branched(Kind kind, int64_t now);
  int Piled(Kind kind, int64_t now);
  void Unpiled(int lane, int64_t waited);

  // Keeps a queue entry, unless its job may start.
  bool Withhold(Job* entry, int joins, int64_t now) {
    return in_use_.load(std::memory_order_relaxed) &&
           WithholdLocked(entry, joins, now);
  }
  // An entry whose time has come, or null.
  Job* Release(int joins, int64_t now);
  void NotStarted(Kind kind);
  // When there will next be one, or kNever.
  int64_t NextRelease(int joins, int64_t now) {
    if (empty()) return kNever;
    const Guard guard(lock_);
    return admission_.NextRelease(joins, now);
  }

  // The same for background jobs, which must then pass Withhold too.
  void WithholdBackground(Job* entry);
  Job* ReleaseBackground(int64_t now);
  bool BackgroundIsOverdue(int64_t now);
  int64_t NextBackground() {
    if (empty()) return kNever;
    const Guard guard(lock_);
    return background_.empty() ? kNever : admission_.background_due();
  }
  void BackgroundRunBegan(int64_t now);
  void NoBackgroundRunIsFresh();

  // An entry that `thief`, which has no joins, would start; or null.
  Job* StealFor(Backlog& thief, int64_t now);

 private:
  bool WithholdLocked(Job* entry, int joins, int64_t now);
  Job* Pop(RunList& list) ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock_);

  std::atomic<bool> in_use_{false};
  std::atomic<int64_t> size_{0};
  LeafLock lock_;
  Admission admission_ ABSL_GUARDED_BY(lock_);
  std::array<RunList, Admission::kLanes> lanes_ ABSL_GUARDED_BY(lock_);
  RunList background_ ABSL_GUARDED_BY(lock_);
};

}  // namespace baton::internal

#endif  // BATON_RUNTIME_CORE_BACKLOG_H_
