#include "runtime/core/inbox.h"

#include <cstddef>

#include "absl/base/config.h"

#ifdef ABSL_HAVE_THREAD_SANITIZER
#include <sanitizer/tsan_interface.h>
#endif

namespace baton::internal {

static_assert(offsetof(Runnable, queue_next) == offsetof(cds_lfs_node, next));

void Inbox::Push(Runnable* item) {
#ifdef ABSL_HAVE_THREAD_SANITIZER
  __tsan_release(&arrivals_);  // It cannot see the barrier inside liburcu.
#endif
  cds_lfs_push({&arrivals_}, reinterpret_cast<cds_lfs_node*>(item));
  size_.fetch_add(1, std::memory_order_release);
}

void Inbox::PushBatch(RunList& batch, int64_t count) {
  const Guard guard(lock_);
  MoveArrivals();
  list_.Splice(batch);
  size_.fetch_add(count, std::memory_order_release);
}

void Inbox::MoveArrivals() {
  auto* item = reinterpret_cast<Runnable*>(__cds_lfs_pop_all({&arrivals_}));
#ifdef ABSL_HAVE_THREAD_SANITIZER
  __tsan_acquire(&arrivals_);
#endif
  RunList arrived;
  while (item != nullptr) {
    Runnable* older = item->queue_next;
    arrived.PushFront(item);
    item = older;
  }
  list_.Splice(arrived);
}

void Inbox::Drain(int64_t limit, absl::FunctionRef<bool(Runnable*)> take) {
  if (empty()) return;
  const Guard guard(lock_);
  int64_t taken = 0;
  for (; taken < limit; ++taken) {
    if (list_.empty()) MoveArrivals();
    Runnable* item = list_.Pop();
    if (item == nullptr) break;
    if (!take(item)) {
      list_.PushFront(item);
      break;
    }
  }
  size_.fetch_sub(taken, std::memory_order_relaxed);
}

Runnable* Inbox::Pop() {
  Runnable* result = nullptr;
  Drain(1, [&](Runnable* item) {
    result = item;
    return true;
  });
  return result;
}

}  // namespace baton::internal
