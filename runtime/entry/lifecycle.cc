#include "runtime/entry/lifecycle.h"

#include <pthread.h>

#include <algorithm>
#include <array>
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
#include "kernel_shim/rseq.h"
#include "kernel_shim/signals.h"
#include "kernel_shim/standing.h"
#include "runtime/base/report.h"
#include "runtime/core/runtime.h"
#include "runtime/core/slot_table.h"
#include "runtime/core/thread_pool.h"
#include "runtime/entry/give_way.h"
#include "runtime/sched/carrier.h"
#include "runtime/sched/search.h"
#include "runtime/watch/spawner.h"

namespace baton::internal {
namespace {

constexpr char kForkedMessage[] =
    "this process was forked while baton was running, and has none of its "
    "threads; exec first, or fork before the first Spawn or after Shutdown";

constinit Lock lifecycle_lock;  // Held while the phase changes.

// The plain threads that have a RuntimeUse, counted by the CPU where it began.
struct alignas(64) Users {
  std::atomic<int> count{0};
};
constinit std::array<Users, 128> users;

int CountUsers() {
  int sum = 0;
  for (const Users& some : users) sum += some.count.load();
  return sum;
}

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
    kernel::SetAffinity(0, CurrentTable().cpus);
    kernel::SetKernelSlice(0, 0);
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
  if (CountUsers() != 0) return false;
  // In this order, so that a match means that none was left in between.
  const uint64_t finished = runtime.Total(Counter::kFinished);
  return finished == runtime.Total(Counter::kSpawned);
}

// With no fiber left, whatever is queued is stale.
void DropEntries(Slot& slot) {
  const auto drop = [](Runnable* entry) {
    if (entry != nullptr) static_cast<Job*>(entry)->Unref();
    return entry != nullptr;
  };
  while (drop(slot.queues.next.Take()) || drop(slot.queues.normal.jobs.Pop()) ||
 drop(slot.queues.high.jobs.Pop()) || drop(slot.backlog.ReleaseBackground(kNever)) ||
         drop(slot.backlog.Release(0, kNever)) ||
         drop(thread_pool.TakeEntry())) {
  }
}

// No fiber is left, and no plain thread is inside the scheduler.
void Stop() {
  runtime.phase.store(Phase::kStopping);
  StopThreads();
  for (Slot* slot : runtime.slots()) DropEntries(*slot);
  runtime.slot_count.store(0, std::memory_order_release);
  runtime.phase.store(Phase::kStopped);
}

int StartWithSignalsBlocked() {
  const kernel::BlockAllSignals blocked;
  sigset_t fiber_signals = blocked.previous();
  sigdelset(&fiber_signals, SIGURG);
  return StartThreads(fiber_signals);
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
  if (config->preemption == Preemption::kSignal ||
      config->preemption == Preemption::kTick) {
    kernel::InstallPreemptHandler(&OnPreemptSignal);
  }
  // Every sleeping fiber is in the hash, and each wake-up walks one bucket.
  kernel::GrowFutexHash(static_cast<int>(std::bit_ceil(
      2U *
      static_cast<unsigned>(std::clamp(config->max_threads, 512, 32768)))));
  if (const int error = StartWithSignalsBlocked()) {
    Stop();
    return absl::ResourceExhaustedError(absl::StrCat(
        "cannot create the threads for ", config->slots, " slots (",
        std::strerror(error), "); the tightest limit is ",
        kernel::TightestThreadLimit().name));
  }
  runtime.phase.store(Phase::kRunning);
  return absl::OkStatus();
}

}  // namespace

void RuntimeUse::Begin() {
  if (Collector::current != nullptr) return;  // A watchdog.
  users_ = &users[kernel::CurrentCpu() % users.size()].count;
  // Pairs with Shutdown, which changes the phase and then reads the counts.
  users_->fetch_add(1);
  if (runtime.phase.load() == Phase::kRunning) return;
  CheckNotForked();
  // Shutdown may be about to join this thread, with the lock below held.
  while (has_retired && runtime.phase.load() == Phase::kClosing)
    kernel::YieldCpu();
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
                   " fibers unfinished, and ", internal::CountUsers(),
                   " plain threads waiting for sockets"));
}

}  // namespace baton
