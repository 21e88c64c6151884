// Without waiters a permit is taken or added by one CAS. With them, everything
// happens under the arbiter's lock.

#include "baton/semaphore.h"

#include <atomic>
#include <cstdint>

#include "absl/status/status.h"
#include "baton/deadline.h"
#include "baton/internal/wait.h"
#include "baton/preempt.h"
#include "runtime/sync/arbiter.h"

namespace baton {
namespace {

using internal::Arbiter;
using internal::Locked;
using internal::Mode;
using internal::WakeList;
using Word = std::atomic<uint64_t>;

// Changes only under the arbiter's lock. The other bits count the permits.
constexpr uint64_t kWaiters = uint64_t{1} << 63;
constexpr auto kRelaxed = std::memory_order_relaxed;

int64_t Permits(uint64_t state) {
  return static_cast<int64_t>(state & ~kWaiters);
}

// Takes a permit if `may` says so of the state, and there is one.
template <class May>
bool TakeIf(Word& word, May may) {
  uint64_t state = word.load(kRelaxed);
  while (Permits(state) != 0 && may(state)) {
    if (word.compare_exchange_weak(state, state - 1, std::memory_order_acquire,
                                   kRelaxed)) {
      return true;
    }
  }
  return false;
}

bool NobodyWaits(uint64_t state) { return (state & kWaiters) == 0; }

// Fails if there are waiters, unless the caller has the arbiter's lock.
bool Add(Word& word, int64_t permits, bool locked) {
  uint64_t state = word.load(kRelaxed);
  while (locked || NobodyWaits(state)) {
    if (Permits(state) > INT64_MAX - permits) {
      internal::Fatal("Semaphore::Release: the number of permits overflows");
    }
    if (word.compare_exchange_weak(state, state + permits,
                                   std::memory_order_release, kRelaxed)) {
      return true;
    }
  }
  return false;
}

void WakeForPermits(Word& word, Arbiter arbiter, WakeList& wake) {
  const uint64_t state = word.load(kRelaxed);
  if (NobodyWaits(state)) return;
  arbiter.Wake(Permits(state), Mode::kExclusive, wake);
  if (arbiter.empty()) word.fetch_and(~kWaiters, kRelaxed);
}

class Acquirer final : public internal::Contender {
 public:
  Acquirer(Word& word, Arbiter arbiter)
      : Contender(&word, arbiter, Mode::kExclusive), word_(word) {}

 private:
  Look Glance() override {
    if (TakeIf(word_, NobodyWaits)) return Look::kTaken;
    if (Permits(word_.load(kRelaxed)) == 0) return Look::kSoon;
    const Locked locked(arbiter().lock());
    const int reserved = arbiter().reserved() ? 1 : 0;
    if (TakeIf(word_, [&](uint64_t now) { return Permits(now) > reserved; })) {
      return Look::kTaken;
    }
    return reserved != 0 ? Look::kNotSoon : Look::kSoon;
  }

  bool TakeOrAsk() override {
    word_.fetch_or(kWaiters, kRelaxed);
    return TakeIf(word_, [&](uint64_t state) {
      return Permits(state) > 1 || MayTakeLast();
    });
  }

  void Review(WakeList& wake) override {
    WakeForPermits(word_, arbiter(), wake);
  }

  Word& word_;
};

}  // namespace

Semaphore::Semaphore(int64_t permits) : word_(permits) {
  if (permits < 0) internal::Fatal("Semaphore: a negative number of permits");
}

// A permit can be taken while Release still holds the lock.
Semaphore::~Semaphore() { const Locked locked(lines_.lock); }

absl::Status Semaphore::Acquire(Deadline deadline) {
  Checkpoint();
  if (const int why = internal::Interruption()) return internal::WaitError(why);
  if (TakeIf(word_, NobodyWaits)) return absl::OkStatus();
  return internal::WaitStatus(
      Acquirer(word_, Arbiter(lines_))
          .Acquire({internal::WaitReason::kSemaphore, deadline}));
}

bool Semaphore::TryAcquire() {
  Checkpoint();
  if (TakeIf(word_, NobodyWaits)) return true;
  const Locked locked(lines_.lock);
  const int64_t expected = Arbiter(lines_).awake();
  return TakeIf(word_, [&](uint64_t now) { return Permits(now) > expected; });
}

void Semaphore::Release(int64_t permits) {
  if (permits < 0) {
    internal::Fatal("Semaphore::Release: a negative number of permits");
  }
  if (Add(word_, permits, /*locked=*/false)) return Checkpoint();
  Locked locked(lines_.lock);
  Add(word_, permits, /*locked=*/true);
  WakeForPermits(word_, Arbiter(lines_), locked);
}

}  // namespace baton
