#include "runtime/sched/polling.h"

#include <algorithm>
#include <atomic>

#include "kernel_shim/clock.h"
#include "runtime/sched/enqueue.h"
#include "runtime/sched/poller.h"
#include "runtime/sched/runtime.h"
#include "runtime/sched/scheduler.h"

namespace baton::internal {
namespace {

// Serves until the first socket is opened.
class TimersOnly final : public Poller {
 public:
  void Poll(int64_t until) override {
    if (until != 0) permit_.Wait(until);
  }
  void Interrupt() override { permit_.Resume(); }

 private:
  kernel::Permit permit_;
};

constinit TimersOnly timers_only;
constinit std::atomic<Poller*> installed{&timers_only};
constinit std::atomic<int> poll_demand{0};

// What the thread that has the role blocks in, and until when at the latest.
alignas(64) constinit std::atomic<Poller*> role{nullptr};
constinit std::atomic<int64_t> blocked_until{kNever};
alignas(64) constinit std::atomic<int64_t> last_poll{0};

}  // namespace

void InstallPoller(Poller* poller) {
  installed.store(poller);
  timers_only.Interrupt();
}

void AddPollDemand(int delta) {
  if (delta <= 0) {
    poll_demand.fetch_add(delta);
    return;
  }
  const RuntimeUse use;
  const NoPreempt no_preempt;
  if (poll_demand.fetch_add(delta) == 0) WakeSlot();
}

bool PollsForIo() { return poll_demand.load(std::memory_order_relaxed) > 0; }

bool PollerWanted() {
  return role.load(std::memory_order_relaxed) == nullptr &&
         (PollsForIo() ||
          runtime.heaps_with_timers.load(std::memory_order_relaxed) > 0) &&
         !runtime.draining();
}

PollerRole::PollerRole() {
  Poller* vacant = nullptr;
  Poller* poller = installed.load();
  if (PollerWanted() && role.compare_exchange_strong(vacant, poller)) {
    poller_ = poller;
  }
}

PollerRole::~PollerRole() {
  if (poller_ == nullptr) return;
  blocked_until.store(kNever, std::memory_order_relaxed);
  role.store(nullptr, std::memory_order_release);
}

void PollerRole::Block(int64_t limit) {
  // Pairs with the fence in CoverTimer: either we see its timer, or it sees our
  // role, with a `blocked_until` that is not too early.
  runtime.idle.Fence();
  for (const Slot* slot : runtime.slots()) {
    limit = std::min(limit, slot->timers.earliest());
  }
  blocked_until.store(limit, std::memory_order_relaxed);
  Chaos();
  poller_->Poll(std::max<int64_t>(limit, 1));
  last_poll.store(kernel::Now(), std::memory_order_relaxed);
}

void InterruptPoller() {
  if (Poller* poller = role.load()) poller->Interrupt();
}

bool PollIfDue(int64_t now, int64_t interval) {
  if (!PollsForIo() || role.load(std::memory_order_relaxed) != nullptr ||
      now - last_poll.load(std::memory_order_relaxed) < interval) {
    return false;
  }
  last_poll.store(now, std::memory_order_relaxed);
  installed.load(std::memory_order_acquire)->Poll(0);
  return true;
}

void FireAllTimers(int64_t now) {
  if (runtime.heaps_with_timers.load(std::memory_order_relaxed) == 0) return;
  for (Slot* slot : runtime.slots()) slot->timers.FireDue(now);
}

void CoverTimer(int64_t when) {
  runtime.idle.Fence();
  if (role.load(std::memory_order_acquire) == nullptr) {
    if (runtime.idle.AnyIdle()) WakeSlot();
  } else if (when < blocked_until.load(std::memory_order_relaxed)) {
    InterruptPoller();
  }
}

}  // namespace baton::internal
