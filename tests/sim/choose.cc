// Who runs next and who is told, after runtime/sched/choose.cc and search.cc,
// and runtime/core/wake.cc.

#include <algorithm>

#include "tests/sim/scheduler.h"

namespace baton::sim {
namespace {

using internal::Source;

// The most that a thief takes at once: half of a ring.
constexpr size_t kLoot = 128;

Fiber* Pop(Queue& queue) {
  Fiber* fiber = queue.front();
  queue.pop_front();
  return fiber;
}

}  // namespace

// `chain` is a child to start, or a parent whose last child has ended.
Fiber* Scheduler::Choose(Slot& slot, Worker* self, Fiber* chain) {
  if (chain != nullptr) {
    Start(slot, self, chain, false);
    if (slot.order.ChainMayGoOn(now())) return chain;
    slot.joins.push_back(chain);
  }
  Fiber* next = nullptr;
  while (next == nullptr) {
    internal::Choices choices = {.normal = {.joins = slot.depth()}};
    if (slot.order.Deepened(choices)) {
      slot.admission.Branched(slot.last_kind, now());
    }
    choices.normal.Set(Source::kWoken, !slot.woken.empty());
    choices.normal.Set(Source::kJobs, !slot.ring.empty());
    choices.normal.Set(Source::kWithheld, NextRelease(slot) <= now());
    switch (slot.order.Next(choices, now())) {
      case Source::kWoken:
        return Pop(slot.woken);
      case Source::kJobs:
        next = Admit(slot, self, Pop(slot.ring));
        break;
      case Source::kWithheld:
        --slot.withheld;
        next =
            Start(slot, self,
                  Pop(slot.lanes[slot.admission.Release(slot.depth(), now())]),
                  slot.order.out_of_turn());
        break;
      case Source::kNewestJoin:
        next = slot.joins.back();
        slot.joins.pop_back();
        break;
      case Source::kOldestJoin:
        return Pop(slot.joins);
      default:
        return nullptr;
    }
    if (next != nullptr && next->slot == nullptr) slot.last_kind = next->kind;
  }
  return next;
}

Fiber* Scheduler::Admit(Slot& slot, Worker* self, Fiber* job) {
  if (job->worker != nullptr) return nullptr;
  const int lane = slot.admission.Withhold(job->kind, slot.depth(), now());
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
  const bool is_free = self != nullptr && self->fiber == nullptr;
  job->worker = is_free ? self : &TakeThread(slot);
  job->worker->fiber = job;
  job->out_of_turn = out_of_turn;
  return job;
}

Fiber* Scheduler::Steal(Slot& slot, Worker* self) {
  Fiber* next = nullptr;
  FindNear(slot.seat.steal_from, [&](Slot& victim) {
    while (next == nullptr && !victim.ring.empty()) {
      for (size_t n = std::min((victim.ring.size() + 1) / 2, kLoot); n > 0;
           --n) {
        slot.ring.push_back(Pop(victim.ring));
      }
      next = Choose(slot, self);
    }
    if (next == nullptr && !victim.woken.empty()) next = Pop(victim.woken);
    if (next == nullptr && !victim.joins.empty()) next = Pop(victim.joins);
    for (int i = 0; i < Admission::kLanes && victim.withheld != 0; ++i) {
      Queue& lane = victim.lanes[i];
      while (next == nullptr && !lane.empty() &&
             slot.admission.Admits(lane.front()->kind, 0, now())) {
        victim.admission.Stolen(i);
        --victim.withheld;
        next = Admit(slot, self, Pop(lane));
      }
    }
    return next != nullptr;
  });
  if (next == nullptr) return nullptr;
  slot.was_woken = true;
  slot.order.StartChain(now());
  return next;
}

// The spawner is taken to keep up.
Worker& Scheduler::TakeThread(Slot& slot) {
  peak_workers_ = std::max(peak_workers_, ++busy_workers_);
  const auto stocked = [](const Slot& one) { return !one.cache.empty(); };
  Slot* from = stocked(slot) ? &slot : FindNear(slot.seat.steal_from, stocked);
  if (from == nullptr)
    return workers_.emplace_back(Worker{{.pinned = false, .cpu = slot.index}});
  Worker& worker = *from->cache.back();
  from->cache.pop_back();
  return worker;
}

void Scheduler::Poll(Slot& slot, int64_t interval) {
  if (!slot.unpolled() || now() - slot.polled_at < interval) return;
  slot.polled_at = now();
  while (!slot.unread.empty()) slot.ring.push_back(Pop(slot.unread));
}

int64_t Scheduler::NextRelease(const Slot& slot) const {
  return slot.admission.NextRelease(slot.depth(), now());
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

// For a job from a thread that has no slot.
void Scheduler::Place(Slot& near, Fiber& job) {
  const bool spins =
      spinners_ != 0 && last_spinner_->held && last_spinner_->run == nullptr;
  Slot* slot = spins ? last_spinner_ : FindIdle(near, false);
  if (slot == nullptr) slot = &near;
  slot->ring.push_back(&job);
  Announce(*slot);
}

void Scheduler::Announce(Slot& slot) {
  slot.held ? Cover(slot) : Dispatch(slot);
}

void Scheduler::Dispatch(Slot& slot) {
  Fiber* next = Choose(slot, nullptr);
  HandOff(slot, nullptr, next != nullptr ? next : Steal(slot, nullptr));
}

void Scheduler::Cover(Slot& slot) {
  const bool spare = slot.HasStealable();
  const bool few_follow =
      slot.has_sockets && slot.followers < internal::kFollowers / 2;
  if (spare) Offer(slot);
  if (slot.wary() && (spare || few_follow) && !slot.sentinel_failed) {
    Summon(slot);
  }
  if (spare || slot.unpolled()) Alert(slot);
}

void Scheduler::Offer(Slot& slot, bool insist) {
  if (!insist && spinners_ != 0) return;
  if (Slot* idle = FindIdle(slot, insist)) Summon(*idle);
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
