// When more work arrives than can be done, a queue grows and every answer is
// late. Refusing some work quickly keeps the rest on time:
//
//   return [](baton::Socket& socket) {  // a handler for Serve
//     Request request = ReadRequest(socket);
//     if (baton::Overloaded()) return Reply(socket, 503);
//     return Reply(socket, Handle(request));
//   };
//
// Work is late if it waited longer than the queue_target of its Serve or
// Executor. A queue is overloaded once it has held late work for 20 times
// that target, which lets a burst pass, and until none has been late for as
// long.
//
// Waits are timed only in a program that calls these functions somewhere.

#ifndef BATON_OVERLOAD_H_
#define BATON_OVERLOAD_H_

#include "absl/time/time.h"
#include "baton/internal/export.h"
#include "baton/internal/timing.h"

namespace baton {
namespace internal {

BATON_API absl::Duration OwnQueueWait();
BATON_API bool StartedOverloaded();

}  // namespace internal

// How long the calling fiber waited to start, from Spawn or Schedule. For a
// handler it counts from when the kernel received the oldest unread data on a
// TCP socket, and on others from when baton found the socket readable. Zero on
// a plain thread.
template <class Caller = void>
absl::Duration QueueWait() {
  internal::MayAsk<internal::kQueueWait, Caller>();
  return internal::OwnQueueWait();
}

// Whether the calling handler or task started late from an overloaded queue,
// and so should give a quick refusal. The answer does not change while it runs.
// False in any other fiber, its children included, and on a plain thread.
template <class Caller = void>
bool Overloaded() {
  internal::MayAsk<internal::kOverloaded, Caller>();
  return internal::StartedOverloaded();
}

}  // namespace baton

#endif  // BATON_OVERLOAD_H_
