#include "runtime/sched/carrier.h"

#include <unistd.h>

#include <tuple>
#include <utility>

#include "kernel_shim/standing.h"
#include "runtime/base/block_pool.h"
#include "runtime/base/probes.h"
#include "runtime/core/placement.h"
#include "runtime/core/poller.h"
#include "runtime/core/runtime.h"
#include "runtime/core/slot_table.h"
#include "runtime/core/thread_pool.h"
#include "runtime/core/wake.h"
#include "runtime/policy/takeover.h"
#include "runtime/sched/choose.h"
#include "runtime/sched/dispatch.h"
#include "runtime/sched/enqueue.h"
#include "runtime/sched/loose.h"

namespace baton::internal {
namespace {

constinit const std::atomic<bool> never_raised{false};

// Whether a worker with no fiber has a reason to take the slot from its holder.
bool WorthTaking(Slot& slot) {
  const int64_t now = kernel::Now();
  return WorthDisplacing(
      {.wary = slot.wary(),
       .overran = now - slot.run_start.load(std::memory_order_relaxed) >=
                  PeriodOf(runtime.config->slice),
       .holder_is_high =
           slot.priority.load(std::memory_order_relaxed) == Priority::kHigh,
       .work_waits = NewWorkWaits(slot, now) || thread_pool.DeferredMayStart(),
       .high_work_waits = slot.queues.HasHigh()});
}

// A holder that is working through a long queue may only have been pushed off
// its CPU, unless fibers have been blocking. Another thread would get through
// that no sooner, and the two would make each other's runs look long, so the
// slot becomes calm. Beside long runners it is worth trying, but not faster
// than the results can be judged.
bool LeaveToDrain(Slot& slot, pid_t holder, int64_t now) {
  const bool contended = slot.contended.load(std::memory_order_relaxed);
  if (!slot.backlogged() || slot.queues.HasHigh() ||
      (contended && slot.loose.count(Pulse::kUnknown) < kFreelyOpen) ||
      now - slot.loose_slept_at.load(std::memory_order_relaxed) < kLazyPeriod ||
      !ProvesRunnable(slot, holder)) {
    return false;
  }
  if (!contended) slot.wary_until.store(0, std::memory_order_relaxed);
  return true;
}

// Takes the slot from `run` for the caller, which is an idle worker.
Hold Displace(Slot& slot, uint64_t run) {
  const Config& config = *runtime.config;
  if (StateOf(run) != SlotState::kRunning || !config.watchdog) return {};
  Worker& holder = *slot.holder.load(std::memory_order_acquire);
  const pid_t tid = holder.thread_id();
  if (!MayDisplace(config.stops_fibers(), IsGuarded(holder), config.slice) &&
      (!holder.arrived.load(std::memory_order_relaxed) ||
       kernel::IsRunnable(tid).value_or(true))) {
    return {};
  }
  const int64_t now = kernel::Now();
  if (LeaveToDrain(slot, tid, now)) return {};
  // Admission must hear of long jobs even while the watchdog is passed over.
  if (slot.loose.count(Pulse::kUnknown) > kFreelyOpen)
    JudgeLoose(slot, Pulse::kUnknown, 1, now);
  Hold hold = Hold::Retake(slot, run, {kernel::ThreadCpuTime(tid), now});
  if (hold) slot.counters.Add(Counter::kSentinelRetakes);
  return hold;
}

// For a worker that has a CPU for reasons of its own: a follower with an event,
// or one whose loose fiber has ended. A handoff would only lose that CPU again.
Hold TakeAtOnce(Slot& slot) {
  if (Hold hold = Hold::Claim(slot)) return hold;
  return WorthTaking(slot) ? Displace(slot, slot.word.load()) : Hold();
}

// For a sentinel. It takes the slot from a holder that is off its CPU, and so
// is blocked or behind a loose fiber, unless it has itself just pushed it off.
Hold TakeIfStuck(Slot& slot) {
  for (bool may_yield = true;; may_yield = false, kernel::YieldCpu()) {
    // A yield goes back to the summoner only if no long runner wants the CPU.
    if (may_yield && slot.summoning.load(std::memory_order_relaxed) &&
        !slot.contended.load(std::memory_order_relaxed)) {
      continue;
    }
    if (Hold hold = Hold::Claim(slot)) return hold;
    if (!WorthTaking(slot)) return {};
    const uint64_t run = slot.word.load();
    const Worker* holder = slot.holder.load(std::memory_order_acquire);
    if (holder != nullptr && holder->arrived.load(std::memory_order_relaxed)) {
      const int64_t cpu_time = kernel::ThreadCpuTime(holder->thread_id());
      if (kernel::ThreadCpuTime(holder->thread_id()) == cpu_time) {
        if (Hold hold = Displace(slot, run)) return hold;
      }
    }
    if (!may_yield) break;
  }
  slot.no_sentinel.store(true, std::memory_order_relaxed);
  return {};
}

Hold AnswerSummons(Slot& slot) {
  Hold hold = TakeIfStuck(slot);
  slot.summoned.store(false);
  // Until now others have relied on us, should the slot become idle.
  if (!hold) hold = Hold::Claim(slot);
  hold ? hold.MarkWoken() : PassWakeOn(slot);
  return hold;
}

// Takes a place among the slot's followers, if one is wanted.
bool JoinFollowers(Slot& slot, bool returning) {
  if (slot.sockets.load() <= 0 || runtime.stopping() ||
      thread_pool.DeferredMayStart()) {
    return false;
  }
  int count = slot.followers.load();
  const bool grows =
      returning || slot.contended.load(std::memory_order_relaxed);
  const int places = (grows ? FollowersAllowed : FollowersWanted)(slot.wary());
  while (count < places) {
    if (slot.followers.compare_exchange_weak(count, count + 1)) return true;
  }
  return false;
}

void Demote(Worker& self) {
  if (std::exchange(self.demoted, true)) return;
  kernel::SetKernelSlice(0, kLongKernelSlice);
  std::ignore = nice(kBackgroundNice);  // On Linux, for this thread alone.
}

// What a worker does from one sleep in a cache to the next.
class Shift {
 public:
  explicit Shift(Worker& self) : self_(self), slot_(self.slot) {}

  void Run() {
    Hold hold = self_.job != nullptr ? RunJob(true) : AnswerSummons(*slot_);
    for (;;) {
      Found next;
      if (hold) next = FindOrRelease(hold, self_, std::exchange(sibling_, {}));
      const bool handed = next.worker != &self_;
      // If this thread has a job but is not next, it waits among the joins.
      if (self_.job != nullptr) {
        hold ? HandOff(std::move(hold), next, &self_) : CoverSockets(*slot_);
        if (handed) self_.permit.Wait();
        hold = RunJob(handed);
      } else if (ShouldFollow(next)) {
        if (hold) HandOff(std::move(hold), next, &self_);
        hold = Follow();
      } else {
        // In the cache first, so that the very next job finds this thread.
        thread_pool.Put(self_, slot_);
        if (hold) return HandOff(std::move(hold), next, &self_);
        if (thread_pool.has_deferred() || slot_->unpolled()) Announce(*slot_);
        return;
      }
    }
  }

 private:
  Hold RunJob(bool handed) {
    Job* job = self_.job;
    self_.stack_used = true;
    self_.brief = false;
    BATON_PROBE(start, job->id, self_.slot->index, job->name);
    Arrive(self_, handed, /*first=*/true);
    if (RunsLoose(self_.priority)) Demote(self_);
    AddHolds(-1);
    sibling_ = job->run(job);  // Holds off preemption again.
    from_poller_ = false;
    Hold hold = EndRun(self_);
    self_.Show(FiberState::kNone, hold ? hold.now() : kernel::Now());
    slot_ = hold ? &hold.slot() : &HomeOf(self_);
    if (hold) return hold;
    if (sibling_ != nullptr)
      EnqueueClaimed(*slot_, std::exchange(sibling_, {}));
    if (self_.demoted) return hold;
    hold = TakeAtOnce(*slot_);
    // While threads come back by themselves, no more need be summoned.
    if (hold && slot_->queues.HasNew())
      slot_->no_sentinel.store(true, std::memory_order_relaxed);
    return hold;
  }

  // A busy holder polls, in batches, if its slot is calm or has a long queue.
  bool ShouldFollow(const Found& next) {
    const bool useful = !self_.demoted &&
                        (!collided_ || (slot_->wary() && !slot_->backlogged()));
    collided_ = false;
    return useful &&
           (next.worker == nullptr || from_poller_ || slot_->wary()) &&
           JoinFollowers(*slot_, has_followed_);
  }

  Hold Follow() {
    Slot& slot = *slot_;
    Settle(self_, slot);
    Collector(slot).Await(kNever);
    // Those who are not needed here, or are needed for jobs, leave one by one.
    const int allowed =
        thread_pool.DeferredMayStart() ? 0 : FollowersAllowed(slot.wary());
    if (slot.followers.fetch_sub(1) - 1 > allowed) {
      poller.load()->Interrupt(slot.index);
    }
    from_poller_ = has_followed_ = true;
    Fence();
    Hold hold = TakeAtOnce(slot);
    collided_ = !hold;
    if (!hold) Announce(slot);
    return hold;
  }

  Worker& self_;
  Slot* slot_;
  Job* sibling_ = nullptr;  // Claimed, to run after the job that has ended.
  bool has_followed_ = false;
  bool from_poller_ = false;  // And has run no job since.
  bool collided_ = false;     // It came from there, and found the slot held.
};

void SetThread(Worker& self, pid_t tid, const std::atomic<int>* guards) {
  const Guard guard(self.thread_lock);
  self.tid.store(tid, std::memory_order_relaxed);
  self.guards = guards;
}

// A thread's time as a worker. It ends when the thread retires, or when
// pthread_exit or pthread_cancel has ended its fiber and unwinds its stack.
class Tenure {
 public:
  explicit Tenure(Worker& self) : self_(self) {
    self.demoted = false;
    this_worker = &self;
    preemption_state.attention = &self.attention;
    self.Show(FiberState::kNone, kernel::Now());
    SetThread(self, kernel::ThreadId(), &preemption_state.guards);
  }
  Tenure(const Tenure&) = delete;
  Tenure& operator=(const Tenure&) = delete;

  ~Tenure() {
    if (self_.run.load(std::memory_order_relaxed) != 0) {
      Hold hold = EndRun(self_);
      self_.Show(FiberState::kNone, kernel::Now());
      Dispatch(std::move(hold));
    }
    // Destructors of thread_local objects run as on a plain thread.
    this_worker = nullptr;
    has_retired = true;
    preemption_state.attention = &never_raised;
    SetThread(self_, 0, nullptr);
  }

 private:
  Worker& self_;
};

}  // namespace

BATON_THREAD_LOCAL PreemptionState preemption_state = {{0}, &never_raised, {0}};

void CarryFibers(Worker& self) {
  AddHolds(1);
  AdoptBlockCache();
  // A thread's first read may allocate, which the SIGURG handler must not.
  if (runtime.config->stops_fibers()) TableReader();
  kernel::SetKernelSlice(0, kShortKernelSlice);
  const Tenure tenure(self);
  for (Slot* cache = nullptr;;) {
    thread_pool.Put(self, cache);
    if (thread_pool.has_deferred()) Announce(*runtime.all_slots[0]);
    for (self.permit.Wait();
         self.job != nullptr || self.errand == Worker::Errand::kCoverSlot;
         self.permit.Wait()) {
      Shift(self).Run();
    }
    if (self.errand == Worker::Errand::kRetire) break;
    // Only the thread knows that no signal handler is using its stack.
    constexpr size_t kOwnFrames = 4096;
    self.thread.TrimStack(static_cast<char*>(__builtin_frame_address(0)) -
                          kOwnFrames);
    self.stack_used = false;
    cache = self.slot;
  }
}

bool IsGuarded(Worker& worker) {
  const Guard guard(worker.thread_lock);
  return worker.guards != nullptr &&
         worker.guards->load(std::memory_order_relaxed) != 0;
}

}  // namespace baton::internal
