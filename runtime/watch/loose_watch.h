// The watchdog's round of its slot's loose fibers. One that computes counts as
// open long work, and gets a longer kernel slice so that short work preempts
// it. Each is unpinned when it is first seen, so the kernel may move it.

#ifndef BATON_RUNTIME_WATCH_LOOSE_WATCH_H_
#define BATON_RUNTIME_WATCH_LOOSE_WATCH_H_

#include <cstdint>

#include "runtime/core/slot.h"

namespace baton::internal {

class LooseWatch {
 public:
  explicit LooseWatch(Slot& slot) : slot_(slot) {}

  // Looks at a few.
  void Round(int64_t now);

  // `pulse` has just been taken of `worker`. Ignored if `run` has ended.
  void Record(Worker& worker, uint64_t run, const Pulse& pulse, bool asleep,
              int64_t now);

  struct Sighting {
    Worker* worker = nullptr;  // Null if there is none.
    uint64_t run = 0;
    int64_t run_start = 0;
    Pulse pulse;
  };
  Sighting Oldest(LooseSet::Seen seen);

 private:
  // Returns whether there was one that computes.
  bool Examine(LooseSet::Seen seen, int64_t now);

  Slot& slot_;
  int64_t next_recheck_ = 0;
};

}  // namespace baton::internal

#endif  // BATON_RUNTIME_WATCH_LOOSE_WATCH_H_
