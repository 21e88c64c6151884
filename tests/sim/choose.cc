// Who runs next and who is told, after runtime/sched/choose.cc and search.cc,
// and runtime/core/wake.cc.

#include <algorithm>

#include "tests/sim/scheduler.h"

namespace baton::sim {
namespace {

using internal::Source;

// The most that a thief takes at once: half of a ring.
constexpr size_t kLoot = 128;

// Null if it is empty.
Fiber* Pop(Queue& queue) {
  if (queue.empty()) return nullptr;
  Fiber* fiber = queue.front();
  queue.pop_front();
  return fiber;
}

template <class Pointers>
auto& PopBack(Pointers& stack) {
  auto& last = *stack.back();
  stack.pop_back();
  return last;
}

int64_t NextBackground(const Slot& slot) {
  return slot.background_jobs.empty() ? INT64_MAX
                                      : slot.admission.background_due();
}

void StealJobs(Slot& thief, Queue& ring) {
  for (size_t n = std::min((ring.size() + 1) / 2, kLoot); n > 0; --n) {
    Fiber* job = Pop(ring);
    if (job->worker == nullptr) thief.Push(job);
  }
}

Fiber* StealStarted(ClassQueues& queues) {
  return Pop(queues.woken.empty() ? queues.joins : queues.woken);
}

internal::ClassChoices ClassChoicesOf(const ClassQueues& queues) {
  internal::ClassChoices choices = {.joins =
                                        static_cast<int>(queues.joins.size())};
  choices.Set(Source::kWoken, !queues.woken.empty());
  choices.Set(Source::kJobs, !queues.ring.empty());
  return choices;
}

}  // namespace

internal::Choices Scheduler::ChoicesOf(Slot& slot) {
  internal::Choices choices = {
      .high = ClassChoicesOf(slot.high),
      .normal = ClassChoicesOf(slot.normal),
      .background = !slot.background.empty() || NextBackground(slot) <= now()};
  if (slot.order.Deepened(choices)) {
    slot.admission.Branched(slot.last_kind, now());
  }
  choices.normal.Set(Source::kWithheld,
                     slot.admission.NextRelease(slot.depth(), now()) <= now());
  return choices;
}

// `chain` is a child to start, or a parent whose last child has ended.
Fiber* Scheduler::Choose(Slot& slot, Worker* self, Fiber* chain) {
  if (chain != nullptr) {
    Start(slot, self, chain, false);
    if (slot.order.ChainMayGoOn(now()) && !slot.Outranks(*chain)) return chain;
    (chain->is(kBackground) ? slot.background : slot.of(*chain).joins)
        .push_back(chain);
  }
  Fiber* next = nullptr;
  while (next == nullptr) {
    const Source source = slot.order.Next(ChoicesOf(slot), now());
    ClassQueues& queues = slot.order.high() ? slot.high : slot.normal;
    switch (source) {
      case Source::kWoken:
        return Pop(queues.woken);
      case Source::kJobs:
        next = Resolve(slot, self, Pop(queues.ring));
        break;
      case Source::kWithheld:
        --slot.withheld;
        next =
            Start(slot, self,
                  Pop(slot.lanes[slot.admission.Release(slot.depth(), now())]),
                  slot.order.out_of_turn());
        break;
      case Source::kNewestJoin:
        next = &PopBack(queues.joins);
        break;
      case Source::kOldestJoin:
        return Pop(queues.joins);
      case Source::kBackground:
        next = Pop(slot.background);
        if (next == nullptr) next = ReleaseBackground(slot, self);
        break;
      default:
        return nullptr;
    }
    if (next != nullptr && next->slot == nullptr) slot.last_kind = next->kind;
  }
  return next;
}

Fiber* Scheduler::Resolve(Slot& slot, Worker* self, Fiber* job) {
  if (!job->is(kBackground)) return Admit(slot, self, job);
  if (job->worker == nullptr) slot.background_jobs.push_back(job);
  return nullptr;
}

Fiber* Scheduler::ReleaseBackground(Slot& slot, Worker* self) {
  Fiber* job = Pop(slot.background_jobs);
  if (job->worker != nullptr) return nullptr;
  slot.admission.BackgroundStarted(now());
  slot.admission.BackgroundRunBegan(now());
  return Admit(slot, self, job);
}

Fiber* Scheduler::Admit(Slot& slot, Worker* self, Fiber* job) {
  if (job->worker != nullptr) return nullptr;
  const int lane = slot.admission.Withhold(job->kind, slot.depth(), now(),
                                           job->is(kBackground));
  if (lane == Admission::kNoLane) {
    return Start(slot, self, job, slot.order.out_of_turn());
  }
  slot.lanes[lane].push_back(job);
  ++slot.withheld;
  return nullptr;
}

// Null if it has a thread already.
Fiber* Scheduler::Start(Slot& slot, Worker* self, Fiber* job,
                        bool out_of_turn) {
  if (job->worker != nullptr) return nullptr;
  const bool is_free =
      self != nullptr && self->fiber == nullptr && !job->is(kBackground);
  job->worker = is_free ? self : &TakeThread(slot, job->is(kBackground));
  job->worker->fiber = job;
  job->out_of_turn = out_of_turn;
  return job;
}

Fiber* Scheduler::Steal(Slot& slot, Worker* self) {
  Fiber* next = nullptr;
  FindNear(slot.seat.steal_from, [&](Slot& victim) {
    for (ClassQueues* queues : {&victim.high, &victim.normal}) {
      while (next == nullptr && !queues->ring.empty()) {
        StealJobs(slot, queues->ring);
        next = Choose(slot, self);
      }
      if (next == nullptr) next = StealStarted(*queues);
    }
    if (next == nullptr) next = Pop(victim.background);
    for (int i = 0; i < Admission::kLanes && victim.withheld != 0; ++i) {
      Queue& lane = victim.lanes[i];
      while (next == nullptr && !lane.empty() &&
             slot.admission.Admits(lane.front()->kind, 0, now())) {
        victim.admission.Stolen(i);
        --victim.withheld;
        next = Resolve(slot, self, Pop(lane));
        if (next == nullptr) next = Choose(slot, self);
      }
    }
    if (next == nullptr && !victim.background_jobs.empty() &&
        !slot.HasBacklog() && slot.admission.background_due() <= now()) {
      Resolve(slot, self, Pop(victim.background_jobs));
      next = Choose(slot, self);
    }
    return next != nullptr;
  });
  if (next == nullptr) return nullptr;
  slot.was_woken = true;
  slot.order.StartChain(now());
  return next;
}

void Scheduler::StealHigh(Slot& slot) {
  if (!uses_high_ || slot.HasHigh()) return;
  Slot* victim = FindNear(slot.seat.steal_from, &Slot::HasHigh);
  if (victim == nullptr) return;
  StealJobs(slot, victim->high.ring);
  if (slot.HasHigh()) return;
  if (Fiber* fiber = StealStarted(victim->high)) slot.Push(fiber);
}

Fiber* Scheduler::Search(Slot& slot, Worker* self, Fiber* chain) {
  StealHigh(slot);
  Fiber* next = Choose(slot, self, chain);
  return next != nullptr ? next : Steal(slot, self);
}

// The spawner is taken to keep up.
Worker& Scheduler::TakeThread(Slot& slot, bool background) {
  peak_workers_ = std::max(peak_workers_, ++busy_workers_);
  if (background && !demoted_.empty()) return PopBack(demoted_);
  const auto stocked = [](const Slot& one) { return !one.cache.empty(); };
  Slot* from = stocked(slot) ? &slot : FindNear(slot.seat.steal_from, stocked);
  if (from == nullptr)
    return workers_.emplace_back(Worker{{.pinned = false, .cpu = slot.index}});
  return PopBack(from->cache);
}

void Scheduler::Poll(Slot& slot, int64_t interval) {
  if (!(uses_high_ || slot.unpolled()) || now() - slot.polled_at < interval)
    return;
  slot.polled_at = now();
  while (!slot.unread.empty()) slot.Push(Pop(slot.unread));
}

int64_t Scheduler::NextRelease(const Slot& slot) const {
  return std::min(slot.admission.NextRelease(slot.depth(), now()),
                  NextBackground(slot));
}

bool Scheduler::NewWorkWaits(const Slot& slot) const {
  return slot.HasStealable() || NextRelease(slot) <= now();
}

Slot* Scheduler::FindNear(const Seat::Ranges& ranges,
                          const std::function<bool(Slot&)>& accept) {
  for (const auto [begin, end] : ranges) {
    for (int i = begin; i < end; ++i) {
      if (accept(slots_[i])) return &slots_[i];
    }
  }
  return nullptr;
}

Slot* Scheduler::FindVictim(const Slot& slot) {
  return FindNear(slot.seat.steal_from, &Slot::HasStealable);
}

Slot* Scheduler::FindIdle(const Slot& slot, bool skip_summoned) {
  return FindNear(slot.seat.wake, [&](Slot& other) {
    if (!other.held) return !skip_summoned || !other.summoned;
    if (other.available) Alert(other);
    return other.available = false;
  });
}

void Scheduler::EnqueueFromOutside(Slot& near, Fiber& job) {
  near.Push(&job);
  if (near.held) return Cover(near);
  Offer(near);
  WakeWatchdogBy(near, now() + internal::kLazyPeriod);
}

void Scheduler::Announce(Slot& slot) {
  slot.held ? Cover(slot) : Dispatch(slot);
}

void Scheduler::Dispatch(Slot& slot) {
  HandOff(slot, nullptr, Search(slot, nullptr));
}

void Scheduler::Cover(Slot& slot) {
  const bool spare = slot.HasStealable();
  const bool few_follow =
      slot.has_sockets && slot.followers < internal::kFollowers / 2;
  if (slot.Outranked()) WakeWatchdogBy(slot, now());
  if (spare) Offer(slot);
  if (slot.wary() && (spare || few_follow) && !slot.sentinel_failed) {
    Summon(slot);
  }
  if (spare || slot.unpolled()) Alert(slot);
}

void Scheduler::Offer(Slot& slot, bool insist) {
  if (!insist && spinners_ != 0) return;
  Slot* idle = FindIdle(slot, insist);
  if (idle != nullptr || !slot.held) Summon(idle != nullptr ? *idle : slot);
}

void Scheduler::PassWakeOn(Slot& slot) {
  if (Slot* victim = FindVictim(slot)) Offer(*victim);
}

void Scheduler::Summon(Slot& slot) {
  if (slot.summoned) return;
  slot.summoned = true;
  Worker& worker = TakeThread(slot);
  RunFor(slot, worker, 0, [this, &slot, &worker] {
    Contend(slot, worker, kSentinelYields, true);
  });
}

}  // namespace baton::sim
