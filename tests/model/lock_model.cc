// The real Mutex, SharedMutex, Semaphore and their arbiter: they exclude,
// strand no waiter, and touch nothing once another may destroy them. Threads
// have priority classes, and sleep as in a BlockingRegion. A spin is one look.

// The stand-ins for LockSpin and PiledUp use none of their fields.
#ifdef __clang__
#pragma clang diagnostic ignored "-Wunused-private-field"
#endif

#include "tests/model/kernel.h"
// The code under test.
#include <optional>

#include "absl/base/thread_annotations.h"
#include "baton/mutex.h"
#include "baton/semaphore.h"
#include "runtime/entry/lock_wait.h"
#include "runtime/wait/node.h"

namespace baton::model {
namespace {

// The arbiter's clock. The real one never gets there, so a timed sleep may end
// at any point or not at all.
struct Clock {
  int64_t now = internal::kNever / 2;
  int64_t step = 0;
  int64_t leap = 0;  // Added to the first step.
};
Clock arbiters_clock;

constexpr Clock kStandsStill = {};
// Whoever is passed over is then favoured, with a grace that soon ends.
constexpr Clock kRunsOut = {.step = 600'000, .leap = 20'000'000};

struct LockModel {
  static constexpr int kThreads = 3;
  static constexpr int kPreemptions = 1;

  explicit LockModel(const Clock& clock) {
    arbiters_clock = clock;
    KeepPerThread(&internal::this_worker);
    KeepPerThread(&internal::lock_word::caller);
  }

  void Be(int thread, Priority priority) {
    internal::Worker& self = workers[thread];
    self.priority = priority;
    self.blocking_regions = 1;
    internal::this_worker = &self;
    internal::current_node = nullptr;
    internal::lock_word::caller = reinterpret_cast<uintptr_t>(&self);
  }

  // The others may run inside each section without using up a preemption.
  void Write() {
    const int before = data.Get();
    Pause();
    data.Set(before + 1);
  }
  void Read() {
    const int before = data.Get();
    Pause();
    MODEL_CHECK(data.Get() == before);
  }

  internal::Worker workers[kThreads];
  Plain data;
};

// The last to hold it destroys it.
template <const Clock& kClock>
struct MutexModel : LockModel {
  MutexModel() : LockModel(kClock) { data.Set(0); }

  void Run(int thread) ABSL_NO_THREAD_SAFETY_ANALYSIS {
    Be(thread, thread == 2 ? Priority::kBackground : Priority::kNormal);
    for (int turns = thread == 0 ? 2 : 1; turns > 0; --turns) {
      mutex->lock();
      Write();
      const bool last = data.Get() == 4;
      mutex->unlock();
      if (last) mutex.reset();
    }
  }
  void Finish() const { MODEL_CHECK(!mutex.has_value()); }

  std::optional<Mutex> mutex{std::in_place};
};

template <const Clock& kClock, int kReaders>
struct SharedModel : LockModel {
  SharedModel() : LockModel(kClock) { data.Set(0); }

  void Run(int thread) {
    Be(thread, thread == 1 ? Priority::kBackground : Priority::kNormal);
    for (int turns = thread == 0 ? 2 : 1; turns > 0; --turns) {
      if (thread >= kThreads - kReaders) {
        const ReaderMutexLock lock(mutex);
        Read();
      } else {
        const WriterMutexLock lock(mutex);
        Write();
      }
    }
  }
  void Finish() {
    MODEL_CHECK(data.Get() == kThreads - kReaders + 1);
    MODEL_CHECK(reinterpret_cast<Atomic<uint64_t>&>(mutex).Peek() == 0);
  }

  SharedMutex mutex;
};

// With `kTimed`, one of the waiters may give up at any point. That multiplies
// the executions, so threads then switch only where they wait or hold the
// permit.
template <const Clock& kClock, bool kTimed>
struct SemaphoreModel : LockModel {
  static constexpr int kPreemptions = kTimed ? 0 : 1;

  SemaphoreModel() : LockModel(kClock) { data.Set(0); }

  void Run(int thread) {
    Be(thread, thread == 2 ? Priority::kBackground : Priority::kNormal);
    const Deadline deadline = internal::DeadlineAccess::At(
        kTimed && thread == 1 ? internal::kNever - 1 : internal::kNever);
    for (int turns = thread == 0 ? 2 : 1; turns > 0; --turns) {
      if (!semaphore.Acquire(deadline).ok()) return;
      Write();
      semaphore.Release();
    }
  }
  void Finish() {
    MODEL_CHECK(data.Get() >= (kTimed ? 3 : 4));
    MODEL_CHECK(reinterpret_cast<Atomic<uint64_t>&>(semaphore).Peek() == 1);
  }

  Semaphore semaphore{1};
};

using MutexAmongPatientWaiters = MutexModel<kStandsStill>;
using MutexWithReservations = MutexModel<kRunsOut>;
using OneWriterAndTwoReaders = SharedModel<kRunsOut, 2>;
using TwoWritersAndOneReader = SharedModel<kRunsOut, 1>;
using PermitWithReservations = SemaphoreModel<kRunsOut, false>;
using PermitWithATimeout = SemaphoreModel<kRunsOut, true>;
MODEL(Arbiter, MutexAmongPatientWaiters);
MODEL(Arbiter, MutexWithReservations);
MODEL(Arbiter, OneWriterAndTwoReaders);
MODEL(Arbiter, TwoWritersAndOneReader);
MODEL(Arbiter, PermitWithReservations);
MODEL(Arbiter, PermitWithATimeout);

}  // namespace
}  // namespace baton::model

namespace baton::internal {

int64_t SimulatedNow() {
  model::Clock& clock = model::arbiters_clock;
  return std::exchange(clock.now,
                       clock.now + clock.step + std::exchange(clock.leap, 0));
}

LockSpin::LockSpin(int64_t) {}
bool LockSpin::Pause() { return false; }
void LockSpin::Record(bool) const {}
void PiledUp::Join(Deadline) {}
void PiledUp::Leave() {}
void Fatal(const char* message) noexcept { model::Fail(message); }

}  // namespace baton::internal

pid_t baton::kernel::ThreadId() { return 0; }
