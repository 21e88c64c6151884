#include "runtime/entry/lifecycle.h"

#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdlib>
#include <memory>
#include <mutex>
#include <new>
#include <string>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "baton/runtime.h"
#include "kernel_shim/clock.h"
#include "kernel_shim/proc.h"
#include "kernel_shim/rseq.h"
#include "kernel_shim/signals.h"
#include "kernel_shim/standing.h"
#include "runtime/base/report.h"
#include "runtime/core/poller.h"
#include "runtime/core/runtime.h"
#include "runtime/core/slot_table.h"
#include "runtime/core/thread_pool.h"
#include "runtime/entry/give_way.h"
#include "runtime/policy/params.h"
#include "runtime/sched/carrier.h"
#include "runtime/sched/search.h"
#include "runtime/watch/spawner.h"

namespace baton::internal {

constinit std::atomic<bool> poller_lost{false};

namespace {

constexpr char kForkedMessage[] =
    "this process was forked while baton was running, and has none of its "
    "threads; exec first, or fork before the first Spawn or after Shutdown";

constinit Lock lifecycle_lock;  // Held while the phase changes.
// Under that lock.
constinit bool main_has_ended = false;  // By pthread_exit.
constinit bool has_undertaker = false;
constinit Config* config = nullptr;  // Never freed.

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

bool OnFault(const void* address) {
  const Worker* self = this_worker;
  if (self == nullptr || self->job == nullptr ||
      !self->thread.IsGuard(address)) {
    return false;
  }
  Report("stack overflow (see Options::stack_size) in fiber",
         self->job->name != nullptr ? self->job->name : "(unnamed)");
  return true;
}

void InForkedChild() {
  main_has_ended = has_undertaker = false;
  if (runtime.phase.load() == Phase::kStopped) {
    // A thread that was about to start the runtime is not here.
    std::construct_at(&lifecycle_lock);
    config = nullptr;  // It may be half written.
    for (Users& some : users) some.count.store(0);
    return;
  }
  runtime.phase.store(Phase::kForked);
  if (Worker* self = std::exchange(this_worker, nullptr)) {
    self->attention.store(false, std::memory_order_relaxed);
    kernel::SetAffinity(0, CurrentTable().cpus);
    kernel::SetKernelSlice(0, 0);
  }
}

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
         drop(slot.queues.high.jobs.Pop()) ||
         drop(slot.backlog.ReleaseBackground(kNever)) ||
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

// The caller has the lifecycle lock, and the runtime is running.
template <class Condition>
bool StopIfQuiescentAnd(Condition condition) {
  runtime.phase.store(Phase::kClosing);
  if (!Quiescent() || !condition()) {
    runtime.phase.store(Phase::kRunning);
    return false;
  }
  Stop();
  return true;
}

// Whether threads may be waiting in a poller that is lost.
bool PollerIsStuck() {
  for (const Slot* slot : runtime.slots()) {
    if (slot->followers.load() > 0) poller.load()->Interrupt(slot->index);
  }
  return poller_lost.load();
}

// After main has called pthread_exit, the process ends with its last thread.
// The undertaker stops the runtime once that has no work, and the program has
// no thread left that could give it any.
void* Undertake(void*) {
  const auto alone = [] {
    const int before = OwnThreads();
    const int all = kernel::ThreadCount();  // With main, and this one.
    return all <= std::min(before, OwnThreads()) + 2;
  };
  const kernel::BlockAllSignals blocked;
  kernel::NameThisThread("baton-exit");
  kernel::Permit never;
  for (int64_t pause = kCalmPeriod;;
       pause = std::min(2 * pause, kReviewPeriod)) {
    {
      const std::lock_guard guard(lifecycle_lock);
      if (runtime.phase.load() == Phase::kStopped) {
        has_undertaker = false;
        return nullptr;
      }
      if (alone() && Quiescent() && PollerIsStuck()) break;
      if (alone() && StopIfQuiescentAnd(alone)) continue;
    }
    never.Wait(kernel::Now() + pause);
  }
  std::exit(0);  // As the last thread would.
}

// The caller has the lifecycle lock.
void CallUndertakerIfNeeded() {
  if (!main_has_ended || has_undertaker ||
      runtime.phase.load() != Phase::kRunning) {
    return;
  }
  pthread_t thread;
  has_undertaker = pthread_create(&thread, nullptr, &Undertake, nullptr) == 0;
  if (has_undertaker) {
    pthread_detach(thread);
  } else {
    Report(
        "main has called pthread_exit, and no thread can be created to end the "
        "process; it needs a call to Shutdown or exit");
  }
}

// Does nothing unless the caller is the main thread.
void WatchForEndOfMain() {
  if (kernel::ThreadId() != getpid()) return;
  static pthread_key_t key;
  static const int error = pthread_key_create(&key, [](void*) {
    if (runtime.phase.load() == Phase::kForked) return;
    const std::lock_guard guard(lifecycle_lock);
    main_has_ended = true;
    CallUndertakerIfNeeded();
  });
  if (error == 0) pthread_setspecific(key, &key);
}

[[gnu::constructor]] void OnLoad() {
  kernel::StayLoaded();
  pthread_atfork(nullptr, nullptr, &InForkedChild);
  WatchForEndOfMain();
}

int StartWithSignalsBlocked() {
  const kernel::BlockAllSignals blocked;
  sigset_t fiber_signals = blocked.previous();
  sigdelset(&fiber_signals, SIGURG);
  return StartThreads(fiber_signals);
}

// The caller has the lifecycle lock, and the runtime is stopped. So it stays,
// after an error or bad_alloc.
absl::Status Start(const Options& options) {
  absl::StatusOr<Config> resolved = ResolveConfig(options);
  if (!resolved.ok()) return resolved.status();
  if (config == nullptr) config = new Config;
  *config = *std::move(resolved);
  runtime.config = config;
  runtime.phase.store(Phase::kStarting);
  absl::Cleanup undo = Stop;
  kernel::InstallFaultHandler(&OnFault);
  if (config->preemption == Preemption::kSignal ||
      config->preemption == Preemption::kTick) {
    kernel::InstallPreemptHandler(&OnPreemptSignal);
  }
  if (const int error = StartWithSignalsBlocked()) {
    return absl::ResourceExhaustedError(
        absl::StrCat("cannot create the threads for ", config->slots, " slots",
                     WhyNoThread(error)));
  }
  std::move(undo).Cancel();
  runtime.phase.store(Phase::kRunning);
  WatchForEndOfMain();
  CallUndertakerIfNeeded();
  return absl::OkStatus();
}

// For the first Spawn, which may come from any thread, and cannot fail. So the
// CPUs are the process's, whatever the caller's pin; and a shortage of memory
// or threads has some time to pass.
void StartUnasked() {
  const kernel::CpuSet own = kernel::CpuSet::Of(0);
  kernel::CpuSet cpus = kernel::CpuSet::Of(getpid());
  cpus.Merge(own);
  if (cpus != own) kernel::SetAffinity(0, cpus);
  absl::Status status(absl::StatusCode::kResourceExhausted, "");
  PollUntil(kernel::Now() + kStall, [&] {
    try {
      status = Start({});
    } catch (const std::bad_alloc&) {
    }
    return !absl::IsResourceExhausted(status);
  });
  if (cpus != own) kernel::SetAffinity(0, own);
  if (status.ok()) return;
  if (status.message().empty()) Fatal("cannot start: out of memory");
  Fatal(absl::StrCat("cannot start: ", status.message()).c_str());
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
  while (has_retired && runtime.phase.load() == Phase::kClosing) {
    kernel::YieldCpu();
  }
  if (has_retired && runtime.stopping()) {
    Fatal(
        "the destructor of a thread_local used baton while Shutdown was ending "
        "its thread");
  }
  const std::lock_guard guard(lifecycle_lock);
  if (runtime.phase.load() != Phase::kRunning) StartUnasked();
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
  if (internal::PollerIsStuck()) {
    return absl::FailedPreconditionError(internal::kPollerLostMessage);
  }
  const auto try_to_stop = [] {
    const std::lock_guard guard(internal::lifecycle_lock);
    return runtime.phase.load() == Phase::kStopped ||
           internal::StopIfQuiescentAnd([] { return true; });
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
