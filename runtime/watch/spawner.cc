#include "runtime/watch/spawner.h"

#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "kernel_shim/limits.h"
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

// `kLower` undoes the real-time priority that it inherits from the spawner.
template <bool kLower>
void WorkerMain(void* argument) {
  Worker& self = *static_cast<Worker*>(argument);
  self.thread.UseSignalStack();
  kernel::NameThisThread(kWorkerName);
  if (kLower) kernel::ShiftRealTimePriority(-1);
  pthread_sigmask(SIG_SETMASK, &fiber_signal_mask, nullptr);
  CarryFibers(self);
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
                        Threads(), " can be created (", std::strerror(error),
                        "); the tightest limit is ",
                        kernel::TightestThreadLimit().name);
  }
  return absl::StrCat("fibers are queued at the limit of ", Threads(),
                      " threads, set by ", runtime.config->thread_limit_name,
                      "; more are admitted whenever none of them starts for a "
                      "second");
}

class Spawner {
 public:
  int Start() {
    thread_pool.set_limit(runtime.config->max_threads);
    stall_.Stop();
    reported_ = raised_ = false;
    if (const int error = cpu_watch_.Start(*runtime.config)) return error;
    if (const int error = CreateWorker()) return error;
    return thread_.Start(
        kernel::DefaultStackSize(),
        [](void* self) { static_cast<Spawner*>(self)->Run(); }, this);
  }

  void Stop() {
    runtime.spawner_permit.Resume();
    thread_.Join();
    StopWatchdogs();
    for (kernel::Permit pause; Threads() != 0;) {
      RecallFollowers([](const Slot&) { return 0; });
      ForEachCache([&](WorkerList& cache) {
        while (Worker* worker = cache.PopFront()) Retire(worker);
      });
      // A yield could lose the CPU to another process for milliseconds.
      if (Threads() != 0) pause.Wait(kernel::Now() + kBriefRun);
    }
    for (Worker* worker : retiring_) worker->thread.Join();
    unused_.insert(unused_.end(), retiring_.begin(), retiring_.end());
    retiring_.clear();
    while (!TrimBlocks()) {
    }
  }

 private:
  void Run() {
    kernel::NameThisThread("baton-spawner");
    kernel::SetKernelSlice(0, kWorkerKernelSlice);
    raised_ = kernel::ShiftRealTimePriority(1);
    int64_t next_review = kernel::Now() + kReviewPeriod;
    runtime.spawner_dormant.store(false);
    while (!runtime.stopping()) {
      const bool starved = !Supply();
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

  // Creates threads until enough are idle. False if fibers are left waiting.
  bool Supply() {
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
      reported_ = true;
      Report(ExplainStall(error).c_str());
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

  int CreateWorker() {
    if (unused_.empty()) {
      auto* record = new Worker;
      record->next_record = runtime.workers.load(std::memory_order_relaxed);
      runtime.workers.store(record, std::memory_order_release);
      unused_.push_back(record);
    }
    Worker* worker = unused_.back();
    worker->placement.store(PlacementOn(-1), std::memory_order_relaxed);
    worker->slot = runtime.all_slots[0];
    worker->stack_used = false;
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

  // `worker` has been taken from a cache. It is joined later, since the
  // destructors of its thread_local objects may take any time.
  void Retire(Worker* worker) {
    std::erase(starting_, worker);
    Send(worker, Worker::Errand::kRetire);
    retiring_.push_back(worker);
    runtime.threads.fetch_sub(1, std::memory_order_relaxed);
  }

  // Returns how long to pause before the next time.
  int64_t Housekeep(int64_t now) {
    std::erase_if(retiring_, [&](Worker* worker) {
      if (!worker->thread.TryJoin()) return false;
      unused_.push_back(worker);
      return true;
    });
    const uint64_t wakeups = runtime.Total(Counter::kWatchdogWakeups);
    const bool active =
        std::exchange(wakeups_, wakeups) != wakeups || !reviewed_;
    if (active) reviewed_ = cpu_watch_.Review(now);
    if (now >= next_sweep_) {
      next_sweep_ = now + kLongIdle;
      tidy_ = TrimBlocks();
      tidy_ &= !RecallFollowers([](const Slot& slot) {
        return slot.sockets.load() > 0 ? FollowersAllowed(slot.wary()) : 0;
      });
      Sweep(now);
    }
    if (active) tidy_ = false;
    if (active || !retiring_.empty()) return kReviewPeriod;
    return tidy_ ? kNever : next_sweep_ - now;
  }

  // Retires threads that have long been idle, and trims the stacks of the few
  // that stay.
  void Sweep(int64_t now) {
    int excess = std::max(IdleThreads() - SparesWanted(runtime.live_slots()), 0) + thread_pool.demoted().size();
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
  CpuWatch cpu_watch_;
  std::vector<Worker*> unused_;  // Records without a thread.
  std::vector<Worker*> starting_;
  std::vector<Worker*> retiring_;
  StallTimer stall_;
  bool reported_ = false;
  uint64_t wakeups_ = 0;
  int64_t next_sweep_ = 0;
  bool reviewed_ = true;
  bool tidy_ = false;
};

Spawner& TheSpawner() {
  static auto* spawner = new Spawner;
  return *spawner;
}

}  // namespace

int StartThreads(const sigset_t& fiber_signals) {
  fiber_signal_mask = fiber_signals;
  return TheSpawner().Start();
}

void StopThreads() { TheSpawner().Stop(); }

}  // namespace baton::internal
