// Watchdog::Sleep against those who need it to be back by some time, on the
// real Permit. The functions have the names and the memory orders of those that
// they restate.

#include "tests/model/kernel.h"
// The code under test.
#include <algorithm>
#include <cstdint>

#include "kernel_shim/permit.h"
#include "runtime/core/slot_set.h"

namespace baton::model {
namespace {

using internal::kNever;

constexpr int64_t kNow = 1;
constexpr int64_t kLazyLook = 3;

// Just before the watchdog's next lazy look, or just after it.
int64_t AnyTime() { return Choose(2) == 0 ? kLazyLook - 1 : kLazyLook + 1; }

// A watchdog that has been woken early, and has found nothing to do.
class Sleeper {
 protected:
  // On its permit, or in the poller.
  void Sleep() {
    due_.store(0);
    due_.store(kNever);
    internal::Fence();
    if (epoch_.load() != 0 || queued_.load(kRelaxed)) until_ = kLazyLook;
    until_ = std::min(until_, earliest_.load(kRelaxed));
    due_.store(until_);
    if (Choose(2) == 0) return;
    polls_.store(true);
    internal::Fence();
    in_poller_ = !permit_.Pending();
  }

  bool LooksBy(int64_t time) const {
    return until_ <= time || (in_poller_ ? interrupted_ : permit_.Pending());
  }

  void StartTimer(int64_t when) {
    earliest_.store(when, kRelaxed);
    internal::Fence();
    WakeWatchdogBy(when);
  }

  void Begin() {
    epoch_.store(1, std::memory_order_release);
    internal::Fence();
    WakeWatchdogBy(kLazyLook);
  }

  // The slot is idle, and Offer has relied on a thread that gets no CPU.
  void EnqueueFromOutside() {
    queued_.store(true, kRelaxed);
    internal::Fence();
    WakeWatchdogBy(kLazyLook);
  }

  // Returns whether the fiber sets an alarm of its own.
  bool Park(int64_t when) {
    earliest_.store(when, kRelaxed);
    internal::Fence();  // Park.
    const int64_t due = due_.load();
    return due <= kNow || due > when;
  }

  // In Suspend: the alarm goes off, and the timer asks for a `later` time.
  void PutOff(int64_t later) {
    earliest_.store(later, kRelaxed);
    WakeWatchdog();  // Still parked.
  }

 private:
  void WakeWatchdogBy(int64_t time) {
    if (time < due_.load()) WakeWatchdog();
  }

  void WakeWatchdog() {
    permit_.Resume();
    internal::Fence();  // WakeWatchdog.
    if (polls_.load()) interrupted_ = true;
  }

  Atomic<int64_t> due_{kLazyLook};  // Of the sleep that was cut short.
  Atomic<int64_t> earliest_{kNever};
  Atomic<uint64_t> epoch_;
  Atomic<bool> queued_;
  Atomic<bool> polls_;
  kernel::Permit permit_;
  int64_t until_ = kNever;
  bool in_poller_ = false;
  bool interrupted_ = false;
};

// One thread adds a timer and another begins a run.
struct DeadlinesAgainstSleep : Sleeper {
  static constexpr int kThreads = 3;
  static constexpr int kPreemptions = 3;

  void Run(int thread) {
    if (thread == 0) Sleep();
    if (thread == 1) StartTimer(when = AnyTime());
    if (thread == 2) Begin();
  }
  void Finish() const { MODEL_CHECK(LooksBy(std::min(when, kLazyLook))); }

  int64_t when = 0;
};
MODEL(Watchdog, DeadlinesAgainstSleep);

struct OutsideAgainstSleep : Sleeper {
  static constexpr int kThreads = 2;
  static constexpr int kPreemptions = kUnbounded;

  void Run(int thread) { thread == 0 ? Sleep() : EnqueueFromOutside(); }
  void Finish() const { MODEL_CHECK(LooksBy(kLazyLook)); }
};
MODEL(Watchdog, OutsideAgainstSleep);

// A parked fiber's timer is fired in time, by the fiber or by the watchdog.
struct OwnAlarmAgainstSleep : Sleeper {
  static constexpr int kThreads = 2;
  static constexpr int kPreemptions = kUnbounded;

  void Run(int thread) {
    if (thread == 0) return Sleep();
    when = AnyTime();
    if (!Park(when)) return;
    fired = Choose(2) == 0;
    if (!fired) PutOff(++when);
  }
  void Finish() const { MODEL_CHECK(fired || LooksBy(when)); }

  int64_t when = 0;
  bool fired = false;
};
MODEL(Watchdog, OwnAlarmAgainstSleep);

}  // namespace
}  // namespace baton::model
