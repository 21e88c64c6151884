// Threads that a garbage collector suspends by signal. baton cannot tell them
// from threads that will wake, but must not lose a slot to one.

#include <semaphore.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <csignal>
#include <string>
#include <vector>

#include "baton/fiber.h"
#include "baton/notification.h"
#include "baton/scope.h"
#include "baton/stats.h"
#include "gtest/gtest.h"
#include "tests/io/sockets.h"
#include "tests/sched/workloads.h"
#include "tests/support/runtime.h"
#include "tests/support/threads.h"

namespace baton::test {
namespace {

// Keeps threads in a signal handler while it lives. One at a time.
class Suspension {
 public:
  explicit Suspension(const std::vector<pid_t>& threads)
      : count_(threads.size()) {
    sem_init(&moved_, 0, 0);
    sem_init(&resume_, 0, 0);
    struct sigaction action = {};
    action.sa_handler = &Stay;
    action.sa_flags = SA_RESTART;
    sigfillset(&action.sa_mask);
    sigaction(SIGUSR1, &action, nullptr);
    for (const pid_t thread : threads) tgkill(getpid(), thread, SIGUSR1);
    Take(moved_, count_);
  }

  ~Suspension() {
    for (size_t i = 0; i < count_; ++i) sem_post(&resume_);
    Take(moved_, count_);
  }

 private:
  static void Take(sem_t& semaphore, size_t count) {
    while (count != 0) count -= sem_wait(&semaphore) == 0;
  }

  static void Stay(int) {
    const int saved_errno = errno;
    sem_post(&moved_);
    Take(resume_, 1);
    sem_post(&moved_);
    errno = saved_errno;
  }

  static inline sem_t moved_;  // A thread has entered the handler, or left it.
  static inline sem_t resume_;
  const size_t count_;
};

// Runs `body` on one slot, in a mode that stops fibers and one that does not.
void InBothModes(void (*body)()) {
  if (kThreadSanitizer) GTEST_SKIP() << "the sanitizer defers signals";
  for (const Preemption mode : {Preemption::kAuto, Preemption::kSignal}) {
    SCOPED_TRACE(static_cast<int>(mode));
    Isolated([&] {
      Start({.slots = 1, .preemption = mode});
      body();
    });
  }
}

// Returns the threads that carry fibers or are spare, once all of them sleep.
std::vector<pid_t> SleepingWorkers() {
  std::vector<pid_t> workers;
  Await([&] {
    const int64_t sleeps = SleepsOfOtherThreads();
    workers.clear();
    for (const pid_t thread : ThreadIds()) {
      if (ThreadStatus(thread, "Name") == "baton-fiber" &&
          ThreadStatus(thread, "State").starts_with('S')) {
        workers.push_back(thread);
      }
    }
    return workers.size() == GetStats().threads &&
           SleepsOfOtherThreads() == sleeps;
  });
  return workers;
}

TEST(Suspended, FibersThatAreWokenHoldUpNobody) {
  InBothModes([] {
    std::vector<pid_t> threads(4);
    std::atomic<int> arrived = 0;
    Notification wake;
    Scope parked;
    for (pid_t& thread : threads) {
      parked.Spawn([&] {
        thread = gettid();
        ++arrived;
        return wake.Wait();
      });
    }
    Await([&] { return arrived == 4 && GetStats().waiting == 4; });
    SleepingWorkers();
    {
      const Suspension suspension(threads);
      wake.Notify();
      RunMixedWork(100);
    }
    EXPECT_EQ(parked.Join(), absl::OkStatus());
  });
}

// Each may keep the one fiber that it is given.
TEST(Suspended, IdleThreadsHoldUpAFiberEachAtMost) {
  InBothModes([] {
    RunMixedWork(100);
    const std::vector<pid_t> idle = SleepingWorkers();
    std::atomic<size_t> ran = 0;
    Scope scope;
    const Suspension suspension(idle);
    for (size_t i = 0; i < idle.size() + 20; ++i) {
      scope.Spawn([&] { ran += baton::SleepFor(absl::Microseconds(100)); });
    }
    Await([&] { return ran >= 20; });
  });
}

// The collector is a fiber, which overruns while the others are suspended
// wherever they happen to be.
TEST(Suspended, FibersDoNotHoldUpTheirCollector) {
  InBothModes([] {
    std::vector<pid_t> threads(4);
    std::atomic<int> arrived = 0;
    std::atomic<bool> done = false;
    Scope mutators;
    for (pid_t& thread : threads) {
      mutators.Spawn([&] {
        thread = gettid();
        for (int lap = ++arrived; !done; ++lap) {
          Burn(absl::Microseconds(lap % 4 * 100));
          Yield();
          if (lap % 3 == 0) baton::SleepFor(absl::Microseconds(50));
        }
      });
    }
    Await([&] { return arrived == 4; });
    InFiber([&] {
      for (int i = 0; i < 20; ++i) {
        EXPECT_TRUE(baton::SleepFor(absl::Microseconds(200)));
        const Suspension suspension(threads);
        Burn(absl::Milliseconds(2));
      }
    });
    done = true;
    EXPECT_EQ(mutators.Join(), absl::OkStatus());
  });
}

// Its sockets go unheard meanwhile, since nothing wakes to notice.
TEST(Suspended, AThreadInThePollerHoldsUpNoTimerAndLosesNoEvent) {
  InBothModes([] {
    SocketPair pair = UnixPair();
    Notification go;
    std::atomic<pid_t> own = 0;
    std::atomic<bool> slept = false;
    Fiber<std::string> reader = Spawn([&] {
      own = gettid();
      slept = go.Wait().ok() && baton::SleepFor(absl::Milliseconds(1));
      return Receive(pair.near, 1);
    });
    AwaitWaiting(1);
    std::vector<pid_t> idle = SleepingWorkers();
    std::erase(idle, own);
    {
      const Suspension suspension(idle);
      go.Notify();
      Await([&] { return slept && GetStats().waiting == 1; });
      Send(pair.far, "a");
    }
    EXPECT_EQ(reader.Join(), "a");
  });
}

}  // namespace
}  // namespace baton::test
