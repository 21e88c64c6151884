#include "runtime/sched/spawner.h"

#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <mutex>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "kernel_shim/clock.h"
#include "kernel_shim/limits.h"
#include "runtime/sched/block_pool.h"
#include "runtime/sched/dispatch.h"
#include "runtime/sched/enqueue.h"
#include "runtime/sched/placement.h"
#include "runtime/sched/report.h"
#include "runtime/sched/runtime.h"
#include "runtime/sched/thread_pool.h"

namespace baton::internal {
namespace {

constexpr int64_t kReviewPeriod = 100'000'000;
constexpr int64_t kRetryPeriod = 10'000'000;  // While threads cannot be had.
constexpr int64_t kStall = 1'000'000'000;
constexpr int64_t kLongIdle = 3'000'000'000;

constinit kernel::Permit spawner_permit;
constinit std::atomic<bool> spawner_dormant{false};
constinit std::atomic<int> extra_spares{0};
sigset_t fiber_signal_mask;

int WantedSpares() {
  return std::min(runtime.config->slots, 16) + 2 +
         extra_spares.load(std::memory_order_relaxed);
}

void WorkerMain(void* argument) {
  Worker& self = *static_cast<Worker*>(argument);
  self.thread.UseSignalStack();
  kernel::NameThisThread(kWorkerName);
  EnterWorker(self);
  pthread_sigmask(SIG_SETMASK, &fiber_signal_mask, nullptr);
  CarryFibers(self);
  LeaveWorker(self);
}

class Spawner {
 public:
  int Start() {
    thread_pool.set_limit(runtime.config->max_threads);
    starved_since_ = kNever;
    reported_ = false;
    if (const int error = CreateWorker()) return error;
    return thread_.Start(
        kernel::DefaultStackSize(),
        [](void* self) { static_cast<Spawner*>(self)->Run(); }, this);
  }

  void Stop() {
    spawner_permit.Resume();
    thread_.Join();
    while (runtime.threads.load(std::memory_order_relaxed) != 0) {
      ForEachCache([&](WorkerList& cache) {
        while (Worker* worker = cache.PopFront()) Retire(worker);
      });
      kernel::YieldCpu();
    }
    while (!TrimBlocks()) {
    }
  }

 private:
  template <class Visit>
  static void ForEachCache(Visit visit) {
    visit(thread_pool.spares());
    for (Slot* slot : runtime.slots()) {
      thread_pool.DismissStandby(*slot);
      visit(slot->cache);
    }
  }

  void Run() {
    kernel::NameThisThread("baton-spawner");
    int64_t next_review = 0;
    while (!runtime.stopping()) {
      const bool starved = !Supply();
      const int64_t now = kernel::Now();
      if (now >= next_review) {
        // Set first, so that activity from here on wakes us.
        spawner_dormant.store(true);
        const int64_t pause = Housekeep(now);
        if (pause == kReviewPeriod) spawner_dormant.store(false);
        next_review = pause == kNever ? kNever : now + pause;
      }
      spawner_permit.Wait(
          std::min(next_review, starved ? now + kRetryPeriod : kNever));
      if (next_review > now + kReviewPeriod || spawner_dormant.load())
        next_review = 0;
    }
  }

  // Creates threads until enough are idle. False if fibers are left waiting.
  bool Supply() {
    while (!runtime.stopping()) {
      const int idle = thread_pool.idle() + Starting();
      const int threads = runtime.threads.load(std::memory_order_relaxed);
      const bool starved =
          thread_pool.has_deferred() && (idle == 0 || !thread_pool.HasRoom());
      if (!starved && idle >= WantedSpares()) break;
      int error = 0;
      if (threads < thread_pool.limit() ||
          (idle == 0 && thread_pool.has_urgent())) {
        error = CreateWorker();
        if (error == 0) continue;
      }
      if (!starved) break;
      if (!Stalled(error)) return false;
    }
    if (!thread_pool.has_deferred()) starved_since_ = kNever;
    return !thread_pool.has_deferred();
  }

  // Fibers wait for a thread, at the limit or after `error`. Returns true if it
  // has raised the limit, because the running ones may be waiting for those.
  bool Stalled(int error) {
    const int64_t now = kernel::Now();
    const uint64_t finished = runtime.Total(Counter::kFinished);
    if (starved_since_ == kNever) {
      runtime.shared_counters.Add(Counter::kThreadLimitStalls);
    }
    if (starved_since_ == kNever || finished != finished_) starved_since_ = now;
    finished_ = finished;
    const bool stuck = now - starved_since_ >= kStall;
    // A limit that the program did not choose is worth a word at once.
    if (!reported_ &&
        (stuck || error != 0 || runtime.config->system_thread_limit)) {
      reported_ = true;
      Report(Explain(error).c_str());
    }
    if (!stuck || error != 0) return false;
    starved_since_ = now;
    const int threads = runtime.threads.load(std::memory_order_relaxed);
    thread_pool.set_limit(threads + std::clamp(threads, 16, 1000));
    WakeSlot();
    return true;
  }

  static std::string Explain(int error) {
    const int threads = runtime.threads.load(std::memory_order_relaxed);
    if (error != 0) {
      return absl::StrCat("fibers are queued because no thread beyond ",
                          threads, " can be created (", std::strerror(error),
                          "); the tightest limit is ",
                          kernel::TightestThreadLimit().name);
    }
    return absl::StrCat("fibers are queued at the limit of ", threads,
                        " threads, set by ", runtime.config->thread_limit_name,
                        "; more are admitted whenever none finishes for a "
                        "second");
  }

  // Threads that were created but have not yet reached a cache.
  int Starting() {
    std::erase_if(starting_, [](const Worker* worker) {
      return worker->tid.load(std::memory_order_relaxed) != 0;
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
    worker->last_slot = runtime.slots()[0];
    if (const int error = worker->thread.Start(runtime.config->stack_size,
                                               &WorkerMain, worker)) {
      return error;
    }
    unused_.pop_back();
    starting_.push_back(worker);
    runtime.threads.fetch_add(1, std::memory_order_relaxed);
    runtime.shared_counters.Add(Counter::kThreadsCreated);
    return 0;
  }

  // `worker` has been taken from a cache.
  void Retire(Worker* worker) {
    std::erase(starting_, worker);
    worker->permit.Resume();
    worker->thread.Join();
    unused_.push_back(worker);
    runtime.threads.fetch_sub(1, std::memory_order_relaxed);
  }

  // Returns how long to pause before the next time.
  int64_t Housekeep(int64_t now) {
    const bool busy = std::any_of(
        runtime.slots().begin(), runtime.slots().end(),
        [](const Slot* slot) { return slot->state() != SlotState::kIdle; });
    const uint64_t wakeups = runtime.Total(Counter::kWatchdogWakeups);
    const bool active =
        std::exchange(wakeups_, wakeups) != wakeups || busy || !reviewed_;
    extra_spares.store(0, std::memory_order_relaxed);
    if (active) reviewed_ = ReviewPlacement(now);
    if (now >= next_sweep_) {
      next_sweep_ = now + kLongIdle;
      tidy_ = TrimBlocks();
      ForEachCache([&](WorkerList& cache) { Sweep(cache, now); });
    }
    if (active) tidy_ = false;
    return active ? kReviewPeriod : tidy_ ? kNever : next_sweep_ - now;
  }

  // Retires threads that have long been idle, and trims the stacks of the few
  // that stay.
  void Sweep(WorkerList& cache, int64_t now) {
    const auto long_idle = [&](const Worker* worker) {
      return now - worker->since.load(std::memory_order_relaxed) >= kLongIdle;
    };
    while (thread_pool.idle() > WantedSpares() && !thread_pool.has_deferred()) {
      Worker* worker = cache.Take([&](List<Worker>& list) {
        return !list.empty() && long_idle(list.front()) ? list.front()
                                                        : nullptr;
      });
      if (worker == nullptr) break;
      Retire(worker);
    }
    const auto untrimmed = [&](List<Worker>& list) -> Worker* {
      for (Worker* worker = list.front(); worker != nullptr;
           worker = list.After(worker)) {
        if (worker->stack == Worker::Stack::kTrimmed) continue;
        if (long_idle(worker)) return worker;
        tidy_ = false;
      }
      return nullptr;
    };
    // Only the thread knows that no signal handler is using its stack.
    while (Worker* worker = cache.Take(untrimmed)) {
      worker->stack = Worker::Stack::kToTrim;
      worker->permit.Resume();
    }
    if (thread_pool.idle() > WantedSpares()) tidy_ = false;
  }

  kernel::Thread thread_;
  std::vector<Worker*> unused_;  // Records without a thread.
  std::vector<Worker*> starting_;
  int64_t starved_since_ = kNever;  // With no fiber finishing.
  uint64_t finished_ = 0;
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

int StartSpawner(const sigset_t& fiber_signals) {
  fiber_signal_mask = fiber_signals;
  return TheSpawner().Start();
}

void StopSpawner() { TheSpawner().Stop(); }

void WakeSpawner() { spawner_permit.Resume(); }

void WantSpares() {
  if (runtime.threads.load(std::memory_order_relaxed) < thread_pool.limit() &&
      thread_pool.idle() < WantedSpares()) {
    WakeSpawner();
  }
}

void ReserveSpares(int extra) {
  if (extra == 0) return;
  extra_spares.store(extra, std::memory_order_relaxed);
  WantSpares();
}

void NoteActivity() {
  if (spawner_dormant.load() && spawner_dormant.exchange(false)) WakeSpawner();
}

}  // namespace baton::internal
