// The unbounded FIFO behind a slot's ring. Producers push onto a lock-free
// stack; consumers take all of it at once, under a lock, and reverse it. A
// batch goes straight to the consumers' end, since that lock is cheaper than a
// CAS each.

#ifndef BATON_RUNTIME_CORE_INBOX_H_
#define BATON_RUNTIME_CORE_INBOX_H_

#include <urcu/lfstack.h>

#include <atomic>
#include <cstdint>

#include "absl/functional/function_ref.h"
#include "runtime/base/check.h"
#include "runtime/base/runnable.h"

namespace baton::internal {

class Inbox {
 public:
  // Any thread; never waits.
  void Push(Runnable* item);
  // Any thread. Empties `batch`, which has `count` items.
  void PushBatch(RunList& batch, int64_t count);

  // Any thread. Offers up to `limit` items to `take`, oldest first, and stops
  // at the first that it declines, which stays queued.
  void Drain(int64_t limit, absl::FunctionRef<bool(Runnable*)> take);
  Runnable* Pop();

  // An item counts once its Push has returned, and may be taken before that.
  int64_t size() const { return size_.load(std::memory_order_relaxed); }
  bool empty() const { return size() <= 0; }

 private:
  void MoveArrivals() ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock_);

  alignas(64) __cds_lfs_stack arrivals_{};
  std::atomic<int64_t> size_{0};
  alignas(64) LeafLock lock_;
  RunList list_ ABSL_GUARDED_BY(lock_);
};

}  // namespace baton::internal

#endif  // BATON_RUNTIME_CORE_INBOX_H_
