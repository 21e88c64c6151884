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

  struct Sighting {
    Worker* worker = nullptr;  // Null if there is none.
    uint64_t run = 0;
    Pulse pulse;
  };
  Sighting Oldest(LooseSet::Seen seen);
  // Acts on a pulse that has just been taken, unless that run has ended.
  void Record(const Sighting& one, int64_t now);

 private:
  // Returns whether there was one to look at.
  bool Examine(LooseSet::Seen seen, int64_t now);

  Slot& slot_;
  int64_t next_recheck_ = 0;
};

}  // namespace baton::internal

#endif  // BATON_RUNTIME_WATCH_LOOSE_WATCH_H_
