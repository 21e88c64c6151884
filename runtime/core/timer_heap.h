// A slot's timers, in an intrusive pairing heap: adding one takes constant time
// and no memory.

#ifndef BATON_RUNTIME_CORE_TIMER_HEAP_H_
#define BATON_RUNTIME_CORE_TIMER_HEAP_H_

#include <atomic>
#include <cstdint>

#include "baton/deadline.h"
#include "baton/internal/lock.h"

namespace baton::internal {

class TimerHeap;

struct Timer {
  int64_t when = kNever;
  // Scheduler code, run under the heap's lock. Returns a later time at which to
  // fire again, or kNever.
  int64_t (*fire)(Timer*) = nullptr;

  // Stops it. Afterwards `fire` has returned, or will not be called. The caller
  // holds off preemption.
  void Stop();

  TimerHeap* heap = nullptr;  // Where it was added; the rest is under its lock.
  Timer* child = nullptr;
  Timer* sibling = nullptr;
  Timer** link = nullptr;  // What points to this timer; null once it is out.
};

// Any thread may call these, with preemption held off.
class TimerHeap {
 public:
  void Add(Timer* timer);
  void Remove(Timer* timer);

  void FireDue(int64_t now) {
    while (earliest() <= now) FireOne(now);
  }
  int64_t earliest() const { return earliest_.load(std::memory_order_relaxed); }

 private:
  void FireOne(int64_t now);
  void Insert(Timer* timer);
  void Unlink(Timer* timer);
  void SetRoot(Timer* root);
  void Publish();

  std::atomic<int64_t> earliest_{kNever};
  Lock lock_;
  Timer* root_ = nullptr;
};

}  // namespace baton::internal

#endif  // BATON_RUNTIME_CORE_TIMER_HEAP_H_
