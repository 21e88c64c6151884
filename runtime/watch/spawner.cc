#include "runtime/watch/spawner.h"

#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <cstring>
#include <new>
#include <string>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "kernel_shim/futex.h"
#include "kernel_shim/limits.h"
#include "kernel_shim/signals.h"
#include "kernel_shim/standing.h"
#include "runtime/base/block_pool.h"
#include "runtime/base/report.h"
#include "runtime/core/placement.h"
#include "runtime/core/poller.h"
#include "runtime/core/runtime.h"
#include "runtime/core/thread_pool.h"
#include "runtime/policy/takeover.h"
#include "runtime/policy/threads.h"
#include "runtime/sched/carrier.h"
#include "runtime/sched/dispatch.h"
#include "runtime/watch/cpu_watch.h"
#include "runtime/watch/watchdog.h"

namespace baton::internal {
namespace {

sigset_t fiber_signal_mask;

// Threads that run no program's code and are not in runtime.threads. Each is
// counted only while it is sure to exist.
constinit std::atomic<int> helpers{0};
constinit std::atomic<int> outliving{0};

// Those whose fiber has ended them, by pthread_exit or pthread_cancel.
constinit WorkerList exited;

// A child may have asked for a signal when its parent dies (PR_SET_PDEATHSIG),
// by which the kernel means the thread that started it.
void OutliveChildren(Worker& self) {
  outliving.fetch_add(1);
  while (!runtime.stopping() && kernel::ThisThreadHasChildren()) {
    self.permit.Wait(kernel::Now() + kLongIdle);
  }
  outliving.fetch_sub(1);
}

// `kLower` undoes the real-time priority that it inherits from the spawner.
template <bool kLower>
void WorkerMain(void* argument) {
  Worker& self = *static_cast<Worker*>(argument);
  self.thread.UseSignalStack();
  kernel::NameThisThread(kWorkerName);
  if (kLower) kernel::ShiftRealTimePriority(-1);
  pthread_sigmask(SIG_SETMASK, &fiber_signal_mask, nullptr);
  absl::Cleanup unwinding = [&self] {
    exited.PushBack(&self);
    runtime.spawner_permit.Resume();
  };
  CarryFibers(self);
  std::move(unwinding).Cancel();
  OutliveChildren(self);
}

template <class Visit>
void ForEachCache(Visit visit) {
  visit(thread_pool.demoted());
  visit(thread_pool.spares());
  for (Slot* slot : runtime.slots()) visit(slot->cache);
}

// Those that could carry any fiber.
int IdleThreads() {
  int count = -thread_pool.demoted().size();
  ForEachCache([&](const WorkerList& cache) { count += cache.size(); });
  return count;
}

int Threads() { return runtime.threads.load(std::memory_order_relaxed); }

// Has a follower leave the poller of each slot with more than `keep`. It goes
// back only if it is still wanted. Returns whether there was any.
template <class Keep>
bool RecallFollowers(Keep keep) {
  bool any = false;
  for (Slot* slot : runtime.slots()) {
    if (slot->followers.load() <= keep(*slot) || slot->watchdog_polls.load()) {
      continue;
    }
    poller.load()->Interrupt(slot->index);
    any = true;
  }
  return any;
}

std::string ExplainStall(int error) {
  if (error != 0) {
    return absl::StrCat("fibers are queued because no thread beyond ",
                        Threads(), " can be created", WhyNoThread(error));
  }
  return absl::StrCat("fibers are queued at the limit of ", Threads(),
                      " threads, set by ", runtime.config->thread_limit_name,
                      "; more are admitted whenever none of them starts for a "
                      "second");
}

// Returns what `step` does, or false if it must be tried again later.
template <class Step>
bool UnlessOutOfMemory(Step step) {
  try {
    return step();
  } catch (const std::bad_alloc&) {
    return false;
  }
}

// Every sleeping fiber is in the process's futex hash, and each wake-up walks
// one bucket.
void FitFutexHash(void* = nullptr) {
  kernel::GrowFutexHash(2 *
                        std::clamp(runtime.config->max_threads, 512, 32768));
}

class Spawner {
 public:
  int Start() {
    thread_pool.set_limit(runtime.config->max_threads);
    stall_.Stop();
    reported_ = raised_ = false;
    // To make a hash is quick. To replace one takes tens of milliseconds.
    hash_fits_ = kernel::FutexHashSize() == 0;
    if (hash_fits_) FitFutexHash();
    if (const int error = cpu_watch_.Start(*runtime.config)) return error;
    if (const int error = CreateWorker()) return error;
    return thread_.Start(
        kernel::DefaultStackSize(),
        [](void* self) { static_cast<Spawner*>(self)->Run(); }, this);
  }

  void Stop() {
    runtime.spawner_permit.Resume();
    thread_.Join();
    hash_thread_.Join();
    helpers.store(0);
    StopWatchdogs();
    cpu_watch_ = {};
    for (kernel::Permit pause; Threads() != 0;) {
      CollectExited();
      RecallFollowers([](const Slot&) { return 0; });
      ForEachCache([&](WorkerList& cache) {
        while (Worker* worker = cache.PopFront()) Retire(worker);
      });
      // A yield could lose the CPU to another process for milliseconds.
      if (Threads() != 0) pause.Wait(kernel::Now() + kBriefRun);
    }
    for (Worker* worker : retiring_) worker->permit.Resume();
    for (Worker* worker : retiring_) worker->thread.Join();
    unused_.insert(unused_.end(), retiring_.begin(), retiring_.end());
    retiring_.clear();
    while (!TrimBlocks()) {
    }
  }

 private:
  void Run() {
    kernel::NameThisThread("baton-spawner");
    kernel::SetKernelSlice(0, kShortKernelSlice);
    raised_ = kernel::ShiftRealTimePriority(1);
    helpers.store(WatchdogCount() + 1);
    int64_t next_review = kernel::Now() + kReviewPeriod;
    runtime.spawner_dormant.store(false);
    while (!runtime.stopping()) {
      const bool starved = !Supply();
      GrowHashIfWanted();
      const int64_t now = kernel::Now();
      if (now >= next_review) {
        // Set first, so that activity from here on wakes us.
        runtime.spawner_dormant.store(true);
        const int64_t pause = Housekeep(now);
        if (pause == kReviewPeriod) runtime.spawner_dormant.store(false);
        next_review = pause == kNever ? kNever : now + pause;
      }
      runtime.spawner_permit.Wait(
          std::min(next_review, starved ? now + kLazyPeriod : kNever));
      if (next_review > now + kReviewPeriod || runtime.spawner_dormant.load()) {
        next_review = 0;
      }
    }
  }

  // On a thread of its own, so that no fiber waits for it, and only once the
  // kernel's hash has a few sleepers in each bucket.
  void GrowHashIfWanted() {
    constexpr int kThreadsThatCrowdIt = 64;
    if (hash_fits_ || Threads() < kThreadsThatCrowdIt) return;
    hash_fits_ = true;
    hash_thread_.Start(kernel::DefaultStackSize(), &FitFutexHash, nullptr);
  }

  // Creates threads until enough are idle. False if fibers are left waiting.
  bool Supply() {
    CollectExited();
    for (Slot* retired : runtime.slots().subspan(runtime.live_slots())) {
      while (Worker* worker = retired->cache.PopFront()) {
        thread_pool.Put(*worker, nullptr);
      }
    }
    while (!runtime.stopping()) {
      const int idle = IdleThreads() + Starting();
      const bool starved =
          thread_pool.has_deferred() && (idle == 0 || !thread_pool.HasRoom());
      if (!starved && idle >= SparesWanted(runtime.live_slots())) break;
      int error = 0;
      if (Threads() < thread_pool.limit() ||
          (idle == 0 && thread_pool.has_claimed())) {
        error = CreateWorker();
        if (error == 0) continue;
      }
      if (!starved) break;
      // Make room for a thread that can carry whatever waits.
      if (Worker* demoted = thread_pool.demoted().PopFront()) {
        Retire(demoted);
        continue;
      }
      if (thread_pool.DeferredMayStart()) {
        RecallFollowers([](const Slot&) { return 0; });
      }
      if (!RaiseLimitIfStalled(error)) return false;
    }
    if (!thread_pool.has_deferred()) {
      stall_.Stop();
      return true;
    }
    Announce(*runtime.all_slots[0]);  // A retired slot may have deferred it.
    return false;
  }

  // Fibers wait for a thread, at the limit or after `error`.
  bool RaiseLimitIfStalled(int error) {
    if (!stall_.running()) {
      runtime.shared_counters.Add(Counter::kThreadLimitStalls);
    }
    const bool stalled =
        stall_.Stalled(thread_pool.entries_taken(), kernel::Now());
    // A limit that the program did not choose is worth a word at once.
    if (!reported_ &&
        (stalled || error != 0 || runtime.config->system_thread_limit)) {
      reported_ = UnlessOutOfMemory([&] {
        Report(ExplainStall(error).c_str());
        return true;
      });
    }
    if (!stalled || error != 0) return false;
    thread_pool.set_limit(RaisedLimit(Threads()));
    return true;
  }

  // Threads that were created but have not yet reached a cache.
  int Starting() {
    std::erase_if(starting_, [](const Worker* worker) {
      return worker->thread_id() != 0;
    });
    return static_cast<int>(starting_.size());
  }

  // Each list has room for all records, so nothing else here allocates.
  bool AddRecord() {
    for (std::vector<Worker*>* list : {&unused_, &starting_, &retiring_}) {
      if (list->capacity() <= records_) list->reserve(2 * records_ + 16);
    }
    auto* record = new Worker;
    record->next_record = runtime.workers.load(std::memory_order_relaxed);
    runtime.workers.store(record, std::memory_order_release);
    unused_.push_back(record);
    ++records_;
    return true;
  }

  int CreateWorker() {
    if (unused_.empty() && !UnlessOutOfMemory([&] { return AddRecord(); })) {
      return ENOMEM;
    }
    Worker* worker = unused_.back();
    worker->placement.store(PlacementOn(-1), std::memory_order_relaxed);
    worker->slot = runtime.all_slots[0];
    worker->stack_used = false;
    worker->permit.Wait(0);  // Stop may have left it granted.
    if (const int error = worker->thread.Start(
            runtime.config->stack_size,
            raised_ ? &WorkerMain<true> : &WorkerMain<false>, worker)) {
      return error;
    }
    unused_.pop_back();
    starting_.push_back(worker);
    runtime.threads.fetch_add(1, std::memory_order_relaxed);
    runtime.shared_counters.Add(Counter::kThreadsCreated);
    return 0;
  }

  static void Send(Worker* worker, Worker::Errand errand) {
    worker->errand = errand;
    worker->permit.Resume();
  }

  // `worker` has been taken from a cache.
  void Retire(Worker* worker) {
    JoinLater(worker);
    Send(worker, Worker::Errand::kRetire);
  }

  // The destructors of its thread_local objects, and its children, may take any
  // time.
  void JoinLater(Worker* worker) {
    std::erase(starting_, worker);
    retiring_.push_back(worker);
    runtime.threads.fetch_sub(1, std::memory_order_relaxed);
  }

  // Joins at once what it can, or fibers that each end their thread would pile
  // up stacks between reviews.
  void CollectExited() {
    if (exited.empty()) return;
    while (Worker* worker = exited.PopFront()) JoinLater(worker);
    JoinEnded();
  }

  void JoinEnded() {
    std::erase_if(retiring_, [&](Worker* worker) {
      if (!worker->thread.TryJoin()) return false;
      unused_.push_back(worker);
      return true;
    });
  }

  // Returns how long to pause before the next time.
  int64_t Housekeep(int64_t now) {
    JoinEnded();
    if (hash_thread_.started()) hash_thread_.TryJoin();
    if (!reported_quota_ && kernel::TickSignal::QuotaWasSpent()) {
      reported_quota_ = true;
      Report(
          "RLIMIT_SIGPENDING is used up, so fibers that overrun lose their "
          "slots but are not stopped (see ulimit -i)");
    }
    const uint64_t wakeups = runtime.Total(Counter::kWatchdogWakeups);
    const bool active =
        std::exchange(wakeups_, wakeups) != wakeups || !reviewed_;
    if (active) {
      reviewed_ = UnlessOutOfMemory([&] { return cpu_watch_.Review(now); });
      helpers.store(WatchdogCount() + 1);
    }
    const size_t retired_earlier = retiring_.size();
    if (now >= next_sweep_) {
      next_sweep_ = now + kLongIdle;
      tidy_ = TrimBlocks();
      tidy_ &= !RecallFollowers([](const Slot& slot) {
        return slot.sockets.load() > 0 ? FollowersAllowed(slot.wary()) : 0;
      });
      Sweep(now);
    }
    if (active || retired_earlier != 0) tidy_ = false;
    if (active || retiring_.size() > retired_earlier) return kReviewPeriod;
    return tidy_ ? kNever : next_sweep_ - now;
  }

  // Retires threads that have long been idle, and trims the stacks of the few
  // that stay.
  void Sweep(int64_t now) {
    int excess =
        std::max(IdleThreads() - SparesWanted(runtime.live_slots()), 0) +
        thread_pool.demoted().size();
    const auto needs_tidying = [&](List<Worker>& list) -> Worker* {
      for (Worker* worker = list.front(); worker != nullptr;
           worker = list.After(worker)) {
        if (excess <= 0 && !worker->stack_used) continue;
        if (now - worker->since.load(std::memory_order_relaxed) >= kLongIdle) {
          return worker;
        }
        tidy_ = false;
      }
      return nullptr;
    };
    ForEachCache([&](WorkerList& cache) {
      while (Worker* worker = cache.Take(needs_tidying)) {
        excess-- > 0 ? Retire(worker)
                     : Send(worker, Worker::Errand::kTrimStack);
      }
    });
  }

  kernel::Thread thread_;
  bool raised_ = false;  // Its real-time priority is above the fibers'.
  kernel::Thread hash_thread_;
  bool hash_fits_ = false;
  CpuWatch cpu_watch_;
  size_t records_ = 0;
  std::vector<Worker*> unused_;  // Records without a thread.
  std::vector<Worker*> starting_;
  std::vector<Worker*> retiring_;
  StallTimer stall_;
  bool reported_ = false;
  bool reported_quota_ = false;
  uint64_t wakeups_ = 0;
  int64_t next_sweep_ = 0;
  bool reviewed_ = true;
  bool tidy_ = false;
};

Spawner& TheSpawner() {
  // Never destroyed; and it does not allocate, so StopThreads cannot fail.
  alignas(Spawner) static char storage[sizeof(Spawner)];
  static auto* spawner = new (storage) Spawner;
  return *spawner;
}

}  // namespace

int StartThreads(const sigset_t& fiber_signals) {
  fiber_signal_mask = fiber_signals;
  return TheSpawner().Start();
}

void StopThreads() { TheSpawner().Stop(); }

int OwnThreads() { return Threads() + helpers.load() + outliving.load(); }

std::string WhyNoThread(int error) {
  const size_t stack_size = runtime.config->stack_size;
  const std::string reason = absl::StrCat(" (", std::strerror(error), "); ");
  if (error == EINVAL) {
    return absl::StrCat(
        reason, "a stack of ", stack_size,
        " bytes may be too small for the program's thread_local "
        "data (see Options::stack_size)");
  }
  if (error != EAGAIN && error != ENOMEM) {
    return reason + "a seccomp filter may forbid clone or mmap";
  }
  return absl::StrCat(reason,
                      "either memory is short or a limit was met, of "
                      "which the tightest is ",
                      kernel::TightestThreadLimit(stack_size).name);
}

}  // namespace baton::internal
