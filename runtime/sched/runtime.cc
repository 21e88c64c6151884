// Starting and stopping the runtime.

#include "runtime/sched/runtime.h"

#include <pthread.h>

#include <algorithm>
#include <bit>
#include <csignal>
#include <cstring>
#include <memory>
#include <mutex>
#include <string>

#include "absl/strings/str_cat.h"
#include "baton/runtime.h"
#include "kernel_shim/clock.h"
#include "kernel_shim/futex.h"
#include "kernel_shim/limits.h"
#include "kernel_shim/signals.h"
#include "runtime/sched/enqueue.h"
#include "runtime/sched/placement.h"
#include "runtime/sched/report.h"
#include "runtime/sched/scheduler.h"
#include "runtime/sched/sentinel.h"
#include "runtime/sched/spawner.h"
#include "runtime/sched/thread_pool.h"
#include "runtime/sched/watchdog.h"

namespace baton::internal {

constinit Runtime runtime;

namespace {

constexpr char kForkedMessage[] =
    "this process was forked while baton was running, and has none of its "
    "threads; exec first, or fork before the first Spawn or after Shutdown";

constinit Lock lifecycle_lock;  // Held while the phase changes.

void OnFault(const void* address) {
  const Worker* self = this_worker;
  if (self != nullptr && self->job != nullptr &&
      self->thread.IsGuard(address)) {
    Report("stack overflow (see Options::stack_size) in fiber",
           self->job->name != nullptr ? self->job->name : "(unnamed)");
  }
}

void InForkedChild() {
  if (runtime.phase.load() == Phase::kStopped) {
    std::construct_at(&lifecycle_lock);  // Its holder, if any, is not here.
    return;
  }
  runtime.phase.store(Phase::kForked);
  if (Worker* self = std::exchange(this_worker, nullptr)) {
    self->attention.store(false, std::memory_order_relaxed);
    RestoreProcessMask();
  }
}

[[maybe_unused]] const int fork_handler =
    pthread_atfork(nullptr, nullptr, &InForkedChild);

// Calls `done` until it is true or `until` has passed. For rare, slow things.
template <class Done>
bool PollUntil(int64_t until, Done done) {
  kernel::Permit never;
  for (int64_t pause = 20'000; !done();
       pause = std::min<int64_t>(2 * pause, 2'000'000)) {
    const int64_t now = kernel::Now();
    if (now >= until) return false;
    never.Wait(std::min(now + pause, until));
  }
  return true;
}

bool Quiescent() {
  if (runtime.outsiders.load() != 0) return false;
  // In this order, so that a match means that none was left in between.
  const uint64_t finished = runtime.Total(Counter::kFinished);
  return finished == runtime.Total(Counter::kSpawned);
}

void CreateSlots(int count) {
  for (int i = runtime.slots_created.load(); i < count; ++i) {
    runtime.all_slots[i] = new Slot(i, &runtime.heaps_with_timers);
    runtime.slots_created.store(i + 1, std::memory_order_release);
  }
  runtime.slot_count.store(count, std::memory_order_release);
  runtime.idle.Reset(count);
  for (Slot* slot : runtime.slots()) {
    slot->turn = {};
    runtime.idle.Add(slot->index);
  }
}

int StartThreads() {
  const kernel::BlockAllSignals blocked;
  sigset_t fiber_signals = blocked.previous();
  sigdelset(&fiber_signals, SIGURG);
  for (Slot* slot : runtime.slots()) {
    if (const int error = StartWatchdog(*slot)) return error;
    if (runtime.config->pinning == Pinning::kOff) continue;
    if (const int error = StartSentinel(*slot)) return error;
  }
  return StartSpawner(fiber_signals);
}

// No fiber is left, and no plain thread is inside the scheduler.
void Stop() {
  runtime.phase.store(Phase::kDraining);
  int awake = runtime.config->slots;
  PollUntil(kNever, [&] {
    while (runtime.idle.Claim(-1) != runtime.idle.kNone) --awake;
    WakeSlot();  // The one in the poller.
    return awake == 0;
  });
  runtime.phase.store(Phase::kStopping);
  StopSentinels();
  for (Slot* slot : runtime.slots()) StopWatchdog(*slot);
  // What is left in the queues is stale.
  for (Slot* slot : runtime.slots()) {
    while (Runnable* item = slot->ring.Pop()) runtime.global.Push(item);
  }
  while (Runnable* item = runtime.global.Pop())
    static_cast<Job*>(item)->Unref();
  thread_pool.TakeDeferred();
  StopSpawner();
  runtime.slot_count.store(0, std::memory_order_release);
  runtime.phase.store(Phase::kStopped);
}

// The caller has the lifecycle lock, and the runtime is stopped.
absl::Status Start(const Options& options) {
  absl::StatusOr<Config> resolved = ResolveConfig(options);
  if (!resolved.ok()) return resolved.status();
  runtime.phase.store(Phase::kStarting);
  static Config* const config = [] {
    kernel::InstallFaultHandler(&OnFault);
    return new Config;
  }();
  *config = *std::move(resolved);
  runtime.config = config;
  runtime.may_spin.store(config->may_spin, std::memory_order_relaxed);
  if (config->preemption != Preemption::kCooperative) {
    kernel::InstallPreemptHandler(&OnPreemptSignal);
  }
  // Every sleeping fiber is in the hash, and each wake-up walks one bucket.
  kernel::GrowFutexHash(static_cast<int>(std::bit_ceil(
      2U *
      static_cast<unsigned>(std::clamp(config->max_threads, 512, 32768)))));
  CreateSlots(config->slots);
  StartPlacement();
  if (const int error = StartThreads()) {
    Stop();
    return absl::ResourceExhaustedError(absl::StrCat(
        "cannot create the threads for ", config->slots, " slots (",
        std::strerror(error), "); the tightest limit is ",
        kernel::TightestThreadLimit().name));
  }
  runtime.phase.store(Phase::kRunning);
  if (PollsForIo()) WakeSlot();  // Sockets outlive a Shutdown.
  return absl::OkStatus();
}

}  // namespace

uint64_t Runtime::Total(Counter counter) const {
  uint64_t total = shared_counters.Get(counter);
  const int count = slots_created.load(std::memory_order_acquire);
  for (int i = 0; i < count; ++i) total += all_slots[i]->counters.Get(counter);
  return total;
}

RuntimeUse::RuntimeUse() {
  if (this_worker != nullptr) return;
  // Pairs with Shutdown, which changes the phase and then reads the count.
  runtime.outsiders.fetch_add(1);
  if (runtime.phase.load() == Phase::kRunning) return;
  CheckNotForked();
  if (has_retired && runtime.stopping()) {
    Fatal(
        "the destructor of a thread_local used baton while Shutdown was ending "
        "its thread");
  }
  const std::lock_guard guard(lifecycle_lock);
  if (runtime.phase.load() == Phase::kRunning) return;
  if (const absl::Status status = Start({}); !status.ok()) {
    Fatal(absl::StrCat("cannot start: ", status.message()).c_str());
  }
}

RuntimeUse::~RuntimeUse() {
  if (this_worker == nullptr) runtime.outsiders.fetch_sub(1);
}

int SlotCount() {
  const RuntimeUse use;
  return runtime.config->slots;
}

void CheckNotForked() {
  if (runtime.phase.load(std::memory_order_relaxed) == Phase::kForked) {
    Fatal(kForkedMessage);
  }
}

}  // namespace baton::internal

namespace baton {

using internal::Phase;
using internal::runtime;

absl::Status Init(const Options& options) {
  if (runtime.phase.load() == Phase::kForked) {
    return absl::FailedPreconditionError(internal::kForkedMessage);
  }
  const internal::Locked locked(internal::lifecycle_lock);
  if (runtime.phase.load() != Phase::kStopped) {
    return absl::FailedPreconditionError(
        "baton is running already; call Init before the first Spawn, or after "
        "Shutdown");
  }
  return internal::Start(options);
}

absl::Status Shutdown(Deadline deadline) {
  if (runtime.phase.load() == Phase::kForked) {
    return absl::FailedPreconditionError(internal::kForkedMessage);
  }
  if (internal::this_worker != nullptr) {
    return absl::FailedPreconditionError(
        "Shutdown from a fiber would wait for that fiber; call it from a plain "
        "thread");
  }
  const auto try_to_stop = [] {
    const std::lock_guard guard(internal::lifecycle_lock);
    if (runtime.phase.load() == Phase::kStopped) return true;
    runtime.phase.store(Phase::kClosing);
    if (!internal::Quiescent()) {
      runtime.phase.store(Phase::kRunning);
      return false;
    }
    internal::Stop();
    return true;
  };
  if (internal::PollUntil(internal::DeadlineAccess::Nanos(deadline),
                          try_to_stop)) {
    return absl::OkStatus();
  }
  const uint64_t finished = runtime.Total(internal::Counter::kFinished);
  return absl::DeadlineExceededError(
      absl::StrCat("Shutdown gave up with ",
                   runtime.Total(internal::Counter::kSpawned) - finished,
                   " fibers unfinished, and ", runtime.outsiders.load(),
                   " plain threads waiting for sockets"));
}

}  // namespace baton
