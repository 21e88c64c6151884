// A group is a node with no code of its own, which counts its unfinished
// members and may limit them. Scope, Executor and Serve are built on groups.
//
//   Group* group = NewGroup(CurrentNode(), {.deadline = deadline});
//   ShardIfContended(group);
//   StartMember(group, MakeTask(fn));
//   WaitForGroup(group, {.reason = WaitReason::kJoin, .cancellable = false});
//   ReleaseGroup(group);

#ifndef BATON_RUNTIME_TASK_GROUP_H_
#define BATON_RUNTIME_TASK_GROUP_H_

#include <atomic>
#include <cstdint>

#include "baton/deadline.h"
#include "baton/internal/list.h"
#include "baton/internal/wait.h"
#include "baton/priority.h"
#include "runtime/task/gate.h"
#include "runtime/task/shard.h"
#include "runtime/task/task.h"
#include "runtime/wait/node.h"

namespace baton::internal {

struct GroupOptions {
  Deadline deadline = {};
  // These two are for members that have none of their own. The name must
  // outlive the group.
  Priority priority = Priority::kNormal;
  const char* name = nullptr;
  // No member will have a class of its own.
  bool one_class = false;
  // Members beyond `max_running` are held until others have ended.
  // Reserve refuses once `max_held` are held, unless that is zero.
  uint32_t max_running = UINT32_MAX;
  uint32_t max_held = 0;
  // Hears of the start of each member that has a queue_time. It needs a
  // `max_running`, and must outlive the group.
  QueueMeter* meter = nullptr;
};

struct Group : Node {
  // These do not change.
  uint64_t creator = 0;  // The id of the fiber that made it, if one did.
  uint32_t max_running = UINT32_MAX;
  uint32_t max_held = 0;
  Gate* gate = nullptr;  // Null unless it limits its members.

  // The rest is group.cc's, and written under the lock.
  List<Shard> borrowers;  // All shards that have places, and perhaps others.
  Shard* unclaimed_shard = nullptr;  // Where in those a join looks next.
  std::atomic<Shard*> shards{nullptr};
  // Summed with the shards' counts, the reservations. Alone it may be negative.
  int32_t reserved = 0;
  std::atomic<uint32_t> crossings{0};  // How often `last_slot` has changed.
  uint16_t last_slot = 0;
  uint16_t shard_mask = 0;
  std::atomic<bool> scarce{false};
};

// The caller's shard, or null if the group has none.
inline Shard* ShardHere(const Group* group) {
  // Acquire: pairs with the release in ShardIfContended.
  Shard* shards = group->shards.load(std::memory_order_acquire);
  if (shards == nullptr) return nullptr;
  return &shards[CurrentSlotIndex() & group->shard_mask];
}

// `parent` may be null. Cancel the group with Cancel(Node*).
Group* NewGroup(Node* parent, const GroupOptions& options);
// The group must be idle.
void ReleaseGroup(Group* group);

// Gives the group a shard for each slot, if slots have been taking turns at its
// lock and there is memory. Call it ahead of each StartMember, from code that
// may allocate.
void ShardIfContended(Group* group);

// Takes the right to start one member, unless that would exceed `max_held`. If
// there is such a bound, each StartMember needs one, and uses it up.
bool Reserve(Group* group);
void Unreserve(Group* group);

// Makes `task` a member, and launches or holds it. It has no handle: an
// exception that escapes it terminates the program. It is finished only after
// its callable and FiberLocal values are destroyed. This does not allocate, so
// a Poller may call it.
void StartMember(Group* group, Task* task);

// A member's Job::run.
Job* RunMember(Job* job);

// Whether no member is unfinished. If so, all that they wrote is visible.
bool IsIdle(Group* group);

// Waits for that, and meanwhile has the members run depth first. Returns what
// Wait does.
int WaitForGroup(Group* group, const WaitOptions& options);

struct Census {
  uint64_t queued = 0;
  uint64_t running = 0;
  uint64_t accepted = 0;
};

// Counts the members of a group that has a limit and only one class. It visits
// each that is not held, so that starting one need count nothing.
Census TakeCensus(Group* group);

// Whether the caller is a member of `group`, or descends from one, so that
// waiting for the group would never end.
bool RunsInside(Group* group);

}  // namespace baton::internal

#endif  // BATON_RUNTIME_TASK_GROUP_H_
