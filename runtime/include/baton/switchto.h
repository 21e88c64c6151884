// Directed switching between plain threads, with no scheduler. Each thread has
// one permit: Resume grants it and Wait consumes it.
//
//   namespace switchto = baton::switchto;
//   switchto::Thread first = switchto::Self();
//   std::thread second([&] { switchto::Resume(first); });
//   switchto::Wait();
//
// A permit granted early is remembered; several are not added up. What a thread
// wrote before Resume is visible to the thread whose Wait consumes the permit.
// Nothing here pins: a switch is cheapest when both threads are on one CPU.

#ifndef BATON_SWITCHTO_H_
#define BATON_SWITCHTO_H_

#include <memory>

#include "baton/deadline.h"
#include "baton/internal/export.h"

namespace baton::kernel {
class Permit;
}  // namespace baton::kernel

namespace baton::switchto {

// Names a thread. Copyable, and safe to use after that thread has ended. A
// default Thread names none, and resuming it does nothing.
class Thread {
 public:
  friend bool operator==(const Thread&, const Thread&) = default;

 private:
  friend struct ThreadAccess;
  std::shared_ptr<kernel::Permit> permit_;
};

BATON_API Thread Self();

// Sleeps until the caller has a permit, and consumes it. False means that the
// deadline passed first. Signals never end the wait.
BATON_API bool Wait(Deadline deadline = {});

// Grants `thread` its permit. Makes no system call unless it is waiting.
BATON_API void Resume(const Thread& thread);

// Resume, then Wait.
BATON_API bool Switch(const Thread& thread, Deadline deadline = {});

}  // namespace baton::switchto

#endif  // BATON_SWITCHTO_H_
