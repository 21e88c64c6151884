// What test builds check: invariants, and the order of the scheduler's locks.

#ifndef BATON_RUNTIME_BASE_CHECK_H_
#define BATON_RUNTIME_BASE_CHECK_H_

#include <cstdint>

#include "absl/base/thread_annotations.h"
#include "baton/internal/export.h"
#include "baton/internal/lock.h"
#include "baton/internal/preemption.h"

namespace baton::internal {

#ifdef NDEBUG
inline constexpr bool kChecked = false;
#else
inline constexpr bool kChecked = true;
#endif

// Aborts, in a build without NDEBUG, unless `condition` holds.
#define BATON_CHECK(condition)                                    \
  (!::baton::internal::kChecked || (condition)                    \
       ? static_cast<void>(0)                                     \
       : ::baton::internal::Fatal("broken invariant in " __FILE__ \
                                  ": " #condition))

// A test program may define this to inject delays where threads race.
[[gnu::weak]] void ChaosPoint();
inline void Chaos() {
  if (ChaosPoint != nullptr) [[unlikely]] {
    ChaosPoint();
  }
}

// A thread takes locks in this order, and at most one of each rank. The locks
// of timer heaps, and of whatever a fiber waits for, come before them all.
enum class Rank : uint8_t {
  kLooseSet,
  kLeaf,  // Queues, the backlog, the thread pool, a worker's placement.
};

// A bit for each. Kept only in test builds.
inline BATON_THREAD_LOCAL unsigned ranks_held = 0;

// A Lock that is never held around code that allocates, logs or waits.
template <Rank kRank>
class ABSL_LOCKABLE RankedLock {
 public:
  void lock() ABSL_EXCLUSIVE_LOCK_FUNCTION() {
    BATON_CHECK(ranks_held < kBit);
    if (kChecked) ranks_held |= kBit;
    lock_.lock();
  }
  void unlock() ABSL_UNLOCK_FUNCTION() {
    lock_.unlock();
    if (kChecked) ranks_held &= ~kBit;
  }

 private:
  static constexpr unsigned kBit = 1U << static_cast<int>(kRank);

  Lock lock_;
};

using LeafLock = RankedLock<Rank::kLeaf>;

// std::lock_guard, with the annotations that libstdc++'s lacks.
template <Rank kRank>
class ABSL_SCOPED_LOCKABLE Guard {
 public:
  explicit Guard(RankedLock<kRank>& lock) ABSL_EXCLUSIVE_LOCK_FUNCTION(lock)
      : lock_(lock) {
    lock_.lock();
  }
  ~Guard() ABSL_UNLOCK_FUNCTION() { lock_.unlock(); }
  Guard(const Guard&) = delete;
  Guard& operator=(const Guard&) = delete;

 private:
  RankedLock<kRank>& lock_;
};

}  // namespace baton::internal

#endif  // BATON_RUNTIME_BASE_CHECK_H_
