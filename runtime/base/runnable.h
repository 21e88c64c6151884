// What a run queue holds: a fiber that has not started (a Job), or the thread
// of one that has (a Worker). Either is in at most one run queue at a time.

#ifndef BATON_RUNTIME_BASE_RUNNABLE_H_
#define BATON_RUNTIME_BASE_RUNNABLE_H_

#include <atomic>
#include <cstdint>
#include <utility>

#include "baton/priority.h"

namespace baton::internal {

struct Runnable {
  Runnable* queue_next = nullptr;  // First, since it is also an lfstack node.
  int64_t queued_at = 0;           // Zero unless this wait is being timed.
  bool is_job = true;
  Priority priority = Priority::kNormal;  // Never kInherit.
};

// Lives in a block from block_pool.h. A joiner may claim a job that is still
// queued; the entry it leaves behind is *stale*, keeps the block alive, and is
// dropped by whoever comes across it.
struct Job : Runnable {
  enum class Stage : uint8_t { kHeld, kQueued, kClaimed };

  // Wins the right to run it. Pairs with the release in Submit.
  bool Claim() {
    Stage expected = Stage::kQueued;
    return stage.load(std::memory_order_relaxed) == expected &&
           stage.compare_exchange_strong(expected, Stage::kClaimed,
                                         std::memory_order_acquire,
                                         std::memory_order_relaxed);
  }
  // The same for one who took it from a queue, and drops that reference.
  bool ClaimEntry() {
    const bool won = Claim();
    Unref();
    return won;
  }
  bool stale() const {
    return stage.load(std::memory_order_relaxed) == Stage::kClaimed;
  }

  // Frees the block with the last reference. Safe in scheduler code.
  void Unref();

  std::atomic<Stage> stage{Stage::kHeld};
  std::atomic<uint32_t> refs{1};

  // Runs the fiber. It calls EndFiber, and returns a claimed job that should
  // run next, or null.
  Job* (*run)(Job*) = nullptr;

  uint64_t id = 0;             // From 1; a group has none.
  uintptr_t kind = 0;          // Equal for jobs that run the same code.
  const char* name = nullptr;  // Valid until the fiber ends.
  Job* next_urgent = nullptr;  // See ThreadPool::DeferClaimed.

  // Zero unless it is timed. When it was spawned; once it runs, how long it
  // waited.
  int64_t queue_time = 0;
};

inline bool IsStale(const Runnable* item) {
  return item->is_job && static_cast<const Job*>(item)->stale();
}

// A singly linked FIFO. Not thread-safe.
class RunList {
 public:
  bool empty() const { return head_ == nullptr; }
  Runnable* front() const { return head_; }

  void Push(Runnable* item) { Append(item, item); }
  void Splice(RunList& other) {
    if (!other.empty()) Append(std::exchange(other.head_, {}), other.tail_);
  }
  void PushFront(Runnable* item) {
    if (empty()) tail_ = item;
    item->queue_next = head_;
    head_ = item;
  }
  Runnable* Pop() {
    Runnable* item = head_;
    if (item != nullptr) head_ = item->queue_next;
    return item;
  }

 private:
  void Append(Runnable* first, Runnable* last) {
    last->queue_next = nullptr;
    (empty() ? head_ : tail_->queue_next) = first;
    tail_ = last;
  }

  Runnable* head_ = nullptr;
  Runnable* tail_ = nullptr;
};

}  // namespace baton::internal

#endif  // BATON_RUNTIME_BASE_RUNNABLE_H_
