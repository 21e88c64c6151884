#include "runtime/sched/choose.h"

#include "runtime/core/runtime.h"
#include "runtime/core/thread_pool.h"
#include "runtime/policy/takeover.h"
#include "runtime/policy/threads.h"

namespace baton::internal {
namespace {

bool IsFree(const Worker* self) {
  return self != nullptr && self->job == nullptr;
}

// A job that runs loose would demote an ordinary thread.
[[gnu::cold]] Worker* TakeThreadToDemote(Slot& slot, Worker* self) {
  if (Worker* worker = thread_pool.demoted().PopBack()) return worker;
  if (Worker* worker = thread_pool.Take(slot)) return worker;
  return IsFree(self) ? self : nullptr;
}

inline Worker* TakeThread(Slot& slot, Worker* self, Priority priority) {
  if (RunsLoose(priority)) return TakeThreadToDemote(slot, self);
  return IsFree(self) ? self : thread_pool.Take(slot);
}

Worker* Assign(Slot& slot, Worker* worker, Job* job, bool out_of_turn) {
  slot.counters.Add(Counter::kStarted);
  worker->job = job;
  worker->priority = job->priority;
  worker->kind.store(KindOf(*job), std::memory_order_relaxed);
  worker->fiber_id.store(job->id, std::memory_order_relaxed);
  worker->out_of_turn = out_of_turn;
  worker->queued_at = job->queued_at;
  return worker;
}

inline Worker* StartClaimed(Slot& slot, Worker* self, Job* job) {
  if (Worker* worker = TakeThread(slot, self, job->priority)) {
    return Assign(slot, worker, job, false);
  }
  thread_pool.DeferClaimed(job);
  return nullptr;
}

// Starts an entry that has been admitted, on `worker` unless that is null.
Worker* Start(Hold& hold, Worker* self, Worker* worker, Job* entry) {
  if (entry != nullptr && entry->ClaimEntry()) {
    hold->last_kind = KindOf(*entry);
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
  return slot.backlog.Withhold(entry, slot.queues.joins(), hold.now()) ? nullptr
                                                                       : entry;
}

bool CanStartDeferred(Slot& slot, const Worker* self) {
  return IsFree(self) ? thread_pool.DeferredMayStart()
                      : thread_pool.CanStartDeferred(slot);
}

bool HighIsDeferred() {
  return thread_pool.HasEntry(Priority::kHigh) && thread_pool.HasRoom();
}

bool BetterIsDeferred(Priority priority) {
  return thread_pool.has_deferred() &&
         LeavesThreadTo(
             {.joined_child = thread_pool.has_claimed(),
              .high = thread_pool.HasEntry(Priority::kHigh),
              .normal = thread_pool.HasEntry(Priority::kNormal)},
             static_cast<int>(priority) - static_cast<int>(Priority::kHigh));
}

// The thread comes first here, since a job that is put back loses its place.
Worker* StartDeferred(Hold& hold, Worker* self) {
  Slot& slot = hold.slot();
  if (thread_pool.DemotedCanStart()) {
    Worker* demoted = thread_pool.demoted().PopBack();
    if (demoted == nullptr) return nullptr;
    return Start(hold, self, demoted,
                 Admit(hold, thread_pool.TakeBackgroundEntry()));
  }
  Worker* worker = TakeThread(slot, self, Priority::kNormal);
  if (worker == nullptr) return nullptr;
  const bool high_first =
      HighIsDeferred() && FirstClassForThread(thread_pool.entries_taken()) == 0;
  Job* claimed = high_first ? nullptr : thread_pool.TakeClaimed();
  Job* job = claimed != nullptr || !thread_pool.HasRoom()
                 ? claimed
                 : Admit(hold, thread_pool.TakeEntry());
  if (job != nullptr && job->priority == Priority::kBackground) {
    if (Worker* demoted = thread_pool.demoted().PopBack()) {
      if (worker != self) thread_pool.Put(*worker, &slot);
      worker = demoted;
    }
  }
  return claimed != nullptr ? Assign(slot, worker, claimed, false)
                            : Start(hold, self, worker, job);
}

Worker* StartAdmitted(Hold& hold, Worker* self, Job* entry) {
  if (entry == nullptr) return nullptr;
  // A thread that has appeared since the choice is for whoever goes first.
  Worker* worker = thread_pool.HasRoom() && !BetterIsDeferred(entry->priority)
                       ? TakeThread(hold.slot(), self, entry->priority)
                       : nullptr;
  if (worker != nullptr) return Start(hold, self, worker, entry);
  hold.slot().backlog.NotStarted(KindOf(*entry));
  thread_pool.Defer(entry);
  return nullptr;
}

// Background fibers have no stack of joins, and need none: those that are woken
// mostly go before those that have not started.
void PushJoin(Slot& slot, Worker* worker) {
  (worker->priority == Priority::kBackground
       ? slot.queues.background
       : slot.queues.of(worker->priority).joins)
      .PushBack(worker);
}

bool IsJoining(const Runnable* item) {
  return item != nullptr && !item->is_job &&
         static_cast<const Worker*>(item)->reason.load(
             std::memory_order_relaxed) == WaitReason::kJoin;
}

// The chain's next fiber: `child`, or else run-next. If that is a parent whose
// child has just ended, and there is a sibling too, the parent waits where it
// can be stolen. Once the chain's slice is over, or a higher class waits, it
// all goes behind the others.
Worker* ContinueChain(Hold& hold, Worker* self, Job* child) {
  Slot& slot = hold.slot();
  Runnable* next = slot.queues.next.Take();
  if (next != nullptr && next == child) {
    child->Unref();
    next = nullptr;
  }
  Worker* worker = child != nullptr ? StartClaimed(slot, self, child) : nullptr;
  const Runnable* first = worker != nullptr ? worker : next;
  if (first == nullptr) return nullptr;
  const bool goes_on = hold->order.ChainMayGoOn(hold.now()) &&
                       !slot.queues.Outranks(first->priority);
  if (goes_on && worker == nullptr) return Resolve(hold, self, next);
  if (IsJoining(next)) {
    PushJoin(slot, static_cast<Worker*>(next));
  } else if (next != nullptr) {
    Push(slot, next);
  }
  if (goes_on || worker == nullptr) return worker;
  PushJoin(slot, worker);
  return nullptr;
}

ClassChoices ChoicesOf(const ClassQueues& queues) {
  ClassChoices choices = {.joins = queues.joins.size()};
  choices.Set(Source::kWoken, !queues.woken.empty());
  choices.Set(Source::kJobs, !queues.jobs.empty());
  return choices;
}

Choices ChoicesOf(Hold& hold, const Worker* self) {
  Slot& slot = hold.slot();
  const RunQueues& queues = slot.queues;
  Choices choices = {
      .high = RunQueues::uses_high() ? ChoicesOf(queues.high) : ClassChoices(),
      .normal = ChoicesOf(queues.normal),
      .preempted = !queues.preempted.empty(),
      .background = !queues.background.empty() ||
                    slot.backlog.NextBackground() <= hold.now()};
  if (hold->order.Deepened(choices)) {
    slot.backlog.Branched(hold->last_kind, hold.now());
  }
  choices.normal.Set(
      Source::kWithheld,
      slot.backlog.NextRelease(queues.joins(), hold.now()) <= hold.now());
  if (CanStartDeferred(slot, self)) {
    choices.normal.Set(Source::kJobs, true);
    choices.high.Set(Source::kJobs, HighIsDeferred());
  }
  return choices;
}

Runnable* PopJob(Hold& hold, JobQueue& jobs) {
  Runnable* item = jobs.Pop();
  if (hold.now() - hold->refilled_at >= PeriodOf(runtime.config->slice)) {
    hold->refilled_at = hold.now();
    jobs.Refill();
  }
  return item;
}

Worker* ChooseInOrder(Hold& hold, Worker* self, Job* child) {
  Slot& slot = hold.slot();
  Worker* worker = ContinueChain(hold, self, child);
  while (worker == nullptr) {
    const int64_t now = hold.now();
    const Source source = hold->order.Next(ChoicesOf(hold, self), now);
    const bool high = hold->order.high();
    ClassQueues& queues = high ? slot.queues.high : slot.queues.normal;
    switch (source) {
      case Source::kWoken:
        worker = queues.woken.PopFront();
        break;
      case Source::kJobs:
        // Those that have had to wait for a thread are older.
        worker = (!high || HighIsDeferred()) && CanStartDeferred(slot, self)
                     ? StartDeferred(hold, self)
                     : Resolve(hold, self, PopJob(hold, queues.jobs));
        break;
      case Source::kWithheld:
        worker = StartAdmitted(hold, self,
                               slot.backlog.Release(slot.queues.joins(), now));
        break;
      case Source::kNewestJoin:
        worker = queues.joins.PopBack();
        break;
      case Source::kOldestJoin:
        worker = queues.joins.PopFront();
        break;
      case Source::kPreempted:
        worker = slot.queues.preempted.PopFront();
        break;
      case Source::kBackground:
        if (!slot.backlog.BackgroundIsOverdue(now)) {
          worker = slot.queues.background.PopFront();
        }
        if (worker != nullptr) break;
        // A child that waits for a thread is a run about to begin.
        if (thread_pool.has_claimed()) slot.backlog.BackgroundRunBegan(now);
        worker = StartAdmitted(
            hold, self, Admit(hold, slot.backlog.ReleaseBackground(now)));
        break;
      case Source::kNone:
        return nullptr;
    }
  }
  return worker;
}

// There may be only one thread, so the high work takes its own before `child`.
[[gnu::cold, gnu::noinline]] Worker* ChooseHighFirst(Hold& hold, Worker* self,
                                                     Job* child) {
  Slot& slot = hold.slot();
  Worker* first = ChooseInOrder(hold, self, nullptr);
  if (HighIsDeferred()) {
    thread_pool.DeferClaimed(child);
    return first;
  }
  Worker* second = StartClaimed(slot, self, child);
  if (first == nullptr) return second;
  if (second != nullptr) PushJoin(slot, second);
  return first;
}

}  // namespace

Worker* Choose(Hold& hold, Worker* self, Job* child) {
  const bool outranked = hold.slot().queues.HasHigh() && child != nullptr &&
                         child->priority == Priority::kNormal &&
                         !hold->order.normal_has_turn();
  return (outranked ? ChooseHighFirst : ChooseInOrder)(hold, self, child);
}

Worker* Resolve(Hold& hold, Worker* self, Runnable* item) {
  if (item == nullptr || !item->is_job) return static_cast<Worker*>(item);
  auto* entry = static_cast<Job*>(item);
  if (entry->priority == Priority::kBackground && !entry->stale()) {
    hold.slot().backlog.WithholdBackground(entry);
    return nullptr;
  }
  return StartAdmitted(hold, self, Admit(hold, entry));
}

void Push(Slot& slot, Runnable* item) {
  if (!item->is_job) {
    slot.queues.woken_of(item->priority).PushBack(static_cast<Worker*>(item));
  } else if (slot.queues.of(item->priority).jobs.PushOwn(item)) {
    slot.counters.Add(Counter::kRseqPushes);
  }
}

}  // namespace baton::internal
