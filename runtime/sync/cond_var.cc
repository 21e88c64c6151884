#include "baton/cond_var.h"

#include <algorithm>
#include <atomic>
#include <cstdint>

#include "absl/base/thread_annotations.h"
#include "absl/status/status.h"
#include "baton/deadline.h"
#include "baton/internal/wait.h"
#include "baton/mutex.h"
#include "runtime/entry/lock_wait.h"

namespace baton {

using internal::WaitQueue;

struct CondVar::Sleeper {
  static uint64_t FirstTicket(const WaitQueue& line) {
    if (line.empty()) return UINT64_MAX;
    return static_cast<Sleeper*>(line.front()->operation->value)->ticket;
  }

  Mutex& mutex;
  Deadline deadline;
  uint64_t ticket = 0;
  internal::PiledUp piled_up = {};
};

absl::Status CondVar::Wait(Mutex& mutex, Deadline deadline) {
  CheckHeld(mutex);
  return internal::WaitStatus(AwaitSignal(mutex, deadline));
}

void CondVar::CheckHeld(const Mutex& mutex) {
  if (!mutex.HeldByCaller()) {
    internal::Fatal("CondVar::Wait: the caller does not hold the mutex");
  }
}

int CondVar::AwaitSignal(Mutex& mutex,
                         Deadline deadline) ABSL_NO_THREAD_SAFETY_ANALYSIS {
  Sleeper self = {mutex, deadline};
  const int result = internal::Wait(
      {&lock_, &lines_[internal::CallersRank()], &Enlist, this, &self},
      {internal::WaitReason::kCondVar, deadline});
  // A fiber that was cancelled already never let go.
  if (!mutex.HeldByCaller()) mutex.lock();
  return result;
}

// The mutex is released under `lock_`, so whoever takes it next and signals
// finds this waiter in its line.
bool CondVar::Enlist(const internal::Operation& operation,
                     internal::WakeList& wake) {
  auto& cond_var = *static_cast<CondVar*>(operation.source);
  auto& self = *static_cast<Sleeper*>(operation.value);
  self.ticket = cond_var.tickets_++;
  // Those who are woken one at a time compete for something, as for a permit.
  if (cond_var.one_at_a_time_ && !operation.queue->empty()) {
    self.piled_up.Join(self.deadline);
  }
  cond_var.awaited_.store(true, std::memory_order_relaxed);
  if (!internal::lock_word::ReleaseQuietly(self.mutex.word_)) {
    self.mutex.ReleaseAndWake(wake);
  }
  return false;
}

void CondVar::Signal() {
  if (!awaited_.load(std::memory_order_relaxed)) return Checkpoint();
  internal::Locked locked(lock_);
  one_at_a_time_ = true;
  internal::LeaveChain();
  WaitQueue* longest = nullptr;
  do {
    longest = std::ranges::min_element(lines_, {}, &Sleeper::FirstTicket);
  } while (!longest->empty() && !longest->ClaimNode(longest->front(), locked));
  // The longest waiter may not run for long, if a higher class has work.
  for (WaitQueue* line = lines_; line != longest; ++line) {
    if (line->Claim(locked) != nullptr) break;
  }
  awaited_.store(!std::ranges::all_of(lines_, &WaitQueue::empty),
                 std::memory_order_relaxed);
}

void CondVar::SignalAll() {
  if (!awaited_.load(std::memory_order_relaxed)) return Checkpoint();
  internal::Locked locked(lock_);
  one_at_a_time_ = false;
  for (WaitQueue& line : lines_) {
    while (line.Claim(locked) != nullptr) {
    }
  }
  awaited_.store(false, std::memory_order_relaxed);
}

}  // namespace baton
