// Writers compete for a Mutex. The winner sets kWriter, which holds back new
// readers, and waits for those inside to leave.
//
// Clearing kWriter must be the last thing that unlock does, because a reader
// may then enter, leave and destroy the lock. So the Mutex is released first,
// and the next writer may find kWriter still set. It then enters as a reader,
// along with those that waited, and upgrades.

#include <atomic>
#include <cstdint>

#include "absl/base/thread_annotations.h"
#include "baton/internal/wait.h"
#include "baton/mutex.h"
#include "baton/preempt.h"

namespace baton {
namespace {

// Every entry acquires `state_` and every exit releases it.
constexpr uint32_t kWriter = 1;       // Inside, or waiting for readers.
constexpr uint32_t kReadersWait = 2;  // Only with kWriter.
constexpr uint32_t kReader = 4;       // The rest counts the readers inside.

constexpr internal::WaitOptions kSharedWait = {
    .reason = internal::WaitReason::kSharedMutex, .cancellable = false};

}  // namespace

void SharedMutex::lock() ABSL_NO_THREAD_SAFETY_ANALYSIS {
  if (writers_.HeldByCaller()) {
    internal::Fatal("SharedMutex::lock: the caller already holds it");
  }
  writers_.lock();
  uint32_t state = 0;
  if (state_.compare_exchange_strong(state, kWriter,
                                     std::memory_order_acquire)) {
    return;
  }
  if (!EnterIfNoWriter()) AwaitReadersTurn();
  internal::Wait({&lock_, &writer_, &Upgrade, this}, kSharedWait);
}

// If it fails, the last reader to leave wakes the writer, which never looks at
// the count again: that reader still needs the lock to exist.
bool SharedMutex::Upgrade(const internal::Operation& operation,
                          internal::WakeList&) {
  auto& state = static_cast<SharedMutex*>(operation.source)->state_;
  return state.fetch_sub(kReader - kWriter, std::memory_order_acquire) ==
         kReader;
}

bool SharedMutex::try_lock() ABSL_NO_THREAD_SAFETY_ANALYSIS {
  if (!writers_.try_lock()) return false;
  uint32_t state = 0;
  if (state_.compare_exchange_strong(state, kWriter,
                                     std::memory_order_acquire)) {
    return true;
  }
  writers_.unlock();
  return false;
}

void SharedMutex::unlock() ABSL_NO_THREAD_SAFETY_ANALYSIS {
  if (!writers_.HeldByCaller()) {
    internal::Fatal("SharedMutex::unlock: the caller does not hold it");
  }
  const internal::NoSignal no_signal;
  writers_.unlock();
  uint32_t state = kWriter;
  if (state_.compare_exchange_strong(state, 0, std::memory_order_release,
                                     std::memory_order_relaxed)) {
    return;
  }
  internal::Locked locked(lock_);
  uint32_t admitted = 0;
  while (readers_.Claim(locked) != nullptr) admitted += kReader;
  state_.store(admitted, std::memory_order_release);
}

void SharedMutex::lock_shared() ABSL_NO_THREAD_SAFETY_ANALYSIS {
  if (EnterIfNoWriter()) return;
  if (writers_.HeldByCaller()) {
    internal::Fatal("SharedMutex::lock_shared: the caller already holds it");
  }
  AwaitReadersTurn();
}

bool SharedMutex::try_lock_shared() ABSL_NO_THREAD_SAFETY_ANALYSIS {
  Checkpoint();
  return EnterIfNoWriter();
}

void SharedMutex::unlock_shared() ABSL_NO_THREAD_SAFETY_ANALYSIS {
  const internal::NoSignal no_signal;
  // The last reader also acquires, to pass the others' exits on to the writer.
  const uint32_t state = state_.fetch_sub(kReader, std::memory_order_acq_rel);
  if (state < kReader) {
    internal::Fatal("SharedMutex::unlock_shared: no reader holds it");
  }
  if ((state & ~kReadersWait) == (kReader | kWriter)) {
    internal::Locked locked(lock_);
    writer_.Claim(locked);
  }
}

bool SharedMutex::EnterIfNoWriter() {
  uint32_t state = state_.load(std::memory_order_relaxed);
  while ((state & kWriter) == 0) {
    if (state_.compare_exchange_weak(state, state + kReader,
                                     std::memory_order_acquire,
                                     std::memory_order_relaxed)) {
      return true;
    }
  }
  return false;
}

void SharedMutex::AwaitReadersTurn() {
  internal::Wait({&lock_, &readers_, &EnterOrQueue, this}, kSharedWait);
}

bool SharedMutex::EnterOrQueue(const internal::Operation& operation,
                               internal::WakeList&) {
  SharedMutex& mutex = *static_cast<SharedMutex*>(operation.source);
  while (!mutex.EnterIfNoWriter()) {
    uint32_t state = mutex.state_.load(std::memory_order_relaxed);
    if ((state & kWriter) != 0 &&
        mutex.state_.compare_exchange_weak(state, state | kReadersWait,
                                           std::memory_order_relaxed)) {
      return false;
    }
  }
  return true;
}

}  // namespace baton
