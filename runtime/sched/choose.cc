#include "runtime/sched/choose.h"

#include "runtime/core/runtime.h"
#include "runtime/core/thread_pool.h"
#include "runtime/policy/takeover.h"

namespace baton::internal {
namespace {

bool IsFree(const Worker* self) {
  return self != nullptr && self->job == nullptr;
}

Worker* TakeThread(Slot& slot, Worker* self) {
  return IsFree(self) ? self : thread_pool.Take(slot);
}

Worker* Assign(Slot& slot, Worker* worker, Job* job, bool out_of_turn) {
  slot.counters.Add(Counter::kStarted);
  worker->job = job;
  worker->kind.store(job->kind, std::memory_order_relaxed);
  worker->fiber_id.store(job->id, std::memory_order_relaxed);
  worker->out_of_turn = out_of_turn;
  worker->queued_at = job->queued_at;
  return worker;
}

Worker* StartClaimed(Slot& slot, Worker* self, Job* job) {
  if (Worker* worker = TakeThread(slot, self)) {
    return Assign(slot, worker, job, false);
  }
  thread_pool.DeferClaimed(job);
  return nullptr;
}

// Starts an entry that has been admitted, on `worker` unless that is null.
Worker* Start(Hold& hold, Worker* self, Worker* worker, Job* entry) {
  if (entry != nullptr && entry->ClaimEntry()) {
    hold->last_kind = entry->kind;
    return Assign(hold.slot(), worker, entry, hold->order.out_of_turn());
  }
  if (worker != self) thread_pool.Put(*worker, &hold.slot());
  return nullptr;
}

// Null if the entry is stale, or has been withheld.
Job* Admit(Hold& hold, Job* entry) {
  Slot& slot = hold.slot();
  if (entry == nullptr) return nullptr;
  if (entry->stale()) {
    entry->Unref();
    return nullptr;
  }
  return slot.backlog.Withhold(entry, slot.queues.joins.size(), hold.now())
             ? nullptr
             : entry;
}

bool CanStartDeferred(Slot& slot, const Worker* self) {
  return IsFree(self) ? thread_pool.DeferredMayStart()
                      : thread_pool.CanStartDeferred(slot);
}

Worker* StartDeferred(Hold& hold, Worker* self) {
  Worker* worker = TakeThread(hold.slot(), self);
  if (worker == nullptr) return nullptr;
  if (Job* job = thread_pool.TakeClaimed()) {
    return Assign(hold.slot(), worker, job, false);
  }
  Job* entry = thread_pool.HasRoom() ? thread_pool.TakeEntry() : nullptr;
  return Start(hold, self, worker, Admit(hold, entry));
}

Worker* StartAdmitted(Hold& hold, Worker* self, Job* entry) {
  if (entry == nullptr) return nullptr;
  Worker* worker =
      thread_pool.HasRoom() ? TakeThread(hold.slot(), self) : nullptr;
  if (worker != nullptr) return Start(hold, self, worker, entry);
  thread_pool.Defer(entry);
  return nullptr;
}

bool IsJoining(const Runnable* item) {
  return item != nullptr && !item->is_job &&
         static_cast<const Worker*>(item)->reason.load(
             std::memory_order_relaxed) == WaitReason::kJoin;
}

// The chain's next fiber: `child`, or else run-next. If that is a parent whose
// child has just ended, and there is a sibling too, the parent waits where it
// can be stolen. Once the chain's slice is over it all goes behind the others.
Worker* ContinueChain(Hold& hold, Worker* self, Job* child) {
  Slot& slot = hold.slot();
  Runnable* next = slot.queues.next.Take();
  if (next != nullptr && next == child) {
    child->Unref();
    next = nullptr;
  }
  Worker* worker = child != nullptr ? StartClaimed(slot, self, child) : nullptr;
  const bool goes_on = hold->order.ChainMayGoOn(hold.now());
  if (goes_on && worker == nullptr) return Resolve(hold, self, next);
  if (IsJoining(next)) {
    slot.queues.joins.PushBack(static_cast<Worker*>(next));
  } else if (next != nullptr) {
    Push(slot, next);
  }
  if (goes_on || worker == nullptr) return worker;
  slot.queues.joins.PushBack(worker);
  return nullptr;
}

Choices ChoicesOf(Hold& hold, const Worker* self) {
  Slot& slot = hold.slot();
  const RunQueues& queues = slot.queues;
  Choices choices = {.joins = queues.joins.size(),
                     .preempted = !queues.preempted.empty()};
  if (hold->order.Deepened(choices.joins)) {
    slot.backlog.Branched(hold->last_kind, hold.now());
  }
  choices.Set(Source::kWoken, !queues.woken.empty());
  choices.Set(Source::kWithheld, slot.NextRelease(hold.now()) <= hold.now());
  choices.Set(Source::kJobs,
              !queues.jobs.empty() || CanStartDeferred(slot, self));
  return choices;
}

Runnable* PopJob(Hold& hold) {
  JobQueue& jobs = hold.slot().queues.jobs;
  Runnable* item = jobs.Pop();
  if (hold.now() - hold->refilled_at >= PeriodOf(runtime.config->slice)) {
    hold->refilled_at = hold.now();
    jobs.Refill();
  }
  return item;
}

}  // namespace

Worker* Choose(Hold& hold, Worker* self, Job* child) {
  Slot& slot = hold.slot();
  RunQueues& queues = slot.queues;
  Worker* worker = ContinueChain(hold, self, child);
  while (worker == nullptr) {
    switch (hold->order.Next(ChoicesOf(hold, self), hold.now())) {
      case Source::kWoken:
        worker = queues.woken.PopFront();
        break;
      case Source::kJobs:
        // Those that have had to wait for a thread are older.
        worker = CanStartDeferred(slot, self)
                     ? StartDeferred(hold, self)
                     : Resolve(hold, self, PopJob(hold));
        break;
      case Source::kWithheld:
        worker = StartAdmitted(
            hold, self, slot.backlog.Release(queues.joins.size(), hold.now()));
        break;

      case Source::kNewestJoin:
        worker = queues.joins.PopBack();
        break;
      case Source::kOldestJoin:
        worker = queues.joins.PopFront();
        break;
      case Source::kPreempted:
        worker = queues.preempted.PopFront();
        break;
      case Source::kNone:
        return nullptr;
    }
  }
  return worker;
}

Worker* Resolve(Hold& hold, Worker* self, Runnable* item) {
  if (item == nullptr || !item->is_job) return static_cast<Worker*>(item);
  return StartAdmitted(hold, self, Admit(hold, static_cast<Job*>(item)));
}

void Push(Slot& slot, Runnable* item) {
  if (!item->is_job) {
    slot.queues.woken.PushBack(static_cast<Worker*>(item));
  } else if (slot.queues.jobs.PushOwn(item)) {
    slot.counters.Add(Counter::kRseqPushes);
  }
}

}  // namespace baton::internal
