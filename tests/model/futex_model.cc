// The two things that sleep on a futex: kernel::Permit and internal::Lock.

#include "tests/model/kernel.h"
// The code under test.
#include <optional>

#include "baton/internal/lock.h"
#include "kernel_shim/permit.h"

namespace baton::model {
namespace {

using kernel::Permit;

constexpr int64_t kSomeTime = 1;  // May pass at any point.

// The waiter sees what was written, and may destroy the permit at once.
struct ResumeWakesWait {
  static constexpr int kThreads = 2;
  static constexpr int kPreemptions = kUnbounded;

  void Run(int thread) {
    if (thread == 0) {
      message.Set(1);
      permit->Resume();
    } else {
      MODEL_CHECK(permit->Wait());
      permit.reset();
      MODEL_CHECK(message.Get() == 1);
    }
  }
  void Finish() {}

  std::optional<Permit> permit{std::in_place};
  Plain message;
};
MODEL(Permit, ResumeWakesWait);

// Exactly one of two threads runs at a time.
struct SwitchesAlternate {
  static constexpr int kThreads = 2;
  static constexpr int kPreemptions = 4;

  void Run(int thread) {
    for (int turn = thread; turn < 4; turn += 2) {
      if (turn > 0) MODEL_CHECK(permits[thread].Wait());
      MODEL_CHECK(turns.Get() == turn);
      turns.Set(turn + 1);
      permits[1 - thread].Resume();
    }
  }
  void Finish() { MODEL_CHECK(turns.Get() == 4); }

  Permit permits[2];
  Plain turns;
};
MODEL(Permit, SwitchesAlternate);

// A wait that times out leaves the permit for the next.
struct TimeoutLosesNothing {
  static constexpr int kThreads = 2;
  static constexpr int kPreemptions = kUnbounded;

  void Run(int thread) {
    if (thread == 0) {
      message.Set(1);
      permit.Resume();
    } else {
      MODEL_CHECK(permit.Wait(kSomeTime) || permit.Wait());
      MODEL_CHECK(message.Get() == 1);
    }
  }
  void Finish() { MODEL_CHECK(!permit.Pending()); }

  Permit permit;
  Plain message;
};
MODEL(Permit, TimeoutLosesNothing);

// Two permits may merge, but the wait that consumes them sees both writes.
struct MergedPermitsPublishBoth {
  static constexpr int kThreads = 3;
  static constexpr int kPreemptions = 3;

  void Run(int thread) {
    if (thread < 2) {
      sent[thread].store(true, std::memory_order_relaxed);
      permit.Resume();
      return;
    }
    do {
      MODEL_CHECK(permit.Wait() && ++waits <= 2);
    } while (!sent[0].load(std::memory_order_relaxed) ||
             !sent[1].load(std::memory_order_relaxed));
  }
  void Finish() {}

  Permit permit;
  Atomic<bool> sent[2];
  int waits = 0;
};
MODEL(Permit, MergedPermitsPublishBoth);

// The last to unlock destroys the lock, perhaps before the others return.
struct ExcludesAndWakes {
  static constexpr int kThreads = 3;
  static constexpr int kPreemptions = 3;

  void Run(int) {
    lock->lock();
    const int entered = count.Get() + 1;
    count.Set(entered);
    lock->unlock();
    if (entered == kThreads) lock.reset();
  }
  void Finish() { MODEL_CHECK(count.Get() == kThreads); }

  std::optional<internal::Lock> lock{std::in_place};
  Plain count;
};
MODEL(Lock, ExcludesAndWakes);

}  // namespace
}  // namespace baton::model
