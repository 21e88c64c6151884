// A switch costs a hundred short critical sections. Handing the mutex to the
// next waiter would leave it with a fiber that is not running, and from then on
// every lock would cost a switch. So unlock frees the mutex and wakes one
// waiter, the *heir*, to compete for it. Nobody else is woken until the heir
// has won, so a running fiber goes on at the speed of a free mutex. An heir
// that loses sleeps in a queue of its own, ahead of the rest, and when it has
// been losing for too long it asks for a hand-over.
//
// Waiters never leave a queue by themselves, and the mutex outlives them. That
// is why ReleaseAndClaim may still touch `lock_` after it has freed the mutex.

#include "baton/mutex.h"

#include <atomic>
#include <chrono>
#include <cstdint>
#include <mutex>

#include "baton/internal/wait.h"

namespace baton {
namespace {

using internal::Fatal;
using internal::Operation;
using internal::WakeList;

constexpr auto kPatience = std::chrono::milliseconds(1);

}  // namespace

struct Mutex::Contender {
  uintptr_t identity = Caller();
  bool heir = false;
  bool starving = false;
};

void Mutex::AssertHeld() const {
  if (!HeldByCaller()) Fatal("Mutex::AssertHeld: the caller does not hold it");
}

void Mutex::LockContended() {
  if (HeldByCaller()) Fatal("Mutex::lock: the caller already holds it");
  Contender self;
  std::chrono::steady_clock::time_point first_overtaken;
  for (;;) {
    internal::Wait(
        {&lock_, self.heir ? &heir_ : &waiters_, &TakeOrQueue, this, &self},
        {.reason = internal::WaitReason::kMutex, .cancellable = false});
    if (HeldByCaller() || TakeIfFree(kHeirAwake)) return;
    const auto now = std::chrono::steady_clock::now();
    if (!self.heir) first_overtaken = now;
    self.heir = true;
    self.starving = now - first_overtaken >= kPatience;
  }
}

bool Mutex::TakeOrQueue(const Operation& operation, WakeList&) {
  Mutex& mutex = *static_cast<Mutex*>(operation.source);
  const bool heir = static_cast<Contender*>(operation.value)->heir;
  const uintptr_t clear = heir ? kHeirAwake : 0;
  while (!mutex.TakeIfFree(clear)) {
    uintptr_t state = mutex.state_.load(std::memory_order_relaxed);
    if ((state & ~kFlags) != 0 &&
        mutex.state_.compare_exchange_weak(state, (state & ~clear) | kWaiters,
                                           std::memory_order_relaxed)) {
      return false;
    }
  }
  return true;
}

void Mutex::UnlockContended() {
  if (!HeldByCaller()) Fatal("Mutex::unlock: the caller does not hold it");
  WakeList wake;
  ReleaseAndClaim(wake);
}

void Mutex::ReleaseAndClaim(WakeList& wake) {
  const std::lock_guard locked(lock_);
  const Operation* next = (heir_.empty() ? waiters_ : heir_).Claim(wake);
  const auto& contender = *static_cast<Contender*>(next->value);
  // With the mutex and `lock_` held and no heir awake, nobody else writes.
  state_.store((contender.starving ? contender.identity : kHeirAwake) |
                   (waiters_.empty() ? 0 : kWaiters),
               std::memory_order_release);
}

}  // namespace baton
