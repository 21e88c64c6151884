// Locks whose waiters spin for a moment if the holder runs, and then give up
// their slots. Fibers and plain threads share them freely, and a fiber may wait
// or sleep while it holds one.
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
//
// Who goes next, here and at a Semaphore:
//
// - A running fiber may take a free lock ahead of those that wait, which saves
//   a switch. Waiters of one priority class keep their order. Once the first
//   has been overtaken for 1 ms, the lock is reserved for it.
// - An unlock wakes the highest class that waits, and a higher class may take a
//   lock that is reserved for a lower. So a waiter that gets no CPU holds up
//   only its own class and those below.
// - A lower class does not starve: after 16 ms the higher ones leave the lock
//   to it, but for 1 ms at most. A plain thread counts as kNormal.
// - A holder is not raised to its waiters' class, but never stopped for its
//   own either; baton/priority.h says how fast it goes on.
//
// Waiters have a thread each. So while fibers pile up on locks, those that have
// not started and would run the same callable stay queued.

#ifndef BATON_MUTEX_H_
#define BATON_MUTEX_H_

#include "absl/base/thread_annotations.h"
#include "baton/internal/export.h"
#include "baton/internal/lines.h"
#include "baton/internal/lock_word.h"
#include "baton/internal/wait.h"
#include "baton/preempt.h"

namespace baton {

class ABSL_LOCKABLE Mutex {
 public:
  constexpr Mutex() = default;
  Mutex(const Mutex&) = delete;
  Mutex& operator=(const Mutex&) = delete;

  void lock() ABSL_EXCLUSIVE_LOCK_FUNCTION() {
    if (!internal::lock_word::TakeIfFree(word_)) LockContended();
  }

  void unlock() ABSL_UNLOCK_FUNCTION() {
    if (!internal::lock_word::ReleaseQuietly(word_)) UnlockContended();
    Checkpoint();
  }

  // Fails only if the mutex is held, or reserved for a waiter.
  [[nodiscard]] bool try_lock() ABSL_EXCLUSIVE_TRYLOCK_FUNCTION(true) {
    Checkpoint();
    return internal::lock_word::TakeIfFree(word_) || TryLockContended();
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

  bool HeldByCaller() const { return internal::lock_word::HeldByCaller(word_); }
  BATON_API void LockContended();
  BATON_API bool TryLockContended();
  BATON_API void UnlockContended();
  void ReleaseAndWake(internal::WakeList& wake);

  internal::lock_word::Word word_{0};
  internal::Lines<1> lines_;
};

// One writer or many readers. Waiters of the two kinds take turns: a waiting
// writer keeps new readers from joining those inside, and when it unlocks, all
// the readers that waited are woken. So a reader that locks again can deadlock
// with a writer.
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
  internal::lock_word::Word word_{0};
  internal::Lines<2> lines_;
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
