// A Mutex is a SharedMutex that nobody reads, so the two share their code. The
// word is described in baton/internal/lock_word.h, and the waiting in
// arbiter.h.
//
// kWake and kReserved change only under the arbiter's lock. Either one keeps
// new readers out, so a waiting writer sees the readers leave; but a lock that
// they have left is free for whoever runs, so no convoy forms behind a writer
// that has yet to wake.
//
// A release may touch the lines after it has freed the lock only if kWake was
// set. That means a contender which has yet to take the arbiter's lock, and the
// mutex outlives those.

#include "baton/mutex.h"

#include <atomic>
#include <cstdint>
#include <mutex>

#include "absl/base/thread_annotations.h"
#include "baton/internal/lock_word.h"
#include "baton/internal/wait.h"
#include "baton/preempt.h"
#include "kernel_shim/thread.h"
#include "runtime/sync/arbiter.h"

namespace baton::internal::lock_word {

static_assert(alignof(Worker) >= kOne);

BATON_THREAD_LOCAL uint64_t caller = 0;

uint64_t NameCaller() {
  if (this_worker != nullptr) {
    return caller = reinterpret_cast<uintptr_t>(this_worker);
  }
  // A thread that has forked keeps its name, while its old id may be reused.
  static std::atomic<uint32_t> serial{0};
  return caller = static_cast<uint64_t>(kernel::ThreadId()) << 32 | kThread |
                  serial.fetch_add(kOne, std::memory_order_relaxed);
}

namespace {

constexpr auto kRelaxed = std::memory_order_relaxed;

uint64_t FlagsFor(const Arbiter& arbiter) {
  return (arbiter.NeedsWake() ? kWake : 0) |
         (arbiter.reserved() ? kReserved : 0);
}

bool EnterQuietly(Word& word) {
  uint64_t state = word.load(kRelaxed);
  while (state == 0 || (state & (kFlags | kShared)) == kShared) {
    if (word.compare_exchange_weak(state, (state | kShared) + kOne,
                                   std::memory_order_acquire, kRelaxed)) {
      return true;
    }
  }
  return false;
}

// Fails if a waiter must be woken.
bool LeaveQuietly(Word& word) {
  for (uint64_t state = word.load(kRelaxed);;) {
    const uint64_t readers = Readers(state);
    if (readers == 0) Fatal("SharedMutex::unlock_shared: no reader holds it");
    if (readers == 1 && (state & kWake) != 0) return false;
    if (word.compare_exchange_weak(
            state, readers == 1 ? state & kReserved : state - kOne,
            std::memory_order_release, kRelaxed)) {
      return true;
    }
  }
}

// For a holder that could not release quietly.
void ReleaseAndWake(Word& word, Arbiter arbiter, Mode mode, WakeList& wake) {
  const bool reader = mode == Mode::kShared;
  do {
    const std::lock_guard guard(arbiter.lock());
    const uint64_t state = word.load(kRelaxed);
    if ((state & kWake) == 0 || Readers(state) > 1) continue;
    arbiter.Wake(1, reader ? Mode::kExclusive : Mode::kShared, wake);
    // Not a store, which would cut off what earlier readers have released.
    word.exchange(FlagsFor(arbiter), std::memory_order_release);
    return;
  } while (!(reader ? LeaveQuietly(word) : ReleaseQuietly(word)));
}

class Locker final : public Contender {
 public:
  Locker(Word& word, Arbiter arbiter, Mode mode = Mode::kExclusive)
      : Contender(&word, arbiter, mode), word_(word) {}

  void Lock(WaitReason reason) {
    Acquire({.reason = reason, .cancellable = false});
  }

  // For try_lock: takes a lock that is free, but reserved for a lower class.
  bool TakeReserved() {
    const auto only_reserved = [&] {
      return (word_.load(kRelaxed) & ~kWake) == kReserved;
    };
    if (!only_reserved()) return false;
    Locked locked(arbiter().lock());
    return only_reserved() && TakeAndLeave(locked);
  }

 private:
  bool reader() const { return mode() == Mode::kShared; }

  Look Glance() override {
    uint64_t state = word_.load(std::memory_order_acquire);
    if (reader() ? EnterQuietly(word_) : state == 0 && TakeIfFree(word_)) {
      return Look::kTaken;
    }
    if (!reader() && (state & (kShared | kDraining)) == kShared) {
      word_.compare_exchange_weak(state, state | kDraining,
                                  std::memory_order_acquire);
    }
    const auto* holder = reinterpret_cast<const Worker*>(WorkerOf(state));
    return (state & kReserved) != 0 || (holder != nullptr && IsParked(*holder))
               ? Look::kNotSoon
               : Look::kSoon;
  }

  const Worker* Holder() const override {
    return reinterpret_cast<const Worker*>(
        WorkerOf(word_.load(std::memory_order_acquire)));
  }
  uint32_t HoldingThread() const override {
    return ThreadOf(word_.load(kRelaxed));
  }

  bool MayEnter(uint64_t state) {
    if (lock_word::Holder(state) == 0) return MayTakeLast();
    // A reader that was woken is not a new one.
    return reader() && (state & kShared) != 0 &&
           (awake() || (state & kFlags) == 0);
  }

  bool TakeOrAsk() override {
    for (uint64_t state = word_.load(kRelaxed);;) {
      const bool enters = MayEnter(state);
      const uint64_t next = !enters    ? state | kWake
                            : reader() ? (state | kShared) + kOne
                                       : state | Caller();
      if (word_.compare_exchange_strong(state, next, std::memory_order_acq_rel,
                                        kRelaxed)) {
        return enters;
      }
    }
  }

  // It leaves only with the lock.
  void Review(WakeList& wake) override {
    if (reader()) arbiter().WakeReaders(wake);
    const uint64_t flags = FlagsFor(arbiter());
    uint64_t state = word_.load(kRelaxed);
    while ((state & (kWake | kReserved)) != flags &&
           !word_.compare_exchange_weak(
               state, (state & ~(kWake | kReserved)) | flags, kRelaxed)) {
    }
  }

  Word& word_;
};

}  // namespace
}  // namespace baton::internal::lock_word

namespace baton {

namespace lock_word = internal::lock_word;
using internal::Arbiter;
using internal::Fatal;
using internal::Mode;
using internal::WaitReason;
using internal::WakeList;
using lock_word::Locker;

void Mutex::AssertHeld() const {
  if (!HeldByCaller()) Fatal("Mutex::AssertHeld: the caller does not hold it");
}

void Mutex::LockContended() {
  if (HeldByCaller()) Fatal("Mutex::lock: the caller already holds it");
  Locker(word_, Arbiter(lines_)).Lock(WaitReason::kMutex);
}

bool Mutex::TryLockContended() {
  return Locker(word_, Arbiter(lines_)).TakeReserved();
}

void Mutex::UnlockContended() {
  if (!HeldByCaller()) Fatal("Mutex::unlock: the caller does not hold it");
  WakeList wake;
  ReleaseAndWake(wake);
}

void Mutex::ReleaseAndWake(WakeList& wake) {
  lock_word::ReleaseAndWake(word_, Arbiter(lines_), Mode::kExclusive, wake);
}

void SharedMutex::lock() ABSL_NO_THREAD_SAFETY_ANALYSIS {
  if (lock_word::TakeIfFree(word_)) return;
  if (lock_word::HeldByCaller(word_)) {
    Fatal("SharedMutex::lock: the caller already holds it");
  }
  Locker(word_, Arbiter(lines_)).Lock(WaitReason::kSharedMutex);
}

bool SharedMutex::try_lock() ABSL_NO_THREAD_SAFETY_ANALYSIS {
  Checkpoint();
  return lock_word::TakeIfFree(word_) ||
         Locker(word_, Arbiter(lines_)).TakeReserved();
}

void SharedMutex::unlock() ABSL_NO_THREAD_SAFETY_ANALYSIS {
  if (lock_word::ReleaseQuietly(word_)) return Checkpoint();
  if (!lock_word::HeldByCaller(word_)) {
    Fatal("SharedMutex::unlock: the caller does not hold it");
  }
  WakeList wake;
  lock_word::ReleaseAndWake(word_, Arbiter(lines_), Mode::kExclusive, wake);
}

void SharedMutex::lock_shared() ABSL_NO_THREAD_SAFETY_ANALYSIS {
  if (lock_word::EnterQuietly(word_)) return;
  if (lock_word::HeldByCaller(word_)) {
    Fatal("SharedMutex::lock_shared: the caller already holds it");
  }
  Locker(word_, Arbiter(lines_), Mode::kShared).Lock(WaitReason::kSharedMutex);
}

bool SharedMutex::try_lock_shared() ABSL_NO_THREAD_SAFETY_ANALYSIS {
  Checkpoint();
  return lock_word::EnterQuietly(word_) ||
         Locker(word_, Arbiter(lines_), Mode::kShared).TakeReserved();
}

void SharedMutex::unlock_shared() ABSL_NO_THREAD_SAFETY_ANALYSIS {
  if (lock_word::LeaveQuietly(word_)) return Checkpoint();
  WakeList wake;
  lock_word::ReleaseAndWake(word_, Arbiter(lines_), Mode::kShared, wake);
}

}  // namespace baton
