#include "runtime/sched/dispatch.h"

#include <sys/resource.h>

#include <algorithm>
#include <mutex>
#include <utility>

#include "kernel_shim/clock.h"
#include "runtime/sched/block_pool.h"
#include "runtime/sched/choose.h"
#include "runtime/sched/enqueue.h"
#include "runtime/sched/placement.h"
#include "runtime/sched/probes.h"
#include "runtime/sched/retake.h"
#include "runtime/sched/runtime.h"
#include "runtime/sched/search.h"
#include "runtime/sched/sentinel.h"
#include "runtime/sched/spawner.h"
#include "runtime/sched/thread_pool.h"
#include "runtime/sched/watchdog.h"

namespace baton::internal {
namespace {

// A run shorter than this is over before an idle slot could have been woken and
// a fiber moved there.
constexpr int64_t kBriefRun = 20'000;
// Preempted fibers take turns with one another: the first of this many slices,
// and later ones of the square of it.
constexpr int64_t kTurnSlices = 4;
// See FinishFiber.
constexpr int kUnclockedRuns = 7;
constexpr int64_t kTinyRuns = 4'000;
// Room for the frames of the trimming itself.
constexpr size_t kStackMargin = 4096;

constinit const std::atomic<bool> never_raised{false};

uint64_t CountSleeps() {
  rusage usage{};
  getrusage(RUSAGE_THREAD, &usage);
  return usage.ru_nvcsw;
}

void NoteQueueWait(Worker& self, Counters& counters) {
  if (const int64_t queued_at = std::exchange(self.queued_at, 0)) {
    counters.AddQueueWait(kernel::Now() - queued_at);
  }
}

// Sees to it that the watchdog will look at the run that has just begun.
void AlertWatchdog(Slot& slot, bool spare_time, int64_t now) {
  const bool signalling = slot.signalling.load(std::memory_order_relaxed);
  const bool rouse = spare_time || slot.watch.load() != Watch::kTicking;
  // A waker that we cut short is still runnable, and would be in its way.
  const bool waker_left =
      signalling && slot.handing_off.load(std::memory_order_relaxed);
  // A yield can also give the CPU to another process, so not while all is calm.
  const bool watched = spare_time || signalling ||
                       slot.sentinel_wanted.load(std::memory_order_relaxed);
  if (watched && (rouse || waker_left || WatchdogIsDue(slot, now))) {
    LetWatchdogRun(slot, rouse);
  } else if (rouse) {
    RouseWatchdog(slot);
  }
}

// Makes the caller the holder of a slot that it was given, claimed or retook.
void Occupy(Worker& self, Slot& slot) {
  self.slot = &slot;
  Place(self, slot.placement.load(std::memory_order_relaxed));
  slot.turn.now = kernel::Now();
}

// Takes up a grant, if the permit came with one.
bool TakeGrant(Worker& self) {
  self.slot = self.grant.exchange(nullptr, std::memory_order_acquire);
  if (self.slot == nullptr) return false;
  Occupy(self, *self.slot);
  return true;
}

// Runs the caller's job, and returns the claimed job that should follow it.
Job* RunJob(Worker& self, bool handed) {
  Job* job = self.job;
  self.fiber_id.store(job->id, std::memory_order_relaxed);
  self.stack = Worker::Stack::kUsed;
  self.brief = false;
  self.turn_left = 0;
  BATON_PROBE(start, job->id, self.slot != nullptr ? self.slot->index : -1,
              job->name);
  if (self.slot != nullptr) {
    BeginRun(self, handed);
  } else {
    NoteQueueWait(self, runtime.shared_counters);
    self.Show(FiberState::kRetaken, kernel::Now());
    self.attention.store(true, std::memory_order_relaxed);
  }
  AddHolds(-1);
  return job->run(job);  // Takes the hold again.
}

// Reading the clock is a large part of a tiny fiber's cost, so after one, the
// next few leave `turn.now` as it is. They then share a time slice, which the
// watchdog enforces as it would for one fiber.
void FinishFiber(Worker& self) {
  Slot& slot = *self.slot;
  Turn& turn = slot.turn;
  if (turn.unclocked > 0 && self.turn_left == 0 &&
      !self.attention.load(std::memory_order_relaxed)) {
    --turn.unclocked;
    return EndRun(slot, false);
  }
  const int64_t before = turn.now;
  FinishRun(self, false);
  turn.unclocked = turn.now - before < kTinyRuns ? kUnclockedRuns : 0;
}

// Runs fibers for as long as this thread is the one to run them.
void RunJobs(Worker& self) {
  bool handed = true;
  if (self.job == nullptr) {
    if (!PassOn(self, nullptr)) return;
    handed = false;
  }
  const bool started_loose = self.slot == nullptr;
  uint64_t sleeps = started_loose ? CountSleeps() : 0;
  for (;; handed = false) {
    Job* sibling = RunJob(self, handed);
    if (TryEnter(self)) {
      FinishFiber(self);
      self.Show(FiberState::kNone, self.slot->turn.now);
      if (!PassOn(self, sibling)) return;
      continue;
    }
    self.Show(FiberState::kNone, kernel::Now());
    if (sibling != nullptr) thread_pool.DeferClaimed(sibling);
    // For as long as each of its fibers blocks, it works as a pool's thread.
    if (started_loose) {
      const uint64_t before = std::exchange(sleeps, CountSleeps());
      if (sleeps != before && TakeJobWithoutSlot(self)) {
        Unpin(self);
        continue;
      }
    }
    return thread_pool.Put(self, self.last_slot);
  }
}

// The sentinel has woken its standby.
void Relieve(Worker& self) {
  Slot& slot = *self.last_slot;
  if (!Retake(slot, std::exchange(self.suspect, 0), RetakeCause::kSentinel)) {
    return thread_pool.Put(self, &slot);
  }
  Occupy(self, slot);
  WantSpares();
  RunJobs(self);
}

}  // namespace

BATON_THREAD_LOCAL Worker* this_worker = nullptr;
BATON_THREAD_LOCAL bool has_retired = false;
BATON_THREAD_LOCAL PreemptionState preemption_state = {{0}, &never_raised};

void EnterWorker(Worker& self) {
  AddHolds(1);
  AdoptBlockCache();
  self.sleeps.store(0, std::memory_order_relaxed);
  this_worker = &self;
  preemption_state.attention = &self.attention;
  self.Show(FiberState::kNone, kernel::Now());
  const std::lock_guard guard(self.placement_lock);
  self.tid.store(kernel::ThreadId(), std::memory_order_relaxed);
}

void LeaveWorker(Worker& self) {
  // Destructors of thread_local objects run as on a plain thread.
  this_worker = nullptr;
  has_retired = true;
  preemption_state.attention = &never_raised;
  const std::lock_guard guard(self.placement_lock);
  self.tid.store(0, std::memory_order_relaxed);
}

void CarryFibers(Worker& self) {
  thread_pool.Put(self, nullptr);
  for (;;) {
    self.permit.Wait();
    if (TakeGrant(self) || self.job != nullptr) {
      RunJobs(self);
    } else if (self.suspect != 0) {
      Relieve(self);
    } else if (self.stack == Worker::Stack::kToTrim) {
      self.thread.TrimStack(static_cast<char*>(__builtin_frame_address(0)) -
                            kStackMargin);
      self.stack = Worker::Stack::kTrimmed;
      thread_pool.Put(self, self.last_slot);
    } else {
      return;
    }
  }
}

bool FinishRun(Worker& self, bool preempted) {
  Slot& slot = *self.slot;
  slot.turn.now = kernel::Now();
  slot.turn.unclocked = 0;
  const int64_t length =
      slot.turn.now - slot.run_start.load(std::memory_order_relaxed);
  self.brief = length < kBriefRun;
  const bool resumed = self.turn_left != 0;
  const bool goes_on = preempted && self.turn_left > length + kBriefRun;
  if (goes_on) {
    self.turn_left -= length;
  } else if (preempted) {
    self.turn_left =
        runtime.config->slice * kTurnSlices * (resumed ? kTurnSlices : 1);
  } else {
    self.turn_left = 0;
  }
  EndRun(slot, preempted);
  return goes_on;
}

void BeginRun(Worker& self, bool handed) {
  Slot& slot = *self.slot;
  const Turn& turn = slot.turn;
  const int64_t now = turn.now;
  NoteQueueWait(self, slot.counters);
  self.last_slot = &slot;
  self.Show(FiberState::kRunning, now);
  self.attention.store(false, std::memory_order_relaxed);

  const bool spare_time = turn.on_spare_time;
  // It saves the watchdog one of two looks before it may signal this thread.
  self.has_slept = self.has_slept || handed;
  if (self.has_slept && slot.signalling.load(std::memory_order_relaxed)) {
    self.has_slept = false;
    self.sleeps.store(CountSleeps(), std::memory_order_relaxed);
  }
  const int64_t slice = SliceOf(slot);
  slot.holder.store(&self, std::memory_order_release);
  slot.run_start.store(now, std::memory_order_relaxed);
  slot.safe_until.store(spare_time ? now : now + slice,
                        std::memory_order_relaxed);
  slot.rotate_after.store(now + (self.turn_left != 0 ? self.turn_left : slice),
                          std::memory_order_relaxed);
  self.word = MakeWord(EpochOf(slot.word.load(std::memory_order_relaxed)) + 1,
                       SlotState::kRunning);
  // Sequentially consistent, like the watchdog's store to `watch`: it does not
  // go to sleep on a run that does not wake it.
  slot.word.exchange(self.word);
  Chaos();
  AlertWatchdog(slot, spare_time, now);
  ArmSentinel(slot);
  BATON_PROBE(resume, self.fiber_id.load(std::memory_order_relaxed), slot.index,
              handed ? 1 : 0);
}

bool PassOn(Worker& self, Job* child, bool may_spin) {
  Slot& slot = *self.slot;
  self.scheduling = true;
  Worker* next = FindAnywhere(slot, self, child, may_spin);
  self.scheduling = false;
  if (next != nullptr) StayAwake(slot);
  if (next == &self) return true;

  self.slot = nullptr;
  self.last_slot = &slot;
  // In the cache first, so that the very next job finds this thread there.
  if (self.can_start_fiber()) thread_pool.Put(self, &slot);
  if (next != nullptr) {
    HandOff(self, slot, *next);
  } else {
    Sleep(slot);
  }
  return false;
}

void HandOff(Worker& self, Slot& slot, Worker& next) {
  slot.counters.Add(Counter::kHandoffs);
  const int index = slot.index;
  BATON_PROBE(handoff, index, self.tid.load(std::memory_order_relaxed),
              next.tid.load(std::memory_order_relaxed), next.job->id);
  slot.handing_off.store(true, std::memory_order_relaxed);
  Grant(slot, next);
  slot.handing_off.store(false, std::memory_order_relaxed);
  BATON_PROBE(handoff_sent, index);
}

void AwaitSlot(Worker& self) {
  self.permit.Wait();
  TakeGrant(self);
  BeginRun(self, true);
}

void Rejoin(Worker& self) {
  BATON_PROBE(ready, self.fiber_id.load(std::memory_order_relaxed), -1);
  const int index = runtime.idle.Claim(self.last_slot->index);
  if (index == runtime.idle.kNone) {
    self.Show(FiberState::kRunnable, kernel::Now());
    Enqueue(nullptr, &self);
    return AwaitSlot(self);
  }
  Slot& slot = *runtime.slots()[index];
  slot.SetState(SlotState::kScheduling);
  Occupy(self, slot);
  slot.turn.chain_start = slot.turn.rotated_at = slot.turn.now;
  BeginRun(self, false);
}

}  // namespace baton::internal
