// Starting and stopping the runtime; see also baton/runtime.h.

#ifndef BATON_RUNTIME_ENTRY_LIFECYCLE_H_
#define BATON_RUNTIME_ENTRY_LIFECYCLE_H_

#include <atomic>

#include "runtime/core/worker.h"

namespace baton::internal {

// Starts the runtime if need be, and keeps Shutdown waiting while it lives.
// Does nothing on the runtime's own threads, which Shutdown waits for anyway.
class RuntimeUse {
 public:
  RuntimeUse() {
    if (this_worker == nullptr) Begin();
  }
  ~RuntimeUse() {
    if (users_ != nullptr) users_->fetch_sub(1);
  }
  RuntimeUse(const RuntimeUse&) = delete;
  RuntimeUse& operator=(const RuntimeUse&) = delete;

 private:
  void Begin();

  std::atomic<int>* users_ = nullptr;
};

// Set by the poller, for good. Threads may be left waiting in it, so the
// runtime cannot stop.
extern std::atomic<bool> poller_lost;
inline constexpr char kPollerLostMessage[] =
    "the program closed baton's epoll descriptors while they were in use, so "
    "no Socket works any more; close descriptors before the first Socket is "
    "opened, or after Shutdown";

// Aborts with a message in the child of a fork.
void CheckNotForked();

}  // namespace baton::internal

#endif  // BATON_RUNTIME_ENTRY_LIFECYCLE_H_
