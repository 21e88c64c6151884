// A group begins as one node, whose children are its members. Once slots
// contend for its lock it grows a shard for each (shard.h).
//
// The group lends *places* to shards, and its `unfinished` counts its own
// members and all places on loan. So that count is never less than the number
// of members, and a shard with a spare place can start one without asking. A
// member that ends leaves its place with its shard. There are two reasons to
// know the true number, and each raises a flag and then *recalls* the spare
// places from all shards:
//
// - A join (`joiners`). While it lasts, a shard's last member returns the rest,
//   so it must not end through `Shard::ended`; see `Shard::crowded`.
// - No place is left to lend (`scarce`). Until a good part of the limit is free
//   again, every member returns its own place, and new ones are the group's own
//   children. So they are held in one queue (gate.h).
//
// The flags are relaxed. A recall takes both locks of each shard that has
// places, and a member that ends reads the flags under one of those: either the
// recall finds its place, or it sees the flag.
//
// Lock order: a member, the group, a shard's node, that shard's `ended_lock`.

#include "runtime/task/group.h"

#include <algorithm>
#include <bit>
#include <memory>
#include <mutex>
#include <new>
#include <span>
#include <utility>

#include "runtime/base/block_pool.h"
#include "runtime/base/probes.h"
#include "runtime/entry/scheduler.h"
#include "runtime/task/meter.h"
#include "runtime/wait/waiter.h"

namespace baton::internal {
namespace {

static_assert(sizeof(Group) <= kBlockSize);

// A shard costs about as much to make as moving a lock between CPUs this often.
constexpr uint32_t kCrossingsPerShard = 8;
// Places are plentiful again when one in this many is free.
constexpr uint32_t kPlentiful = 4;

bool Joining(const Group* group) {
  return group->joiners.load(std::memory_order_relaxed) != 0;
}

bool Scarce(const Group* group) {
  return group->scarce.load(std::memory_order_relaxed);
}

// From here to Borrow, the caller has the group's lock.

void NoteSlot(Group* group) {
  if (group->shards.load(std::memory_order_relaxed) != nullptr) return;
  const auto slot = static_cast<uint16_t>(CurrentSlotIndex());
  if (std::exchange(group->last_slot, slot) == slot) return;
  group->crossings.store(group->crossings.load(std::memory_order_relaxed) + 1,
                         std::memory_order_relaxed);
}

// How many more members could run, counting loans and reservations as members.
int64_t FreePlaces(const Group* group, int32_t reserved) {
  return int64_t{group->max_running} - reserved -
         group->unfinished.load(std::memory_order_relaxed);
}

// Takes back all places but those of members. Needs the shard's lock too.
void Recall(Shard* shard, WakeList& wake) {
  shard->group->reserved +=
      static_cast<int32_t>(std::exchange(shard->reserved, 0));
  CountDown(shard->group, shard->spare(), wake);
  shard->places = shard->members();
}

void RecallAll(Group* group, WakeList& wake) {
  for (Shard* next = group->borrowers.front(); next != nullptr;) {
    Shard* shard = std::exchange(next, group->borrowers.After(next));
    const std::lock_guard guard(shard->node->lock);
    shard->Reap();
    Recall(shard, wake);
    if (shard->places == 0) group->borrowers.Remove(shard);
  }
  group->unclaimed_shard = group->borrowers.front();
}

void DeclareScarce(Group* group, WakeList& wake) {
  if (Scarce(group)) return;
  group->scarce.store(true, std::memory_order_relaxed);
  RecallAll(group, wake);
}

// Claims a member that is still queued, or returns null.
Job* ClaimMember(Group* group) {
  if (Job* member = ClaimChild(group)) return member;
  while (Shard* shard = group->unclaimed_shard) {
    const std::lock_guard guard(shard->node->lock);
    if (Job* member = ClaimChild(shard->node)) return member;
    group->unclaimed_shard = group->borrowers.After(shard);
  }
  return nullptr;
}

// Needs the shard's lock and a spare place, but not the group's lock.
void AddToShard(Shard* shard, Task* task) {
  task->shard = shard;
  Link(task, shard->node);
  shard->AddMembers(1);
  ++shard->accepted;
  // A Cancel that others have seen may not have reached this shard yet.
  if (const int8_t why =
          shard->group->cancelled.load(std::memory_order_acquire)) {
    task->cancelled.store(why, std::memory_order_relaxed);
  }
}

// Adds `task` to `shard`, unless places are scarce. A loan at most doubles what
// the shard has, so that few places lie unused when there are many shards.
bool Borrow(Shard* shard, Task* task, WakeList& wake) {
  Group* group = shard->group;
  const auto free = [&] {
    return FreePlaces(group, std::max(group->reserved, 0));
  };
  if (free() <= 0) DeclareScarce(group, wake);
  if (Scarce(group)) {
    if (free() <= group->max_running / kPlentiful) return false;
    group->scarce.store(false, std::memory_order_relaxed);
  }
  const std::lock_guard guard(shard->node->lock);
  if (shard->spare() == 0) {
    const auto loan = static_cast<uint32_t>(
        std::min<int64_t>(std::clamp(shard->places, 1U, kBatch), free()));
    shard->places += loan;
    group->unfinished.fetch_add(loan, std::memory_order_relaxed);
    if (!shard->links.linked()) group->borrowers.PushBack(shard);
  }
  AddToShard(shard, task);
  return true;
}

// Returns false if the group holds the task.
bool AddMember(Group* group, Task* task) {
  const NoSignal no_signal;
  const bool bounded = group->max_held != 0;
  if (Shard* shard = ShardHere(group)) {
    const std::lock_guard guard(shard->node->lock);
    if ((bounded ? shard->reserved : shard->spare()) != 0) {
      if (bounded) --shard->reserved;
      AddToShard(shard, task);
      return true;
    }
  }
  Locked locked(group->lock);
  if (bounded) --group->reserved;
  if (Shard* shard = ShardHere(group); shard == nullptr) {
    NoteSlot(group);
  } else if (Borrow(shard, task, locked)) {
    return true;
  }
  Link(task, group);
  if (group->gate != nullptr) ++group->gate->accepted;
  const uint32_t others = group->unfinished.load(std::memory_order_relaxed);
  group->unfinished.store(others + 1, std::memory_order_relaxed);
  if (others < group->max_running) return true;
  group->gate->held.Push(task);
  BATON_PROBE(hold, task->id, group->name, group->max_running);
  return false;
}

// The three ways for a member to end, cheapest first. The caller has its lock,
// which they release if they succeed. While the group is being joined, the
// thread goes on to a `sibling`, unless that is null. This keeps the tree of
// started fibers narrow.

// Leaves the member to be reaped, unless it is time to reap.
bool EndLater(Shard* shard, Task* task) {
  const std::lock_guard guard(shard->ended_lock);
  return (shard->crowded || !Joining(shard->group)) && !Scarce(shard->group) &&
         shard->ended.End(task);
}

// Fails if the group needs the place back.
bool EndInShard(Shard* shard, Task* task, bool reap, Job** sibling) {
  shard->node->lock.lock();
  reap ? shard->Reap() : shard->ReapIfFew();
  const bool joining = Joining(shard->group);
  if (Scarce(shard->group) || (joining && shard->members() == 1)) {
    shard->node->lock.unlock();
    return false;
  }
  if (EndFiber() && joining && sibling != nullptr) {
    *sibling = ClaimChild(shard->node);
  }
  shard->AddMembers(-1);
  ReleaseAndUnlock(task, /*parent_locked=*/true);
  return true;
}

void EndInGroup(Group* group, Task* task, Job** sibling) {
  WakeList wake;
  group->lock.lock();
  const RunList admitted =
      group->gate != nullptr ? PassPlacesOn(group) : RunList();
  if (!admitted.empty()) {
    task->refs.fetch_add(1, std::memory_order_relaxed);
  } else if (EndFiber() && Joining(group) && sibling != nullptr) {
    *sibling = ClaimMember(group);
  }
  if (Shard* shard = task->shard) {
    shard->node->lock.lock();
    shard->ReapIfFew();
    shard->AddMembers(-1);
    Recall(shard, wake);
    group->lock.unlock();
  } else {
    NoteSlot(group);
    CountDown(group, 1, wake);
  }
  ReleaseAndUnlock(task, /*parent_locked=*/true);
  if (!admitted.empty()) {
    // Before EndFiber, or Shutdown could find no fiber left in between.
    this_worker->brief = true;  // No other slot need be woken for the first.
    LaunchAdmitted(admitted);
    EndFiber();
    task->Unref();
  }
}

// A member's `shard` and `parent` do not change until it ends.
Group* GroupOf(const Task* task) {
  return task->shard != nullptr ? task->shard->group
                                : static_cast<Group*>(task->parent);
}

Job* EndMember(Task* task, bool goes_on) {
  DestroyResult(task);
  AddHolds(1);
  task->lock.lock();
  task->unfinished.store(0, std::memory_order_relaxed);
  Group* group = GroupOf(task);
  Job* sibling = nullptr;
  Job** wanted = goes_on ? &sibling : nullptr;
  if (Shard* shard = task->shard) {
    // A slot that stole this member has stolen more. Were it to claim siblings,
    // it would fight the spawner's slot for each.
    const bool stolen = shard != ShardHere(group);
    if (stolen) wanted = nullptr;
    const bool batched = stolen && !Scarce(group);
    if (batched && EndLater(shard, task)) return nullptr;
    if (EndInShard(shard, task, /*reap=*/batched, wanted)) return sibling;
  } else if (group->gate != nullptr && EndBeforeRelay(group, task)) {
    return nullptr;
  }
  EndInGroup(group, task, wanted);
  return sibling;
}

// A node with no code of its own, on which the caller has a hold.
template <class T>
T* NewBranch(Node::Role role) {
  T* node = ::new (AllocateBlock()) T;
  node->role = role;
  node->holds = 1;
  return node;
}

void Plant(Node* node, Node* parent) {
  const Locked locked(parent->lock);
  Link(node, parent);
}

}  // namespace

Group* NewGroup(Node* parent, const GroupOptions& options) {
  CheckNotForked();
  std::unique_ptr<Gate> gate;
  if (options.max_running != UINT32_MAX) {
    gate = std::make_unique<Gate>(
        Gate{.meter = options.meter,
             .uses_relays = options.one_class && options.max_held == 0});
  }
  auto* group = NewBranch<Group>(Node::Role::kGroup);
  group->own_deadline = DeadlineAccess::Nanos(options.deadline);
  group->deadline.store(group->own_deadline, std::memory_order_relaxed);
  group->priority = options.priority;
  group->name = options.name;
  group->max_running = options.max_running;
  group->max_held = options.max_held;
  group->gate = gate.release();
  if (const Task* creator = CurrentTask()) group->creator = creator->id;
  if (parent != nullptr) Plant(group, parent);
  return group;
}

void ReleaseGroup(Group* group) {
  Shard* shards = group->shards.load(std::memory_order_relaxed);
  const std::unique_ptr<Gate> gate(group->gate);
  const NoSignal no_signal;
  group->lock.lock();  // This waits out the last member.
  group->name = nullptr;
  ReleaseAndUnlock(group);
  delete[] shards;
}

void ShardIfContended(Group* group) {
  const uint32_t crossings = group->crossings.load(std::memory_order_relaxed);
  // With a low limit, places would always be scarce.
  if (crossings < kCrossingsPerShard || group->max_running < kBatch ||
      group->shards.load(std::memory_order_relaxed) != nullptr) {
    return;
  }
  if (crossings < kCrossingsPerShard * ShardsWanted()) return;
  // One caller wins, and the others go on without shards meanwhile.
  if (group->crossings.exchange(0, std::memory_order_relaxed) < crossings) {
    return;
  }
  const uint32_t count =
      std::bit_ceil(std::max<uint32_t>(ShardsWanted(), SlotCount()));
  std::unique_ptr<Shard[]> shards;
  try {
    shards = std::make_unique<Shard[]>(count);
    for (uint32_t i = 0; i < count; ++i) {
      shards[i].group = group;
      shards[i].node = NewBranch<Node>(Node::Role::kHidden);
      Plant(shards[i].node, group);
    }
  } catch (const std::bad_alloc&) {
    return;  // The group works without them.
  }
  const Locked locked(group->lock);
  if (group->shards.load(std::memory_order_relaxed) != nullptr) return;
  group->shard_mask = static_cast<uint16_t>(count - 1);
  // Release: pairs with the acquire in ShardHere.
  group->shards.store(shards.release(), std::memory_order_release);
}

bool Reserve(Group* group) {
  if (group->max_held == 0) return true;
  if (Shard* shard = ShardHere(group)) {
    const Locked locked(shard->node->lock);
    if (shard->spare() != 0) {
      ++shard->reserved;
      return true;
    }
  }
  Locked locked(group->lock);
  const auto full = [&] {
    return FreePlaces(group, group->reserved) + group->max_held <= 0;
  };
  if (full()) DeclareScarce(group, locked);
  if (full()) return false;
  ++group->reserved;
  return true;
}

void Unreserve(Group* group) {
  if (group->max_held == 0) return;
  const Locked locked(group->lock);
  --group->reserved;
}

void StartMember(Group* group, Task* task) {
  task->detached.store(true, std::memory_order_relaxed);
  task->run = &RunMember;
  if (task->name == nullptr) task->name = group->name;
  TimeIfAsked(task);
  Attach(nullptr, task, group->priority);
  if (AddMember(group, task)) Launch(task);
}

Job* RunMember(Job* job) {
  auto* task = static_cast<Task*>(job);
  if (task->queue_time != 0) {
    const Gate* gate = GroupOf(task)->gate;
    if (gate != nullptr && gate->meter != nullptr && gate->meter->on()) {
      gate->meter->NoteStart(task);
    } else {
      EndTiming(task);
    }
  }
  return RunFiber(task, &EndMember);
}

bool IsIdle(Group* group) {
  if (group->shards.load(std::memory_order_relaxed) != nullptr) {
    Locked locked(group->lock);
    RecallAll(group, locked);
  }
  // Acquire: pairs with the release in CountDown.
  return group->unfinished.load(std::memory_order_acquire) == 0;
}

int WaitForGroup(Group* group, const WaitOptions& options) {
  group->joiners.fetch_add(1, std::memory_order_relaxed);
  {
    Locked locked(group->lock);
    RecallAll(group, locked);
  }
  const int result =
      WaitForChild(WhenFinished(group), options, [](void* source) {
        auto* joined = static_cast<Group*>(static_cast<Node*>(source));
        const std::lock_guard guard(joined->lock);
        return ClaimMember(joined);
      });
  group->joiners.fetch_sub(1, std::memory_order_relaxed);
  return result;
}

Census TakeCensus(Group* group) {
  const Locked locked(group->lock);
  const HeldQueue& held = group->gate->held;
  Census census = {.queued = held.size(), .accepted = group->gate->accepted};
  // The held members are the newest.
  const auto count = [&](const List<Node>& nodes) {
    for (Node* node = nodes.front();
         node != nullptr && node != held.front(group->priority);
         node = nodes.After(node)) {
      if (node->id != 0 &&
          node->unfinished.load(std::memory_order_relaxed) != 0) {
        ++(node->stale() ? census.running : census.queued);
      }
    }
  };
  count(group->children);
  if (Shard* shards = group->shards.load(std::memory_order_relaxed)) {
    for (const Shard& shard : std::span(shards, group->shard_mask + 1)) {
      const std::lock_guard guard(shard.node->lock);
      census.accepted += shard.accepted;
      count(shard.node->children);
    }
  }
  return census;
}

bool RunsInside(Group* group) {
  // The search ends at the group's creator, which is older than the group, so
  // that joining nested scopes takes linear time.
  const auto worth_searching = [group](const Node* node) {
    return node != nullptr && (node->id == 0 || node->id != group->creator);
  };
  Node* node = CurrentTask();
  if (!worth_searching(node)) return false;
  // With a reference to each node, since Detach may cut the path at any time.
  const NoSignal no_signal;
  node->refs.fetch_add(1, std::memory_order_relaxed);
  bool inside = false;
  while (node != nullptr) {
    node->lock.lock();
    // Without holds it has left its parent, which may be gone.
    Node* parent = node->holds != 0 ? node->parent : nullptr;
    inside = parent == group;
    if (inside || !worth_searching(node)) parent = nullptr;
    if (parent != nullptr) parent->refs.fetch_add(1, std::memory_order_relaxed);
    node->lock.unlock();
    std::exchange(node, parent)->Unref();
  }
  return inside;
}

}  // namespace baton::internal
