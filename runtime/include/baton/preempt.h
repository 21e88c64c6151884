// A fiber loses its slot if it blocks in the kernel, or computes for longer
// than its time slice while others wait; sooner, once that is frequent. By
// default it then runs on as an ordinary thread. Neither needs help from the
// program. This header is for code that wants a say:
//
//   {
//     baton::BlockingRegion region;  // others run at once, with no detection
//     fsync(fd);
//   }
//
// On a plain thread all of it is harmless.

#ifndef BATON_PREEMPT_H_
#define BATON_PREEMPT_H_

#include "baton/internal/export.h"
#include "baton/internal/preemption.h"

namespace baton {

// Lets the fibers that are ready on this slot run first.
BATON_API void Yield();

// Gives up the slot if the watchdog has asked for that; otherwise costs two
// loads. Long loops need it only under Preemption::kCooperative.
inline void Checkpoint() { internal::AttendIfAsked(); }

// While it lives the fiber is an ordinary thread: it has no slot, runs on all
// of the process's CPUs and gets no SIGURG. Threads and processes started
// meanwhile inherit no pin. Regions nest, and baton calls work inside them. The
// destructor waits for a slot.
class [[nodiscard]] BATON_API BlockingRegion {
 public:
  [[nodiscard]] BlockingRegion();
  ~BlockingRegion();
  BlockingRegion(const BlockingRegion&) = delete;
  BlockingRegion& operator=(const BlockingRegion&) = delete;
};

// Puts off preemption until the outermost guard ends. The fiber still gives up
// its slot if it waits, yields or blocks.
class [[nodiscard]] NoPreempt {
 public:
  [[nodiscard]] NoPreempt() { internal::AddGuards(1); }
  ~NoPreempt() {
    internal::AddGuards(-1);
    Checkpoint();
  }
  NoPreempt(const NoPreempt&) = delete;
  NoPreempt& operator=(const NoPreempt&) = delete;
};

}  // namespace baton

#endif  // BATON_PREEMPT_H_
