#include "runtime/task/gate.h"

#include <mutex>
#include <utility>

#include "runtime/base/block_pool.h"
#include "runtime/base/probes.h"
#include "runtime/entry/scheduler.h"
#include "runtime/task/group.h"
#include "runtime/task/shard.h"

namespace baton::internal {
namespace {

Job* RunRelay(Job* job);

// Passes on `places`, and those in the list of `shard`, which may be null. The
// caller has the group's lock, and is a member that still counts as unfinished.
RunList Admit(Group* group, Shard* shard, uint32_t places) {
  Gate& gate = *group->gate;
  bool relays = false;
  if (shard != nullptr) {
    shard->ended_lock.lock();
    EndedList ended = std::exchange(shard->before_relay, {});
    places += ended.size();
    relays = gate.uses_relays && places != 0 && places < gate.held.size();
    if (relays) ++shard->relays;
    shard->ended_lock.unlock();
    std::move(ended).Reap(group);
  }
  RunList admitted;
  for (; places != 0 && gate.held.size() != 0; --places) {
    PrefetchBlock(gate.held.front(group->priority));
    auto* member = static_cast<Task*>(gate.held.Pop());
    if (relays && places == 1) {
      member->run = &RunRelay;
      member->shard = shard;
      shard->relay_kind.store(member->kind, std::memory_order_relaxed);
    }
    admitted.Push(member);
  }
  return admitted;
}

void PassOnIfLastRelay(Shard* shard) {
  const NoSignal no_signal;
  {
    const std::lock_guard guard(shard->ended_lock);
    if (--shard->relays != 0 || shard->before_relay.size() == 0) return;
  }
  shard->group->lock.lock();
  const RunList admitted = Admit(shard->group, shard, 0);
  shard->group->lock.unlock();
  LaunchAdmitted(admitted);
}

Job* RunRelay(Job* job) {
  PassOnIfLastRelay(std::exchange(static_cast<Task*>(job)->shard, nullptr));
  return RunMember(job);
}

}  // namespace

bool EndBeforeRelay(Group* group, Task* task) {
  Shard* shard = ShardHere(group);
  // A relay that is withheld is slow to start. That is unlikely if the slot
  // withholds nothing, and has just run a job of the relay's kind.
  if (shard == nullptr || !HoldsSlotWithoutBacklog()) return false;
  const std::lock_guard guard(shard->ended_lock);
  return shard->relays != 0 &&
         shard->relay_kind.load(std::memory_order_relaxed) == task->kind &&
         shard->before_relay.End(task);
}

RunList PassPlacesOn(Group* group) { return Admit(group, ShardHere(group), 1); }

void LaunchAdmitted(RunList admitted) {
  while (auto* member = static_cast<Task*>(admitted.Pop())) {
    BATON_PROBE(admit, member->id);
    Submit(member, /*behind=*/true);
  }
}

}  // namespace baton::internal
