// Finds a slot's next fiber wherever it is: in its timers and sockets, its own
// queues, or another slot's.

#ifndef BATON_RUNTIME_SCHED_SEARCH_H_
#define BATON_RUNTIME_SCHED_SEARCH_H_

#include <cstdint>

#include "runtime/core/hold.h"

namespace baton::internal {

// While one lives, what the thread readies goes to this slot's queues and
// nobody is told. Its maker must see to the slot afterwards.
class Collector {
 public:
  explicit Collector(Slot& slot) : slot_(slot) { current = &slot; }
  ~Collector() { current = nullptr; }
  Collector(const Collector&) = delete;
  Collector& operator=(const Collector&) = delete;

  void FireTimers(int64_t now) { slot_.timers.FireDue(now); }
  // Without blocking, if followers do not see to it and nobody has polled
  // within `interval`. Returns whether it did.
  bool PollIfDue(int64_t now, int64_t interval);
  // Blocks as Poller::Poll does.
  void Await(int64_t until);

  static inline BATON_THREAD_LOCAL Slot* current = nullptr;

 private:
  Slot& slot_;
};

struct Found {
  Worker* worker = nullptr;
  bool on_spare_time = false;  // A preempted fiber, for lack of others.
};

// For a caller that is no worker or may have locks, so it fires no timer.
Found FindQueued(Hold& hold);

// For the worker `self`. `child` is as for Choose. With `may_spin` it may wait
// a moment for work to come.
Found Search(Hold& hold, Worker& self, Job* child, bool may_spin);

}  // namespace baton::internal

#endif  // BATON_RUNTIME_SCHED_SEARCH_H_
