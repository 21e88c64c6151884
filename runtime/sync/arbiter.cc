#include "runtime/sync/arbiter.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "kernel_shim/clock.h"
#include "runtime/base/probes.h"

namespace baton::internal {
namespace {

// How long a waiter may be passed over, in nanoseconds; baton/mutex.h promises
// these. A reserved lock lies idle for a handoff, which is 1% of the first.
constexpr int64_t kLockPatience = 1'000'000;
// While a higher class waits. That gives it kLockPatience to run, and so loses
// at most a sixteenth of the lock's time.
constexpr int64_t kLowerClassPatience = 16 * kLockPatience;

}  // namespace

int Arbiter::TopRank() const {
  for (int line = 0; line < kRanks * modes_; ++line) {
    if (awake_[line] != 0 || !asleep_[line].empty()) return line / modes_;
  }
  return kRanks;
}

int Arbiter::AwakeIn(int rank) const {
  const int first = rank * modes_;
  return std::accumulate(awake_ + first, awake_ + first + modes_, 0);
}

int64_t Arbiter::awake() const {
  const int lines = kRanks * modes_;
  return std::accumulate(awake_, awake_ + lines, int64_t{0});
}

bool Arbiter::NeedsWake() const {
  const int top = TopRank();
  return top != kRanks && AwakeIn(top) == 0;
}

// The first of a line in which all sleep, or null.
Contender* Arbiter::PassedOver(int line) const {
  if (awake_[line] != 0 || asleep_[line].empty()) return nullptr;
  return static_cast<Contender*>(asleep_[line].front()->operation->source);
}

void Arbiter::Wake(int64_t units, Mode first, WakeList& wake) {
  if (units == 0) return;
  if (!reserved()) WakeOverdue(wake);
  for (int rank = 0; rank < kRanks; ++rank) {
    units -= AwakeIn(rank);
    for (int turn = 0; turn < modes_; ++turn) {
      const auto mode = Mode{(static_cast<int>(first) + turn) % modes_};
      const int line = LineOf(rank, mode);
      while (units > 0 && WakeFirst(line, wake)) --units;
      Contender* left = PassedOver(line);
      if (left != nullptr && left->passed_over_at_ == 0) {
        left->passed_over_at_ = kernel::Now();
      }
    }
  }
}

// Wakes, out of turn, the waiter that has been passed over for longest.
void Arbiter::WakeOverdue(WakeList& wake) {
  const Contender* oldest = nullptr;
  for (int line = 0; line < kRanks * modes_; ++line) {
    const Contender* one = PassedOver(line);
    if (one == nullptr || one->passed_over_at_ == 0) continue;
    const int64_t patience =
        one->rank_ == TopRank() ? kLockPatience : kLowerClassPatience;
    if (kernel::Now() - one->passed_over_at_ >= patience &&
        (oldest == nullptr || one->passed_over_at_ < oldest->passed_over_at_)) {
      oldest = one;
    }
  }
  if (oldest != nullptr) WakeFirst(oldest->line_, wake);
}

bool Arbiter::WakeFirst(int line, WakeList& wake) {
  bool woke = false;
  while (const Operation* operation = asleep_[line].Claim(wake)) {
    auto& one = *static_cast<Contender*>(operation->source);
    woke = one.awake_ = true;
    ++awake_[line];
    if (!reserved() && one.passed_over_at_ != 0) {
      const int64_t now = kernel::Now();
      const int64_t waited = now - one.passed_over_at_;
      if (waited >= kLockPatience) favoured_ = &one;
      one.grace_until_ =
          waited >= kLowerClassPatience ? now + kLockPatience : 0;
    }
    if (one.mode_ == Mode::kExclusive) break;
  }
  return woke;
}

void Arbiter::WakeReaders(WakeList& wake) {
  for (int rank = 0; rank < kRanks; ++rank) {
    if (!asleep_[LineOf(rank, Mode::kExclusive)].empty()) return;
  }
  for (int rank = 0; rank < kRanks; ++rank) {
    WakeFirst(LineOf(rank, Mode::kShared), wake);
  }
}

int Contender::Acquire(const WaitOptions& options) {
  if (Spin(options.deadline)) return 0;
  options_ = options;
  const Operation operation = {&arbiter_.lock_, &arbiter_.asleep_[line_],
                               &Attempt, this};
  for (WaitOptions step = options;;) {
    alarm_ = retry_at_;
    step.deadline = std::min(options.deadline, DeadlineAccess::At(alarm_));
    const int result = Wait(operation, step);
    if (taken_) return 0;
    if (std::exchange(sleeps_, false)) {
      ShowAwaited(nullptr);
      BATON_PROBE(lock_woken, address_);
      step.in_front = true;
    } else if (result == 0) {
      continue;  // With another alarm.
    }
    if (result == kWaitTimedOut && step.deadline != options.deadline) continue;
    {
      Locked locked(arbiter_.lock_);
      if (result < 0) {
        Leave(locked);
        return result;
      }
      if (TakeAndLeave(locked)) return 0;
    }
    if (Spin(options.deadline)) {
      Locked locked(arbiter_.lock_);
      Leave(locked);
      return 0;
    }
  }
}

bool Contender::Spin(Deadline deadline) {
  Look look = Glance();
  if (look != Look::kSoon) return look == Look::kTaken;
  LockSpin spin(DeadlineAccess::Nanos(deadline));
  while (look == Look::kSoon && spin.Pause()) look = Glance();
  spin.Record(look == Look::kTaken);
  return look == Look::kTaken;
}

bool Contender::Attempt(const Operation& operation, WakeList& wake) {
  auto& self = *static_cast<Contender*>(operation.source);
  if (self.TakeAndLeave(wake) || self.retry_at_ != self.alarm_) return true;
  self.PrepareToSleep();
  return false;
}

void Contender::PrepareToSleep() {
  if (awake_ && passed_over_at_ == 0) passed_over_at_ = kernel::Now();
  StopBeingAwake();
  if (!arbiter_.empty()) piled_up_.Join(options_.deadline);
  sleeps_ = true;
  ShowAwaited(address_);
  const Worker* holder = Holder();
  BATON_PROBE(lock_wait, address_, static_cast<int>(options_.reason),
              holder != nullptr ? holder->thread_id() : HoldingThread());
}

bool Contender::MayTakeLast() {
  Contender* favoured = arbiter_.favoured_;
  if (favoured == nullptr || favoured == this) return true;
  // Readers that were woken together share the reservation.
  if (mode_ == Mode::kShared && awake_ && favoured->line_ == line_) return true;
  if (rank_ >= favoured->rank_) return false;
  if (favoured->grace_until_ != 0) {
    const int64_t now = kernel::Now();
    if (now < favoured->grace_until_) {
      retry_at_ = favoured->grace_until_;
      return false;
    }
    favoured->passed_over_at_ = now;  // It has had its chance.
  }
  arbiter_.favoured_ = nullptr;
  return true;
}

bool Contender::TakeAndLeave(WakeList& wake) {
  retry_at_ = kNever;
  taken_ = TakeOrAsk();
  if (taken_) Leave(wake);
  return taken_;
}

void Contender::Leave(WakeList& wake) {
  StopBeingAwake();
  if (arbiter_.favoured_ == this) arbiter_.favoured_ = nullptr;
  Review(wake);
}

void Contender::StopBeingAwake() {
  if (std::exchange(awake_, false)) --arbiter_.awake_[line_];
}

}  // namespace baton::internal
