// The fibers that are ready for one slot. Any thread may add or take, and tells
// nobody: that is for wake.h.

#ifndef BATON_RUNTIME_CORE_RUN_QUEUES_H_
#define BATON_RUNTIME_CORE_RUN_QUEUES_H_

#include <array>
#include <atomic>
#include <cstdint>
#include <span>

#include "runtime/core/inbox.h"
#include "runtime/core/ring.h"
#include "runtime/core/worker.h"

namespace baton::internal {

// The fiber that the holder readied last. It runs next, in the same time slice.
// It is private unless *offered*, so that a pair of fibers that take turns stay
// on one CPU and wake nobody.
class RunNext {
 public:
  // Return what was there, or null.
  Runnable* Put(Runnable* item, bool offer) {
    const auto bits = reinterpret_cast<uintptr_t>(item) | (offer ? 1 : 0);
    return Item(bits_.exchange(bits));
  }
  Runnable* Take() { return empty() ? nullptr : Put(nullptr, false); }

  bool empty() const { return bits_.load(std::memory_order_relaxed) == 0; }
  bool offered() const {
    return (bits_.load(std::memory_order_relaxed) & 1) != 0;
  }
  void Offer() {
    uintptr_t bits = bits_.load(std::memory_order_relaxed);
    if (bits != 0) bits_.compare_exchange_strong(bits, bits | 1);
  }
  Runnable* Steal() {
    uintptr_t bits = bits_.load(std::memory_order_relaxed);
    return (bits & 1) != 0 && bits_.compare_exchange_strong(bits, 0)
               ? Item(bits)
               : nullptr;
  }

 private:
  static Runnable* Item(uintptr_t bits) {
    return reinterpret_cast<Runnable*>(bits & ~uintptr_t{1});
  }

  std::atomic<uintptr_t> bits_{0};
};

// Jobs, and fibers that have yielded: a ring, with an inbox for what the ring
// refuses or has no room for.
class JobQueue {
 public:
  using RunRing = Ring<Runnable, 256>;
  using Loot = std::array<Runnable*, RunRing::kHalf>;

  bool empty() const { return ring_.empty() && inbox_.empty(); }
  int64_t size() const { return ring_.size() + inbox_.size(); }
  RunRing& ring() { return ring_; }

  // These two return whether the push went through rseq.

  // For the slot's own work. A full ring spills its older half to the inbox.
  bool PushOwn(Runnable* item);
  // For work from outside, which keeps its order of arrival.
  bool PushBehind(Runnable* item);

  // Null if there is none.
  Runnable* Pop();
  // Moves some of the inbox to the back of the ring, which a slot that feeds
  // itself must do now and then.
  void Refill();
  // Takes half of the ring, or else of the inbox, as far as `loot` has room.
  std::span<Runnable*> Steal(Loot& loot);

 private:
  void Spill();

  RunRing ring_;
  Inbox inbox_;
};

// For the high or the normal class.
struct ClassQueues {
  int64_t size() const { return woken.size() + jobs.size(); }
  bool empty() const { return woken.empty() && jobs.empty() && joins.empty(); }

  WorkerList woken;  // First in, first out.
  WorkerList joins;  // A stack of fibers that resume depth first.
  alignas(64) JobQueue jobs;
};

struct RunQueues {
  // Background jobs pass through the normal queue, on their way to the backlog.
  ClassQueues& of(Priority priority) {
    if (priority != Priority::kHigh) return normal;
    if (!uses_high()) high_in_use.store(true, std::memory_order_relaxed);
    return high;
  }
  WorkerList& woken_of(Priority priority) {
    return priority == Priority::kBackground ? background : of(priority).woken;
  }

  // Until the program first does, nobody looks at the high queues.
  static bool uses_high() {
    return high_in_use.load(std::memory_order_relaxed);
  }
  bool HasHigh() const { return uses_high() && !high.empty(); }
  // Whether work of a higher class is queued.
  bool Outranks(Priority priority) const {
    return priority != Priority::kHigh &&
           (HasHigh() ||
            (priority == Priority::kBackground && !normal.empty()));
  }
  int joins() const { return normal.joins.size() + high.joins.size(); }

  // What another slot could take.
  bool HasStealable() const {
    return next.offered() || !normal.empty() || !background.empty() ||
           !preempted.empty() || HasHigh();
  }
  // Anything but a preempted fiber.
  bool HasNew() const {
    return !next.empty() || !normal.empty() || !background.empty() || HasHigh();
  }

  // Set before the push, and so published by the same fence.
  static inline std::atomic<bool> high_in_use{false};

  RunNext next;
  WorkerList background;  // Woken. First in, first out.
  WorkerList preempted;   // First in, first out.
  ClassQueues normal;
  ClassQueues high;
};

}  // namespace baton::internal

#endif  // BATON_RUNTIME_CORE_RUN_QUEUES_H_
