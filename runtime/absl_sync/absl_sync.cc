// Abseil's Mutex, CondVar and Notification all sleep on a semaphore that each
// thread has, through two weak functions. These replace them, so that a fiber
// parks instead.
//
// The count stays in Abseil's own Waiter, on which other threads sleep as ever.
// A parked fiber is in a table, under its thread's identity, and a post that
// finds it there wakes it and leaves the count alone.

#include <pthread.h>

#include <array>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <memory>

#include "absl/base/config.h"
#include "absl/base/internal/thread_identity.h"
#include "absl/synchronization/internal/create_thread_identity.h"
#include "absl/synchronization/internal/kernel_timeout.h"
#include "absl/synchronization/internal/waiter.h"
#include "absl/time/time.h"
#include "baton/deadline.h"
#include "baton/internal/export.h"
#include "baton/internal/wait.h"

namespace baton::internal {
namespace {

using absl::base_internal::ThreadIdentity;
using absl::synchronization_internal::KernelTimeout;
using StockWaiter = absl::synchronization_internal::Waiter;

struct alignas(64) Bucket {
  Lock lock;
  WaitQueue parked;
  uint64_t stock_posts = 0;  // Those that went to a count.
};

constexpr int kBucketBits = 10;
constinit std::array<Bucket, 1 << kBucketBits> table;

// Only the thread that forks goes on, and another may have had a lock.
[[gnu::constructor]] void EmptyTableAfterFork() {
  pthread_atfork(nullptr, nullptr, [] {
    for (Bucket& bucket : table) std::construct_at(&bucket);
  });
}

Bucket& BucketOf(const ThreadIdentity* identity) {
  constexpr uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;
  return table[reinterpret_cast<uintptr_t>(identity) * kGoldenRatio >>
               (64 - kBucketBits)];
}

void Post(ThreadIdentity* identity) {
  Bucket& bucket = BucketOf(identity);
  Locked locked(bucket.lock);
  WaitNode* node = bucket.parked.front();
  while (node != nullptr && node->operation->value != identity) {
    node = bucket.parked.After(node);
  }
  if (node != nullptr && bucket.parked.ClaimNode(node, locked)) return;
  ++bucket.stock_posts;
  StockWaiter::GetWaiter(identity)->Post();
}

// Takes a post that came before its wait. Finding the count at zero costs a
// system call, so it only looks if that may have changed.
bool TakeEarlyPost(const Operation& operation, WakeList&) {
  static BATON_THREAD_LOCAL uint64_t zero_at = 0;
  const uint64_t posts = static_cast<Bucket*>(operation.source)->stock_posts;
  if (zero_at == posts) return false;
  auto* identity = static_cast<ThreadIdentity*>(operation.value);
  const KernelTimeout past(absl::UnixEpoch());
  if (StockWaiter::GetWaiter(identity)->Wait(past)) return true;
  zero_at = posts;
  return false;
}

Deadline DeadlineOf(KernelTimeout timeout) {
  if (!timeout.has_timeout()) return {};
  return absl::TimeFromTimespec(timeout.MakeAbsTimespec()) -
         absl::FromChrono(std::chrono::system_clock::now());
}

bool Park(ThreadIdentity* identity, KernelTimeout timeout) {
  Bucket& bucket = BucketOf(identity);
  return Wait({&bucket.lock, &bucket.parked, &TakeEarlyPost, &bucket, identity},
              {.reason = WaitReason::kSemaphore,
               .deadline = DeadlineOf(timeout),
               .cancellable = false}) == 0;
}

bool AwaitPost(KernelTimeout timeout) {
  ThreadIdentity* identity =
      absl::synchronization_internal::GetOrCreateCurrentThreadIdentity();
  // By which a thread pool can tell how many of its threads are blocked.
  std::atomic<int>* blocked = identity->blocked_count_ptr;
  if (blocked != nullptr) blocked->fetch_add(1, std::memory_order_relaxed);
  const bool posted = MayPark()
                          ? Park(identity, timeout)
                          : StockWaiter::GetWaiter(identity)->Wait(timeout);
  if (blocked != nullptr) blocked->fetch_sub(1, std::memory_order_relaxed);
  return posted;
}

}  // namespace
}  // namespace baton::internal

extern "C" {

// For the linker's --undefined, which draws this file out of an archive.
BATON_API extern const char baton_absl_sync = 0;

BATON_API void ABSL_INTERNAL_C_SYMBOL(AbslInternalPerThreadSemPost)(
    absl::base_internal::ThreadIdentity* identity) {
  baton::internal::Post(identity);
}

BATON_API bool ABSL_INTERNAL_C_SYMBOL(AbslInternalPerThreadSemWait)(
    absl::synchronization_internal::KernelTimeout timeout) {
  return baton::internal::AwaitPost(timeout);
}

}  // extern "C"
