// A model of runtime/core, sched and watch, which asks runtime/policy wherever
// they do. Functions have the names of those that they stand for. A decision
// takes no time, so there are no races; its cost falls on the thread that acts.

#ifndef BATON_TESTS_SIM_SCHEDULER_H_
#define BATON_TESTS_SIM_SCHEDULER_H_

#include <array>
#include <cstdint>
#include <deque>
#include <functional>
#include <vector>

#include "runtime/policy/admission.h"
#include "runtime/policy/order.h"
#include "runtime/policy/seating.h"
#include "runtime/policy/spin_budget.h"
#include "runtime/policy/takeover.h"
#include "tests/sim/kernel.h"
#include "tests/sim/load.h"

namespace baton::sim {

using internal::Admission;
using internal::Seat;

inline constexpr int64_t kSlice = internal::kDefaultSlice;
inline constexpr int kSentinelYields = 4;
inline constexpr int64_t kPeriod = internal::PeriodOf(kSlice);

struct Fiber;
struct Slot;

struct Worker : Thread {
  Fiber* fiber = nullptr;
  bool from_poller = false;
  bool has_followed = false;  // Since it left a cache.
  bool demoted = false;
};

struct Fiber {
  bool is(Class priority) const { return work.priority == priority; }

  Work work;  // What is left of it.
  internal::Kind kind = 0;
  Fiber* parent = nullptr;
  std::vector<Fiber*> unclaimed;  // Children that may not have started.
  int unfinished = 0;

  Worker* worker = nullptr;  // Once it has started; its entry is then stale.
  Slot* slot = nullptr;      // That it holds or last held.
  bool out_of_turn = false;
  bool arrived = false;  // Its thread has woken for this run.
  int64_t ready_at = 0;  // Zero unless it waits for a slot.
  bool waits = false;    // For longer than a wake-up takes.
  int64_t run_start = 0;
  int64_t ended_at = 0;

  // Of its present run.
  bool noted = false;  // As long.
  bool seen = false;   // As loose.
  bool lost_young = false;
  int64_t computing_since = 0;
  int64_t pulse_at = 0;
  int64_t pulse = 0;        // Its CPU time then,
  int64_t first_pulse = 0;  // and when it became loose.
  int lane = Admission::kNoLane;
};

using Queue = std::deque<Fiber*>;

struct ClassQueues {
  bool empty() const { return ring.empty() && woken.empty() && joins.empty(); }

  Queue ring, woken, joins;
};

struct Slot {
  // Background jobs pass through the normal ring.
  ClassQueues& of(const Fiber& fiber) {
    return fiber.is(kHigh) ? high : normal;
  }
  void Push(Fiber* fiber) {
    (fiber->worker == nullptr ? of(*fiber).ring
     : fiber->is(kBackground) ? background
                              : of(*fiber).woken)
        .push_back(fiber);
  }
  bool HasHigh() const { return !high.empty(); }
  bool HasStealable() const {
    return HasHigh() || !normal.empty() || !background.empty();
  }
  bool HasBacklog() const { return withheld != 0 || !background_jobs.empty(); }
  bool backlogged() const {
    return normal.ring.size() + normal.woken.size() + background_jobs.size() +
               withheld >=
           internal::kFollowers;
  }
  bool Outranks(const Fiber& fiber) const {
    return !fiber.is(kHigh) &&
           (HasHigh() || (fiber.is(kBackground) && !normal.empty()));
  }
  bool Outranked() const { return run != nullptr && outrankable && HasHigh(); }
  int depth() const {
    return static_cast<int>(high.joins.size() + normal.joins.size());
  }
  bool wary() const { return wary_until != 0; }
  bool unpolled() const { return has_sockets && followers == 0; }

  int index = 0;
  Seat seat;
  bool held = false;
  Fiber* run = nullptr;  // Null while its holder spins.
  int64_t epoch = 0;
  bool outrankable = false;
  bool was_woken = false;
  bool available = true;
  bool summoned = false;
  bool sentinel_failed = false;
  bool contended = false;
  int64_t contended_until = 0;
  int64_t wary_until = 0;
  int64_t last_long_run_at = 0;
  int64_t loose_slept_at = 0;

  internal::Order order{kSlice};
  internal::SpinBudget spin_budget;
  Admission admission{kSlice};
  internal::Kind last_kind = 0;
  ClassQueues high, normal;
  Queue background, background_jobs;
  std::array<Queue, Admission::kLanes> lanes;
  int withheld = 0;
  std::vector<Fiber*> loose;
  std::vector<Worker*> cache;

  bool has_sockets = false;
  Queue unread;
  int64_t polled_at = 0;
  int followers = 0;
  std::vector<Worker*> in_poller;  // Those of them that sleep.

  Thread watchdog = {.slice = internal::kShortKernelSlice};
  internal::Pace pace{kSlice};
  bool ticking = false;
  bool had_surplus = false;
  int64_t watchdog_due = INT64_MAX;
  int64_t next_recheck = 0;
  int64_t epoch_at_recheck = 0;
  bool brisk = false;
  int64_t epoch_seen = 0;
};

class Scheduler {
 public:
  Scheduler(Kernel& kernel, const std::vector<Seat>& seats, bool has_sockets);

  // A request reaches a socket; a plain thread submits a job.
  Fiber& Receive(int slot, const Work& work, internal::Kind kind);
  Fiber& Submit(const Work& work, internal::Kind kind);

  // Fibers that have been ready for longer than a wake-up takes.
  int waiting() const { return waiting_; }
  int peak_workers() const { return peak_workers_; }  // Outside the caches.
  // What the fibers of a class that have ended were to compute.
  int64_t work_done(Class priority) const { return work_done_[priority]; }

 private:
  int64_t now() const { return kernel_.now(); }

  // fibers.cc: what a worker does.
  Fiber& NewFiber(const Work& work, internal::Kind kind);
  void Ready(Fiber& fiber);
  void RunFor(Slot& slot, Worker& worker, int64_t cost, Action then);
  void Step(Fiber& fiber);
  void SpawnAndJoin(Fiber& fiber);
  void End(Fiber& fiber);
  bool EndRun(Fiber& fiber, int64_t ended_at);
  void Shift(Slot& slot, Worker& self, Fiber* chain = nullptr);
  void Spin(Slot& slot, Worker& self, int64_t start);
  void HandOff(Slot& slot, Worker* self, Fiber* next);
  void BeginRun(Slot& slot, Fiber& fiber);
  void SetLoose(Slot& slot, Fiber& fiber);
  void Contend(Slot& slot, Worker& self, int yields, bool summoned);
  bool LeaveToDrain(Slot& slot);
  void Rest(Slot& slot, Worker& self, bool follow);
  void Follow(Slot& slot, Worker& self);

  // choose.cc: who runs next, and who is told.
  Fiber* Choose(Slot& slot, Worker* self, Fiber* chain = nullptr);
  internal::Choices ChoicesOf(Slot& slot);
  Fiber* Resolve(Slot& slot, Worker* self, Fiber* job);
  Fiber* ReleaseBackground(Slot& slot, Worker* self);
  Fiber* Admit(Slot& slot, Worker* self, Fiber* job);
  Fiber* Start(Slot& slot, Worker* self, Fiber* job, bool out_of_turn);
  Fiber* Steal(Slot& slot, Worker* self);
  void StealHigh(Slot& slot);
  Fiber* Search(Slot& slot, Worker* self, Fiber* chain = nullptr);
  Worker& TakeThread(Slot& slot, bool background = false);
  void Poll(Slot& slot, int64_t interval);
  int64_t NextRelease(const Slot& slot) const;
  bool NewWorkWaits(const Slot& slot) const;
  Slot* FindNear(const Seat::Ranges& ranges,
                 const std::function<bool(Slot&)>& accept);
  Slot* FindVictim(const Slot& slot);
  Slot* FindIdle(const Slot& slot, bool skip_summoned);
  void EnqueueFromOutside(Slot& near, Fiber& job);
  void Announce(Slot& slot);
  void Dispatch(Slot& slot);
  void Cover(Slot& slot);
  void Offer(Slot& slot, bool insist = false);
  void PassWakeOn(Slot& slot);
  void Summon(Slot& slot);

  // watchdog.cc
  void Alert(Slot& slot);
  void WakeWatchdogBy(Slot& slot, int64_t time);
  void Look(Slot& slot);
  void RoundOfLoose(Slot& slot);
  void Watch(Slot& slot, Fiber& fiber);
  void SeeToWork(Slot& slot, bool progress);
  void Sleep(Slot& slot);
  void Retake(Slot& slot);
  void AddLoose(Fiber& fiber);
  bool TakePulse(Fiber& fiber);
  void Record(Fiber& fiber, bool computes);
  void NoteLongRun(Fiber& fiber);
  void StopCountingAsLong(Fiber& fiber, int64_t ended_at);

  Kernel& kernel_;
  std::vector<Slot> slots_;
  std::deque<Worker> workers_;
  std::vector<Worker*> demoted_;  // Idle ones.
  std::deque<Fiber> fibers_;
  int spinners_ = 0;
  bool uses_high_ = false;
  std::array<int64_t, 3> work_done_{};
  int waiting_ = 0;
  int busy_workers_ = 0;
  int peak_workers_ = 0;
};

}  // namespace baton::sim

#endif  // BATON_TESTS_SIM_SCHEDULER_H_
