// The record of a thread that can hold a slot: one that carries fibers, or a
// watchdog. Records are reused and never freed, so a stale pointer to one is
// safe to read.

#ifndef BATON_RUNTIME_SCHED_WORKER_H_
#define BATON_RUNTIME_SCHED_WORKER_H_

#include <sys/types.h>

#include <atomic>
#include <cstdint>
#include <mutex>

#include "baton/internal/list.h"
#include "baton/internal/lock.h"
#include "baton/internal/wait.h"
#include "kernel_shim/permit.h"
#include "kernel_shim/thread.h"
#include "runtime/sched/runnable.h"

namespace baton::internal {

struct Slot;

// For stats and dumps; the scheduler decides nothing by it. Other processes
// read the numbers, so only append.
enum class FiberState : uint8_t {
  kNone,       // The thread has no fiber.
  kRunning,    // With a slot.
  kRunnable,   // Queued for one.
  kWaiting,    // In one of baton's waits; see `reason`.
  kPreempted,  // Queued for a slot, having used up its time slice.
  kBlocking,   // In a BlockingRegion.
  kRetaken,    // Its slot was taken while it blocked, or ignored signals.
};

struct alignas(64) Worker : Runnable {
  enum class Park : uint8_t { kAwake, kParked, kUnparked };
  enum class Stack : uint8_t { kTrimmed, kUsed, kToTrim };

  Worker() { is_job = false; }

  bool can_start_fiber() const { return !is_watchdog && job == nullptr; }
  void Show(FiberState new_state, int64_t now) {
    state.store(new_state, std::memory_order_relaxed);
    since.store(now, std::memory_order_relaxed);
  }

  // Set by whoever took this worker from a list or queue, before resuming
  // `permit`. A job with no grant starts without a slot; with none of the
  // three, the thread trims its stack if asked to, and otherwise retires.
  std::atomic<Slot*> grant{nullptr};
  Job* job = nullptr;
  bool out_of_turn = false;  // Of `job`; see choose.cc.
  uint64_t suspect = 0;      // A run on `last_slot` to retake.
  kernel::Permit permit;

  std::atomic<Park> park{Park::kAwake};
  std::atomic<bool> attention{false};  // See PreemptionState.
  std::atomic<bool> answered{false};   // The SIGURG handler has run.
  std::atomic<bool> searching{false};  // It still holds a slot, though queued.
  std::atomic<uint32_t> signals_begun{0};  // See AwaitSignals.
  std::atomic<uint32_t> signals_done{0};
  Links<Worker> links;  // In one WorkerList at most.

  // The thread's own.
  Slot* slot = nullptr;       // Null once it knows that it has none.
  Slot* last_slot = nullptr;  // Never null.
  uint64_t word = 0;          // The slot's word while this fiber runs.
  bool scheduling = false;    // Looking for work, with `slot` its own.
  bool brief = false;         // The fiber's last run was very short.
  bool has_slept = true;      // Since `sleeps` was brought up to date.
  int blocking_regions = 0;
  uint32_t signals_awaited = 0;
  int64_t turn_left = 0;  // Zero unless preempted since it last waited.

  // Written by the thread, read by anyone.
  std::atomic<pid_t> tid{0};
  std::atomic<uint64_t> sleeps{0};  // Voluntary switches, as of some past time.
  std::atomic<uint64_t> fiber_id{0};
  std::atomic<FiberState> state{FiberState::kNone};
  std::atomic<WaitReason> reason{WaitReason::kNone};
  std::atomic<int64_t> since{0};  // When `state` began.

  Lock placement_lock;
  std::atomic<uint32_t> placement{0};  // See placement.h.

  bool is_watchdog = false;
  Stack stack = Stack::kTrimmed;  // Passes through the caches with the worker.
  kernel::Thread thread;
  Worker* next_record = nullptr;  // See Runtime::workers.
};

// A locked deque of workers whose size can be read without the lock.
class WorkerList {
 public:
  int size() const { return size_.load(std::memory_order_relaxed); }
  bool empty() const { return size() == 0; }

  void PushBack(Worker* worker) {
    const std::lock_guard guard(lock_);
    list_.PushBack(worker);
    size_.store(size() + 1, std::memory_order_relaxed);
  }
  void PushFront(Worker* worker) {
    const std::lock_guard guard(lock_);
    list_.PushFront(worker);
    size_.store(size() + 1, std::memory_order_relaxed);
  }

  // Null if there is none.
  Worker* PopBack() {
    return Take([](List<Worker>& list) { return list.back(); });
  }
  Worker* PopFront() {
    return Take([](List<Worker>& list) { return list.front(); });
  }

  // Removes the worker, if any, that `pick` chooses under the lock.
  template <class Pick>
  Worker* Take(Pick pick) {
    if (empty()) return nullptr;
    const std::lock_guard guard(lock_);
    Worker* worker = list_.Remove(pick(list_));
    if (worker != nullptr) size_.store(size() - 1, std::memory_order_relaxed);
    return worker;
  }

 private:
  Lock lock_;
  std::atomic<int> size_{0};
  List<Worker> list_;
};

// Null on a plain thread.
extern BATON_THREAD_LOCAL Worker* this_worker;
// The thread was a worker, and is running its thread_local destructors.
extern BATON_THREAD_LOCAL bool has_retired;

}  // namespace baton::internal

#endif  // BATON_RUNTIME_SCHED_WORKER_H_
