// The fibers that have lost one slot and run on without it. The watchdog goes
// round them to learn which compute, and a fiber leaves when its run ends.

#ifndef BATON_RUNTIME_CORE_LOOSE_SET_H_
#define BATON_RUNTIME_CORE_LOOSE_SET_H_

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>

#include "baton/internal/list.h"
#include "runtime/base/check.h"
#include "runtime/core/worker.h"
#include "runtime/policy/spin_budget.h"

namespace baton::internal {

class LooseSet {
 public:
  using Seen = Pulse::Reading;

  int count(Seen seen) const {
    return counts_[seen].load(std::memory_order_relaxed);
  }

  // Whether a background fiber is among those that have not been judged.
  bool has_fresh_background() const {
    return fresh_background_.load(std::memory_order_relaxed) != 0;
  }

  // Each list is in the order of arrival.
  Worker* oldest(Seen seen) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock) {
    return lists_[seen].front();
  }
  void Add(Worker& worker) ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock) {
    lists_[SeenOf(worker)].PushBack(&worker);
    Count(worker, 1);
    worker.seen.store(SeenOf(worker), std::memory_order_relaxed);
  }
  void Remove(Worker& worker) ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock) {
    BATON_CHECK(worker.links.linked());
    lists_[SeenOf(worker)].Remove(&worker);
    Count(worker, -1);
  }

  // Also held around the CAS that retakes the slot, so a fiber that finds its
  // slot gone and takes this lock finds itself here.
  RankedLock<Rank::kLooseSet> lock;
  // Whether asking /proc has lately shown that a sleeper was none.
  SpinBudget doubts ABSL_GUARDED_BY(lock);

 private:
  static Seen SeenOf(const Worker& worker) {
    return worker.long_run.pulse.last();
  }

  void Count(const Worker& worker, int change) {
    counts_[SeenOf(worker)].fetch_add(change, std::memory_order_relaxed);
    if (SeenOf(worker) == Pulse::kUnknown &&
        worker.priority == Priority::kBackground) {
      fresh_background_.fetch_add(change, std::memory_order_relaxed);
    }
  }

  std::array<List<Worker>, 3> lists_ ABSL_GUARDED_BY(lock);
  std::array<std::atomic<int>, 3> counts_{};
  std::atomic<int> fresh_background_{0};
};

}  // namespace baton::internal

#endif  // BATON_RUNTIME_CORE_LOOSE_SET_H_
