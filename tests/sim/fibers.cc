// What a worker does, after runtime/sched/carrier.cc and dispatch.cc.

#include <algorithm>
#include <utility>

#include "runtime/policy/params.h"
#include "tests/sim/costs.h"
#include "tests/sim/scheduler.h"

namespace baton::sim {
namespace {

// All of a stream's descendants are of one further kind, and classes share
// none.
constexpr internal::Kind kChild = 1 << 20;
constexpr internal::Kind kClass = 1 << 10;

Fiber* ClaimChild(Fiber& parent) {
  while (!parent.unclaimed.empty()) {
    Fiber* child = parent.unclaimed.back();
    parent.unclaimed.pop_back();
    if (child->worker == nullptr) return child;
  }
  return nullptr;
}

}  // namespace

Scheduler::Scheduler(Kernel& kernel, const std::vector<Seat>& seats,
                     bool has_sockets)
    : kernel_(kernel), slots_(seats.size()) {
  for (int i = 0; Slot & slot : slots_) {
    slot.index = slot.watchdog.cpu = i;
    slot.seat = seats[i++];
    slot.has_sockets = has_sockets;
    Alert(slot);
  }
}

Fiber& Scheduler::Receive(int slot_index, const Work& work,
                          internal::Kind kind) {
  Slot& slot = slots_[slot_index];
  Fiber& fiber = NewFiber(work, kind);
  fiber.work.compute += kRequestCost;
  slot.unread.push_back(&fiber);
  if (!slot.in_poller.empty()) {
    Worker& follower = *slot.in_poller.back();
    slot.in_poller.pop_back();
    kernel_.Run(follower, 0,
                [this, &slot, &follower] { Follow(slot, follower); });
  }
  return fiber;
}

Fiber& Scheduler::Submit(const Work& work, internal::Kind kind) {
  Fiber& job = NewFiber(work, kind);
  EnqueueFromOutside(slots_[0], job);
  return job;
}

Fiber& Scheduler::NewFiber(const Work& work, internal::Kind kind) {
  Fiber& fiber = fibers_.emplace_back(
      Fiber{.work = work, .kind = kind | kClass * work.priority});
  uses_high_ |= fiber.is(kHigh);
  Ready(fiber);
  return fiber;
}

void Scheduler::Ready(Fiber& fiber) {
  fiber.ready_at = now();
  kernel_.At(now() + internal::kBriefRun, [this, &fiber, since = now()] {
    if (fiber.ready_at != since) return;
    fiber.waits = true;
    ++waiting_;
  });
}

// Places the worker first. Those of a contended slot roam.
void Scheduler::RunFor(Slot& slot, Worker& worker, int64_t cost, Action then) {
  if (slot.contended) {
    worker.pinned = false;
  } else {
    cost += kernel_.Pin(worker, slot.index);
  }
  kernel_.Run(worker, cost, std::move(then));
}

void Scheduler::Step(Fiber& fiber) {
  Work& work = fiber.work;
  if (work.depth != 0) return SpawnAndJoin(fiber);
  if (work.block != 0) {
    return kernel_.At(now() + std::exchange(work.block, 0),
                      [this, &fiber] { Step(fiber); });
  }
  kernel_.Run(*fiber.worker, work.compute, [this, &fiber] { End(fiber); });
}

void Scheduler::SpawnAndJoin(Fiber& fiber) {
  Slot& slot = *fiber.slot;
  if (fiber.unfinished == 0 &&
      std::ssize(fiber.unclaimed) == fiber.work.width) {
    fiber.work = {.priority =
                      fiber.work.priority};  // They have all ended already.
    return Step(fiber);
  }
  if (std::ssize(fiber.unclaimed) == fiber.work.width) {
    fiber.work = {.priority = fiber.work.priority};
    Fiber* child = ClaimChild(fiber);
    if (EndRun(fiber, 0)) return Shift(*fiber.slot, *fiber.worker, child);
    return;
  }
  Fiber& child = NewFiber(fiber.work, fiber.kind | kChild);
  --child.work.depth;
  child.parent = &fiber;
  fiber.unclaimed.push_back(&child);
  ++fiber.unfinished;
  if (slot.run == &fiber) {
    slot.Push(&child);
    Cover(slot);
  } else {
    EnqueueFromOutside(slot, child);
  }
  kernel_.Run(*fiber.worker, kSpawnCost, [this, &fiber] { Step(fiber); });
}

void Scheduler::End(Fiber& fiber) {
  Slot& slot = *fiber.slot;
  Worker& self = *fiber.worker;
  const bool held = slot.run == &fiber;
  const bool holds = EndRun(fiber, now());
  fiber.ended_at = now();
  work_done_[fiber.work.priority] += fiber.work.compute;
  self.fiber = nullptr;
  self.from_poller = false;

  Fiber* chain = nullptr;
  Fiber* parent = fiber.parent;
  if (parent != nullptr) --parent->unfinished;
  if (parent != nullptr && parent->work.depth == 0) {  // It is joining.
    if (parent->unfinished == 0) {
      Ready(*parent);
      chain = parent;
    } else if (held && !fiber.out_of_turn) {
      chain = ClaimChild(*parent);
    }
  }
  if (chain != nullptr && !held) {
    chain->slot->Push(chain);
    Announce(*std::exchange(chain, nullptr)->slot);
  }
  if (holds) return Shift(slot, self, chain);
  if (self.demoted) return Rest(slot, self, false);
  Contend(slot, self, 0, false);
}

// Returns whether its worker now has the slot.
bool Scheduler::EndRun(Fiber& fiber, int64_t ended_at) {
  Slot& slot = *fiber.slot;
  if (now() - fiber.run_start > kPeriod) NoteLongRun(fiber);
  StopCountingAsLong(fiber, ended_at);
  fiber.noted = fiber.seen = fiber.lost_young = false;
  if (!fiber.is(kBackground)) fiber.worker->slice = internal::kShortKernelSlice;
  if (slot.run == &fiber) {
    slot.run = nullptr;
    return true;
  }
  std::erase(slot.loose, &fiber);
  if (!fiber.is(kBackground)) return !std::exchange(slot.held, true);

  const auto is_fresh = [](const Fiber* one) {
    return one->is(kBackground) && !one->seen;
  };
  if (std::ranges::none_of(slot.loose, is_fresh))
    slot.admission.NoBackgroundRunIsFresh();
  // A demoted thread leaves the slot to its watchdog.
  if (!slot.held && NewWorkWaits(slot)) WakeWatchdogBy(slot, now());
  return false;
}

// `self` has the slot, and no run.
void Scheduler::Shift(Slot& slot, Worker& self, Fiber* chain) {
  Poll(slot, internal::PollInterval(kSlice, uses_high_));
  Fiber* next = Search(slot, &self, chain);
  if (next != nullptr || self.fiber != nullptr || slots_.size() == 1 ||
      slot.wary() || slot.unpolled() || spinners_ > std::ssize(slots_) / 2 ||
      !slot.spin_budget.ShouldSpin()) {
    return HandOff(slot, &self, next);
  }
  ++spinners_;
  slot.was_woken = true;
  Spin(slot, self, now());
}

void Scheduler::Spin(Slot& slot, Worker& self, int64_t start) {
  kernel_.Run(self, internal::kSpinTime / 8, [this, &slot, &self, start] {
    Fiber* next = Search(slot, &self);
    if (next == nullptr && now() - start < internal::kSpinTime) {
      return Spin(slot, self, start);
    }
    --spinners_;
    slot.spin_budget.Record(next != nullptr);
    HandOff(slot, &self, next);
  });
}

// Begins a run of `next`, or releases the slot if that is null.
void Scheduler::HandOff(Slot& slot, Worker* self, Fiber* next) {
  for (; next != nullptr && next->is(kBackground);
       next = Search(slot, nullptr)) {
    SetLoose(slot, *next);
  }
  slot.held = next != nullptr;
  slot.available |= next == nullptr;
  slot.run = next;
  if (self != nullptr && self->fiber == nullptr) {
    Rest(slot, *self, next == nullptr || self->from_poller || slot.wary());
  }
  if (const int64_t due = NextRelease(slot); due != INT64_MAX) {
    due <= now() ? Alert(slot) : WakeWatchdogBy(slot, due);
  }
  const bool was_woken = std::exchange(slot.was_woken, false);
  if (next == nullptr) {
    if (slot.contended) Alert(slot);
    if (slot.unpolled()) Summon(slot);
    return;
  }
  BeginRun(slot, *next);
  slot.outrankable = !next->is(kHigh) && !slot.order.normal_has_turn();
  RunFor(slot, *next->worker, 0, [this, next] {
    next->arrived = true;
    Step(*next);
  });
  Cover(slot);
  WakeWatchdogBy(slot, now() + 2 * internal::kLazyPeriod);
  if (was_woken) PassWakeOn(slot);
}

void Scheduler::BeginRun(Slot& slot, Fiber& fiber) {
  ++slot.epoch;
  if (std::exchange(fiber.waits, false)) --waiting_;
  fiber.slot = &slot;
  fiber.ready_at = 0;
  fiber.run_start = now();
  fiber.arrived = false;
  TakePulse(fiber);
}

void Scheduler::SetLoose(Slot& slot, Fiber& fiber) {
  BeginRun(slot, fiber);
  AddLoose(fiber);
  slot.admission.BackgroundRunBegan(now());
  Alert(slot);
  Worker& worker = *fiber.worker;
  worker.pinned = false;
  kernel_.Run(worker, 0, [this, &fiber, &worker] {
    fiber.arrived = worker.demoted = true;
    worker.slice = internal::kLongKernelSlice;
    kernel_.SetNice(worker, internal::kBackgroundNice);
    Step(fiber);
  });
}

// A worker with no fiber takes the slot if it is idle or wanted: at once with
// no `yields`, and otherwise if the holder does not run even when it may.
void Scheduler::Contend(Slot& slot, Worker& self, int yields, bool summoned) {
  const auto conclude = [this, &slot, &self, summoned](bool won) {
    won = won && !LeaveToDrain(slot);
    if (summoned) slot.summoned = false;
    if (summoned && !won) PassWakeOn(slot);
    if (!won) return Rest(slot, self, slot.wary() || !self.from_poller);
    if (slot.run != nullptr) {
      TakePulse(*slot.run);
      Retake(slot);
    }
    slot.held = true;
    slot.was_woken = summoned;
    Shift(slot, self);
  };
  if (slot.run == nullptr) return conclude(!slot.held);
  const Worker& holder = *slot.run->worker;
  if (!internal::MayDisplace(false, false, kSlice) ||
      !internal::WorthDisplacing(
          {.wary = slot.wary(),
           .overran = now() - slot.run->run_start >= kPeriod,
           .holder_is_high = slot.run->is(kHigh),
           .work_waits = NewWorkWaits(slot),
           .high_work_waits = slot.HasHigh()})) {
    return conclude(false);
  }
  if (yields == 0) return conclude(true);
  kernel_.Yield(self, [=, this, &slot, &self, &holder, epoch = slot.epoch,
                       cpu_time = kernel_.CpuTime(holder)] {
    if (slot.run != nullptr && slot.epoch == epoch && slot.run->arrived &&
        kernel_.CpuTime(holder) == cpu_time) {
      return conclude(true);
    }
    if (yields > 1) return Contend(slot, self, yields - 1, summoned);
    slot.sentinel_failed = true;
    conclude(!slot.held);
  });
}

bool Scheduler::LeaveToDrain(Slot& slot) {
  if (slot.run == nullptr || !slot.backlogged() || slot.HasHigh() ||
      now() - slot.loose_slept_at < internal::kLazyPeriod ||
      (slot.contended && std::ranges::count(slot.loose, false, &Fiber::seen) <
                             internal::kFreelyOpen) ||
      !slot.run->worker->runnable) {
    return false;
  }
  if (!slot.contended) slot.wary_until = 0;
  return true;
}

void Scheduler::Rest(Slot& slot, Worker& self, bool follow) {
  const auto places = self.has_followed ? internal::FollowersAllowed
                                        : internal::FollowersWanted;
  if (follow && !self.demoted && slot.has_sockets &&
      slot.followers < places(slot.wary())) {
    ++slot.followers;
    return RunFor(slot, self, kSyscallCost,
                  [this, &slot, &self] { Follow(slot, self); });
  }
  self.from_poller = self.has_followed = false;
  (self.demoted ? demoted_ : slot.cache).push_back(&self);
  --busy_workers_;
}

void Scheduler::Follow(Slot& slot, Worker& self) {
  if (slot.unread.empty()) return slot.in_poller.push_back(&self);
  do {
    slot.Push(slot.unread.front());
    slot.unread.pop_front();
  } while ((!slot.contended || uses_high_) && !slot.unread.empty());
  slot.polled_at = now();
  --slot.followers;
  self.from_poller = self.has_followed = true;
  Contend(slot, self, 0, false);
  if (self.fiber == nullptr && slot.run != nullptr) Cover(slot);
}

}  // namespace baton::sim
