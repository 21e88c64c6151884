// How a group that limits its members passes their places to those it holds.
//
// A member that ends can do that at once, under the group's lock. With a
// backlog of small tasks, slots would then take turns at that lock. So the last
// member of a batch that a slot admits is its *relay*. Until that starts, a
// member that ends on the slot may skip the group's lock: it adds itself to
// `Shard::before_relay`, and keeps its place. Those places are passed on
// together by the next member there that does take the lock, as when the list
// is full, or else when the last of the slot's relays starts.
//
// So a free place waits only for a relay to start, and never for a member to
// end. That is soon, unless the relay's kind proves long and is withheld
// (policy/admission.h). Up to kBatch places then wait with it.

#ifndef BATON_RUNTIME_TASK_GATE_H_
#define BATON_RUNTIME_TASK_GATE_H_

#include "runtime/base/runnable.h"
#include "runtime/task/held.h"
#include "runtime/task/task.h"

namespace baton::internal {

struct Group;
class QueueMeter;

struct Gate {
  QueueMeter* meter = nullptr;
  // Not with several classes, as a relay would delay members of a higher one;
  // nor with `max_held`, which needs the exact number of members.
  bool uses_relays = false;

  // Under the group's lock.
  alignas(64) HeldQueue held;
  uint64_t accepted = 0;  // Members so far. Shards count their own.
};

// These need preemption held off, and a group that has a gate.

// Ends the calling fiber, `task`, which is the group's own child, and releases
// its lock. Fails unless its place can wait for a relay.
bool EndBeforeRelay(Group* group, Task* task);

// For a member that is ending, and has the group's lock. Returns the held
// members that get its place, and the places in its slot's `before_relay`.
RunList PassPlacesOn(Group* group);

// Launches those. It may make system calls, so release the lock first.
void LaunchAdmitted(RunList admitted);

}  // namespace baton::internal

#endif  // BATON_RUNTIME_TASK_GATE_H_
