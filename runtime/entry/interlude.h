#ifndef BATON_RUNTIME_ENTRY_INTERLUDE_H_
#define BATON_RUNTIME_ENTRY_INTERLUDE_H_

#include <cerrno>

#include "baton/internal/preemption.h"

namespace baton::internal {

// Scheduler code in the midst of a program's own: holds off preemption, and
// keeps errno.
class Interlude {
 public:
  Interlude() { AddHolds(1); }
  ~Interlude() {
    errno = errno_;
    AddHolds(-1);
  }
  Interlude(const Interlude&) = delete;
  Interlude& operator=(const Interlude&) = delete;

 private:
  const int errno_ = errno;
};

}  // namespace baton::internal

#endif  // BATON_RUNTIME_ENTRY_INTERLUDE_H_
