#include "runtime/sched/choose.h"

#include <algorithm>

#include "runtime/sched/block_pool.h"
#include "runtime/sched/enqueue.h"
#include "runtime/sched/runtime.h"
#include "runtime/sched/thread_pool.h"
#include "runtime/sched/watchdog.h"

namespace baton::internal {
namespace {

// Every so many turns the global queue goes first. A prime, so that it falls in
// step with no pattern of the program's.
constexpr uint32_t kGlobalTurn = 61;
constexpr int64_t kRefillLimit = 64;
// How many of a joiner's children to pass over in search of unrelated work.
constexpr int kScanLimit = 64;
constexpr uint32_t kRotationBackOff = 8;  // See Rotate.
constexpr int kMaxExcess = 32;            // See QueueHasTurn.

// Each preempted fiber keeps a thread. Up to this many on a slot is normal;
// more means that the work is long, and is better finished than sliced.
constexpr int kCrowd = 10;
constexpr int kMaxStretch = 4;
constexpr int64_t kSlicesToRelax = 250;

Worker* TakeThread(Slot& slot, Worker& self) {
  return self.can_start_fiber() ? &self : thread_pool.Take(slot);
}

Worker* Assign(Counters& counters, Worker* worker, Job* job) {
  counters.Add(Counter::kStarted);
  worker->job = job;
  worker->out_of_turn = false;
  worker->queued_at = job->queued_at;
  return worker;
}

// A job that starts ahead of waiting joins must not go on to its siblings: that
// would be one more branch for `joins` to hold, and a thread for it.
Worker* OutOfTurn(Worker* worker) {
  if (worker != nullptr &&
      worker->fiber_id.load(std::memory_order_relaxed) == 0) {
    worker->out_of_turn = true;
  }
  return worker;
}

Worker* TakeDeferred(Slot& slot, Worker& self) {
  if (!thread_pool.DeferredMayStart()) return nullptr;
  Worker* worker = TakeThread(slot, self);
  if (worker == nullptr) return nullptr;
  if (Job* job = thread_pool.TakeDeferred()) {
    slot.turn.added = true;  // There may be more, and a slot to run them.
    return Assign(slot.counters, worker, job);
  }
  if (worker != &self) slot.cache.PushBack(worker);
  return nullptr;
}

// Whether the fiber that queued `item` is in a join, and so will get to it in
// depth-first order. A guess, which costs only order if it is wrong.
bool IsAwaited(const Runnable* item) {
  if (!item->is_job) return false;
  const auto* job = static_cast<const Job*>(item);
  return job->spawner != nullptr && !job->stale() &&
         job->spawner->reason.load(std::memory_order_relaxed) ==
             WaitReason::kJoin &&
         job->spawner->fiber_id.load(std::memory_order_relaxed) ==
             job->spawner_id;
}

// Queued work that is no part of a tree being joined.
Worker* TakeUnrelated(Slot& slot, Worker& self) {
  const auto scan = [&](int64_t size, auto pop, auto put_back) -> Worker* {
    for (int passed = 0; size > 0 && passed < kScanLimit; --size) {
      Runnable* item = pop();
      if (item == nullptr) break;
      if (IsAwaited(item)) {
        put_back(item);
        slot.turn.added = true;
        ++passed;
      } else if (Worker* worker = Resolve(slot, self, item)) {
        return worker;
      }
    }
    return nullptr;
  };
  Worker* worker = scan(
      runtime.global.size(), [] { return runtime.global.Pop(); },
      [](Runnable* item) { runtime.global.Push(item); });
  if (worker != nullptr) return worker;
  return scan(
      slot.ring.size(), [&] { return slot.ring.Pop(); },
      [&](Runnable* item) { Push(&slot, item); });
}

// Depth-first order must not starve the rest of a tree, but each relative that
// runs out of turn grows another branch of threads. So they get a turn the more
// rarely, the more branches there are; and, since a turn costs two handoffs,
// the more turns they have had.
Worker* Rotate(Slot& slot, Worker& self) {
  Turn& turn = slot.turn;
  const int64_t depth = slot.joins.size();
  const int64_t pause = depth + std::min(turn.rotations, kRotationBackOff);
  if ((turn.now - turn.rotated_at) / runtime.config->slice < pause * pause) {
    return nullptr;
  }
  turn.rotated_at = turn.now;
  Refill(slot);
  if (++turn.rotations % 2 == 0 && depth > 1) return slot.joins.PopFront();
  // The siblings of a job that a joiner has claimed depend on it.
  const bool urgent = thread_pool.has_urgent();
  Worker* worker = TakeQueued(slot, self);
  return urgent ? worker : OutOfTurn(worker);
}

// The fiber that carries on a tree of joins: `child`, or a parent whose child
// has just ended. If there are both, the parent waits where it can be stolen.
Worker* ContinueJoin(Slot& slot, Worker& self, Job* child) {
  Runnable* next = slot.next.Take();
  if (next != nullptr && next == child) {
    child->Unref();
    next = nullptr;
  }
  Worker* parent = nullptr;
  if (next != nullptr && !next->is_job &&
      static_cast<Worker*>(next)->reason.load(std::memory_order_relaxed) ==
          WaitReason::kJoin) {
    parent = static_cast<Worker*>(next);
  } else if (next != nullptr && child == nullptr) {
    slot.next.Put(next, false);
  } else if (next != nullptr) {
    Push(&slot, next);
    slot.turn.added = true;
  }
  if (child == nullptr) return parent;

  Worker* worker = TakeThread(slot, self);
  if (worker == nullptr) {
    thread_pool.DeferClaimed(child);
    return parent;
  }
  if (parent != nullptr) {
    slot.joins.PushBack(parent);
    slot.turn.added = true;
  }
  return Assign(slot.counters, worker, child);
}

// The chain has had its time slice: it queues behind whoever else is there.
void BreakChain(Slot& slot, Worker* joining) {
  Turn& turn = slot.turn;
  turn.chain_start = turn.now;
  Refill(slot);
  if (Runnable* next = slot.next.Take()) {
    Push(&slot, next);
    turn.added = turn.added || slot.ring.size() > 1;
  }
  if (joining != nullptr) slot.joins.PushBack(joining);
}

// Joins and other work take turns, a slice each. But if that other work adds a
// tree of its own to a crowd of them, each with threads, its next turn waits
// for that tree, within a bound.
bool QueueHasTurn(Slot& slot, bool chain_broke) {
  Turn& turn = slot.turn;
  if (!turn.queue_first && !chain_broke) return false;
  const int depth = slot.joins.size();
  const bool deeper = depth > turn.depth_at_queue_turn;
  if (!deeper) turn.queue_delay = 0;
  if ((turn.now - turn.side_since) / runtime.config->slice <=
      turn.queue_delay) {
    return turn.queue_first;
  }
  turn.side_since = turn.now;
  turn.queue_first = !turn.queue_first;
  if (turn.queue_first) {
    turn.depth_at_queue_turn = depth;
    turn.queue_delay = 0;
  } else if (deeper) {
    const int excess = std::clamp(depth - kCrowd, 0, kMaxExcess);
    turn.queue_delay = excess * excess;
  }
  return turn.queue_first;
}

Worker* TakeOwed(Slot& slot) {
  if (slot.turn.owed < SliceOf(slot)) return nullptr;
  Worker* worker = slot.preempted.PopFront();
  if (worker == nullptr) slot.turn.owed = 0;
  slot.turn.on_owed_time = worker != nullptr;
  return worker;
}

Worker* TakeAheadOfJoins(Slot& slot, Worker& self, bool chain_broke) {
  Turn& turn = slot.turn;
  if (Worker* worker = TakeOwed(slot)) return worker;
  const bool joins_wait = !slot.joins.empty();
  if (joins_wait && !QueueHasTurn(slot, chain_broke)) return nullptr;
  Worker* worker = joins_wait ? OutOfTurn(TakeUnrelated(slot, self)) : nullptr;
  if (worker == nullptr) {
    // The queue has not used its turn, so the next comes at once.
    turn.queue_first = false;
    turn.side_since = 0;
    if (joins_wait) worker = Rotate(slot, self);
  }
  return worker;
}

}  // namespace

Worker* Choose(Slot& slot, Worker& self, Job* child) {
  Turn& turn = slot.turn;
  const bool in_slice = turn.now - turn.chain_start < runtime.config->slice;
  Worker* joining = nullptr;
  if (child != nullptr || (!slot.next.empty() && self.can_start_fiber())) {
    joining = ContinueJoin(slot, self, child);
  }
  if (!in_slice) {
    BreakChain(slot, joining);
  } else if (joining != nullptr) {
    return joining;
  } else if (Worker* worker = Resolve(slot, self, slot.next.Take())) {
    return worker;
  }

  Worker* worker = TakeAheadOfJoins(slot, self, !in_slice);
  if (worker != nullptr) {
    turn.added = turn.added || !slot.joins.empty();
  } else if ((worker = slot.joins.PopBack()) != nullptr) {
    return worker;
  } else {
    turn.rotated_at = turn.now;
    turn.rotations = 0;
    worker = TakeQueued(slot, self);
  }
  turn.chain_start = turn.now;
  return worker;
}

Worker* TakeQueued(Slot& slot, Worker& self) {
  Worker* worker = TakeDeferred(slot, self);
  if (worker == nullptr && ++slot.turn.count % kGlobalTurn == 0) {
    worker = Resolve(slot, self, runtime.global.Pop());
  }
  while (worker == nullptr) {
    Runnable* item = slot.ring.Pop();
    if (item == nullptr) {
      item = runtime.global.Pop();
      if (item == nullptr) break;
      Refill(slot);
    }
    PrefetchBlock(slot.ring.Peek());
    worker = Resolve(slot, self, item);
  }
  return worker;
}

Worker* TakePreempted(Slot& slot, Slot& from) {
  Worker* worker = from.preempted.PopFront();
  slot.turn.on_spare_time = worker != nullptr;
  return worker;
}

Worker* Resolve(Slot& slot, Worker& self, Runnable* item) {
  if (item == nullptr || !item->is_job) return static_cast<Worker*>(item);
  auto* job = static_cast<Job*>(item);
  if (job->stale()) {
    job->Unref();
    return nullptr;
  }
  Worker* worker = thread_pool.HasRoom() ? TakeThread(slot, self) : nullptr;
  if (worker == nullptr) {
    thread_pool.Defer(job);
    slot.turn.added = true;  // A thread may have turned up just now.
    return nullptr;
  }
  if (job->ClaimEntry()) return Assign(slot.counters, worker, job);
  if (worker != &self) slot.cache.PushBack(worker);
  return nullptr;
}

bool TakeJobWithoutSlot(Worker& self) {
  Job* job =
      thread_pool.DeferredMayStart() ? thread_pool.TakeDeferred() : nullptr;
  while (job == nullptr) {
    if (!thread_pool.HasRoom()) return false;
    Runnable* item = self.last_slot->ring.Pop();
    if (item == nullptr) {
      runtime.global.Drain(1, [&](Runnable* first) {
        if (first->is_job) item = first;
        return first->is_job;
      });
    }
    if (item == nullptr) return false;
    if (!item->is_job) {
      // It needs a slot, and must not lose its place.
      self.last_slot->joins.PushBack(static_cast<Worker*>(item));
      WakeSlot();
      NudgeWatchdog(*self.last_slot);
      return false;
    }
    if (static_cast<Job*>(item)->ClaimEntry()) job = static_cast<Job*>(item);
  }
  Assign(runtime.shared_counters, &self, job);
  return true;
}

void Refill(Slot& slot) {
  if (runtime.global.empty()) return;
  const int64_t share = runtime.global.size() / runtime.config->slots + 1;
  runtime.global.Drain(std::min(share, kRefillLimit), [&](Runnable* item) {
    return slot.ring.Push(item) == kernel::PushResult::kDone;
  });
  slot.turn.added = true;  // A searcher may have looked while they moved.
}

void EndRun(Slot& slot, bool preempted) {
  Turn& turn = slot.turn;
  // Capped, since the kernel may have kept the fiber off its CPU for long.
  const int64_t length = std::min(
      turn.now - slot.run_start.load(std::memory_order_relaxed), SliceOf(slot));
  const int waiting = slot.preempted.size();
  if (turn.on_spare_time || turn.on_owed_time) {
    turn.owed = std::max<int64_t>(turn.owed - length, 0);
  } else if (preempted && waiting >= kCrowd) {
    turn.stretch = std::min(turn.stretch + 1, kMaxStretch);
    turn.stretched_at = turn.now;
    turn.owed += length * (waiting - kCrowd + 1) / 2;
  } else if (waiting != 0) {
    turn.owed += length / 4;
  }
  // With half the slice, this run would have been preempted too.
  if (!preempted && length > SliceOf(slot) / 2) turn.stretched_at = turn.now;
  turn.on_spare_time = turn.on_owed_time = false;
  if (turn.stretch != 0 &&
      turn.now - turn.stretched_at > kSlicesToRelax * runtime.config->slice) {
    --turn.stretch;
    turn.stretched_at += kSlicesToRelax * runtime.config->slice;
  }
}

int64_t SliceOf(const Slot& slot) {
  return runtime.config->slice << slot.turn.stretch;
}

}  // namespace baton::internal
