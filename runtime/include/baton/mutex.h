// Locks that make a waiting fiber give up its slot at once. Fibers and plain
// threads share them freely, and a fiber may wait or sleep while it holds one.
//
//   baton::Mutex mutex;
//   int hits ABSL_GUARDED_BY(mutex) = 0;
//
//   baton::MutexLock lock(mutex);  // or std::lock_guard, std::unique_lock
//   ++hits;
//
// Cancel-safety: locking ignores cancellation and deadlines, and never fails.
//
// No lock here is recursive, and only the holder may unlock; misuse aborts with
// a message. Without contention there is no system call. A lock may be
// destroyed once nobody holds or awaits it, even if the call that last unlocked
// it has not returned yet.

#ifndef BATON_MUTEX_H_
#define BATON_MUTEX_H_

#include <atomic>
#include <cstdint>

#include "absl/base/thread_annotations.h"
#include "baton/internal/export.h"
#include "baton/internal/wait.h"
#include "baton/preempt.h"

namespace baton {

// A running fiber may take a free Mutex ahead of those that wait, which saves a
// switch. Waiters keep their order, and once the first has been overtaken for a
// millisecond the mutex is handed to it, so none starves.
class ABSL_LOCKABLE Mutex {
 public:
  constexpr Mutex() = default;
  Mutex(const Mutex&) = delete;
  Mutex& operator=(const Mutex&) = delete;

  void lock() ABSL_EXCLUSIVE_LOCK_FUNCTION() {
    if (!TakeIfFree()) LockContended();
  }

  void unlock() ABSL_UNLOCK_FUNCTION() {
    if (!ReleaseQuietly()) UnlockContended();
    Checkpoint();
  }

  // Fails only if the mutex is held.
  [[nodiscard]] bool try_lock() ABSL_EXCLUSIVE_TRYLOCK_FUNCTION(true) {
    Checkpoint();
    return TakeIfFree();
  }

  // Abseil's spellings.
  void Lock() ABSL_EXCLUSIVE_LOCK_FUNCTION() { lock(); }
  void Unlock() ABSL_UNLOCK_FUNCTION() { unlock(); }
  [[nodiscard]] bool TryLock() ABSL_EXCLUSIVE_TRYLOCK_FUNCTION(true) {
    return try_lock();
  }

  // Aborts unless the caller holds the mutex.
  BATON_API void AssertHeld() const ABSL_ASSERT_EXCLUSIVE_LOCK();

 private:
  friend class CondVar;
  friend class SharedMutex;
  struct Contender;

  // `state_` is the holder's identity, or zero, with these flags.
  static constexpr uintptr_t kWaiters = 1;    // A queue is not empty.
  static constexpr uintptr_t kHeirAwake = 2;  // A woken waiter will try again.
  static constexpr uintptr_t kFlags = kWaiters | kHeirAwake;
  static_assert(alignof(internal::PreemptionState) > kFlags);

  // A fiber never shares its thread, so a thread-local address identifies it.
  static uintptr_t Caller() {
    return reinterpret_cast<uintptr_t>(&internal::preemption_state);
  }

  bool HeldByCaller() const {
    return (state_.load(std::memory_order_relaxed) & ~kFlags) == Caller();
  }

  // Acquires what the last holder released.
  bool TakeIfFree(uintptr_t clear = 0) {
    uintptr_t state = state_.load(std::memory_order_relaxed);
    while ((state & ~kFlags) == 0) {
      if (state_.compare_exchange_weak(state, (state & ~clear) | Caller(),
                                       std::memory_order_acquire,
                                       std::memory_order_relaxed)) {
        return true;
      }
    }
    return false;
  }

  // Fails if a waiter must be woken, or the caller is not the holder.
  bool ReleaseQuietly() {
    uintptr_t state = state_.load(std::memory_order_relaxed);
    while ((state & ~kFlags) == Caller() && (state & kFlags) != kWaiters) {
      if (state_.compare_exchange_weak(state, state & kFlags,
                                       std::memory_order_release,
                                       std::memory_order_relaxed)) {
        return true;
      }
    }
    return false;
  }

  BATON_API void LockContended();
  BATON_API void UnlockContended();
  void ReleaseAndClaim(internal::WakeList& wake);
  static bool TakeOrQueue(const internal::Operation& operation,
                          internal::WakeList& wake);

  std::atomic<uintptr_t> state_{0};
  internal::Lock lock_;       // Guards the queues.
  internal::WaitQueue heir_;  // The waiter that was woken and overtaken.
  internal::WaitQueue waiters_;
};

// One writer or many readers. The two take turns: a waiting writer holds back
// new readers, and when it unlocks, all the readers that waited go next. So a
// reader that locks again can deadlock with a writer.
class ABSL_LOCKABLE SharedMutex {
 public:
  constexpr SharedMutex() = default;
  SharedMutex(const SharedMutex&) = delete;
  SharedMutex& operator=(const SharedMutex&) = delete;

  BATON_API void lock() ABSL_EXCLUSIVE_LOCK_FUNCTION();
  BATON_API void unlock() ABSL_UNLOCK_FUNCTION();
  [[nodiscard]] BATON_API bool try_lock() ABSL_EXCLUSIVE_TRYLOCK_FUNCTION(true);

  // Readers are counted, not named: unlock_shared notices misuse only when
  // there is no reader at all.
  BATON_API void lock_shared() ABSL_SHARED_LOCK_FUNCTION();
  BATON_API void unlock_shared() ABSL_UNLOCK_FUNCTION();
  [[nodiscard]] BATON_API bool try_lock_shared()
      ABSL_SHARED_TRYLOCK_FUNCTION(true);

 private:
  bool EnterIfNoWriter();
  void AwaitReadersTurn();
  static bool EnterOrQueue(const internal::Operation& operation,
                           internal::WakeList& wake);
  static bool Upgrade(const internal::Operation& operation,
                      internal::WakeList& wake);

  Mutex writers_;  // Chooses the next writer.
  std::atomic<uint32_t> state_{0};
  internal::Lock lock_;  // Guards the queues.
  internal::WaitQueue readers_;
  internal::WaitQueue writer_;  // Waits for the last reader to leave.
};

// Guards that Clang's -Wthread-safety understands, which libstdc++'s are not.

class ABSL_SCOPED_LOCKABLE MutexLock {
 public:
  [[nodiscard]] explicit MutexLock(Mutex& mutex)
      ABSL_EXCLUSIVE_LOCK_FUNCTION(mutex)
      : mutex_(mutex) {
    mutex.lock();
  }
  ~MutexLock() ABSL_UNLOCK_FUNCTION() { mutex_.unlock(); }
  MutexLock(const MutexLock&) = delete;
  MutexLock& operator=(const MutexLock&) = delete;

 private:
  Mutex& mutex_;
};

class ABSL_SCOPED_LOCKABLE WriterMutexLock {
 public:
  [[nodiscard]] explicit WriterMutexLock(SharedMutex& mutex)
      ABSL_EXCLUSIVE_LOCK_FUNCTION(mutex)
      : mutex_(mutex) {
    mutex.lock();
  }
  ~WriterMutexLock() ABSL_UNLOCK_FUNCTION() { mutex_.unlock(); }
  WriterMutexLock(const WriterMutexLock&) = delete;
  WriterMutexLock& operator=(const WriterMutexLock&) = delete;

 private:
  SharedMutex& mutex_;
};

class ABSL_SCOPED_LOCKABLE ReaderMutexLock {
 public:
  [[nodiscard]] explicit ReaderMutexLock(SharedMutex& mutex)
      ABSL_SHARED_LOCK_FUNCTION(mutex)
      : mutex_(mutex) {
    mutex.lock_shared();
  }
  ~ReaderMutexLock() ABSL_UNLOCK_FUNCTION() { mutex_.unlock_shared(); }
  ReaderMutexLock(const ReaderMutexLock&) = delete;
  ReaderMutexLock& operator=(const ReaderMutexLock&) = delete;

 private:
  SharedMutex& mutex_;
};

}  // namespace baton

#endif  // BATON_MUTEX_H_
