// The record of a thread that carries fibers, in parts by who writes them.
// Records are reused and never freed, so a stale pointer to one is safe to
// read.

#ifndef BATON_RUNTIME_CORE_WORKER_H_
#define BATON_RUNTIME_CORE_WORKER_H_

#include <sys/types.h>

#include <atomic>
#include <cstdint>

#include "baton/internal/list.h"
#include "baton/internal/wait.h"
#include "kernel_shim/permit.h"
#include "kernel_shim/thread.h"
#include "runtime/base/check.h"
#include "runtime/base/runnable.h"
#include "runtime/core/pulse.h"

namespace baton::internal {

class Slot;

// For stats and dumps; the scheduler decides nothing by it. Other processes
// read the numbers, so only append.
enum class FiberState : uint8_t {
  kNone,       // The thread has no fiber.
  kRunning,    // With a slot.
  kRunnable,   // Queued for one.
  kWaiting,    // In one of baton's waits; see `reason`.
  kPreempted,  // Queued for a slot, having used up its time slice.
  kBlocking,   // In a BlockingRegion.
  kRetaken,    // Loose: its slot was taken while it blocked or overran.
};

// Written by whoever took the worker from a queue or a cache, who then resumes
// its permit. From then on it is the thread's own.
struct Assignment {
  // What to do for want of a job.
  enum class Errand : uint8_t { kCoverSlot, kTrimStack, kRetire };

  Job* job = nullptr;
  Slot* slot = nullptr;  // That it holds, last held or is sent to. Never null.
  // The slot's word for its run, even once it is loose. Zero between runs.
  std::atomic<uint64_t> run{0};
  std::atomic<uintptr_t> kind{0};    // Of `job`, which others may not read.
  std::atomic<bool> arrived{false};  // The thread has woken for that run.
  int64_t run_start = 0;
  int64_t arrived_at = 0;    // The same, or when its thread then woke.
  bool out_of_turn = false;  // See Order::out_of_turn.
  Errand errand = Errand::kCoverSlot;
};

// Written by the thread alone.
struct ThreadState {
  bool brief = false;          // The fiber's last run was very short.
  bool was_preempted = false;  // Since it last waited.
  bool stack_used = false;
  bool demoted = false;  // For good, so it carries only background fibers.
  int blocking_regions = 0;
  uint32_t signals_awaited = 0;
  std::atomic<bool> searching{false};  // It holds a slot, though it is queued.
};

// Written by the thread, or by whoever queues it or takes its slot.
struct Shown {
  void Show(FiberState new_state, int64_t now) {
    state.store(new_state, std::memory_order_relaxed);
    since.store(now, std::memory_order_relaxed);
  }

  std::atomic<uint64_t> fiber_id{0};
  std::atomic<FiberState> state{FiberState::kNone};
  std::atomic<WaitReason> reason{WaitReason::kNone};
  std::atomic<Pulse::Reading> seen{Pulse::kUnknown};  // While it is loose.
  std::atomic<int64_t> since{0};                      // When `state` began.
  std::atomic<const void*> awaited_lock{nullptr};  // While it sleeps for one.
  std::atomic<int64_t> ended_at{0};  // Its last fiber, while RunIsTraced.
};

// Between the thread and the watchdog of its slot.
struct StopRequest {
  std::atomic<uint64_t> run_to_stop{0};
  std::atomic<bool> attention{false};      // See PreemptionState.
  std::atomic<bool> answered{false};       // The SIGURG handler has run.
  std::atomic<uint32_t> signals_begun{0};  // See AwaitSignals.
  std::atomic<uint32_t> signals_done{0};
};

// Under the lock of its slot's LooseSet while it is there, and otherwise the
// thread's own.
struct LongRun {
  Pulse pulse;
  int64_t first_cpu_time = 0;  // Its clock, when it became loose.
  bool lost_young = false;     // See LostYoung.
  bool computes = false;       // It has been counted as preempted.
  int64_t kernel_slice = 0;    // Zero unless it has been lengthened.
  Slot* counted_on = nullptr;  // Whose backlog counts it as open,
  int lane = 0;                // and where.
};

struct alignas(64) Worker : Runnable,
                            Assignment,
                            ThreadState,
                            Shown,
                            StopRequest {
  enum class Park : uint8_t { kAwake, kParked, kUnparked };

  Worker() { is_job = false; }

  uint64_t id() const { return fiber_id.load(std::memory_order_relaxed); }
  pid_t thread_id() const { return tid.load(std::memory_order_relaxed); }

  kernel::Permit permit;
  std::atomic<Park> park{Park::kAwake};
  Links<Worker> links;  // In one list at most.
  LongRun long_run;

  LeafLock thread_lock;  // While it is held the thread cannot end.
  std::atomic<pid_t> tid{0};
  std::atomic<uint32_t> placement{0};  // See placement.h.
  // Its PreemptionState::guards; null if it has no thread.
  const std::atomic<int>* guards ABSL_GUARDED_BY(thread_lock) = nullptr;

  // The spawner's.
  kernel::Thread thread;
  Worker* next_record = nullptr;  // See Runtime::workers.
};

// A locked deque of workers whose size can be read without the lock.
class WorkerList {
 public:
  int size() const { return size_.load(std::memory_order_relaxed); }
  bool empty() const { return size() == 0; }

  void PushBack(Worker* worker) {
    const Guard guard(lock_);
    BATON_CHECK(!worker->links.linked());
    list_.PushBack(worker);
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
    const Guard guard(lock_);
    Worker* worker = list_.Remove(pick(list_));
    if (worker != nullptr) size_.store(size() - 1, std::memory_order_relaxed);
    return worker;
  }

 private:
  LeafLock lock_;
  std::atomic<int> size_{0};
  List<Worker> list_ ABSL_GUARDED_BY(lock_);
};

// Null on a plain thread.
inline BATON_THREAD_LOCAL Worker* this_worker = nullptr;

}  // namespace baton::internal

#endif  // BATON_RUNTIME_CORE_WORKER_H_
