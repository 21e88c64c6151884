// How many threads carry fibers.

#ifndef BATON_RUNTIME_POLICY_THREADS_H_
#define BATON_RUNTIME_POLICY_THREADS_H_

#include <algorithm>
#include <cstdint>

#include "runtime/policy/params.h"

namespace baton::internal {

// Idle threads to keep, so that a slot seldom waits for one to be created.
constexpr int SparesWanted(int slots) { return slots + 2; }

// Which class gets the next thread if several wait, after `started` have: of
// every 16, 14 go to high (0), one to normal (1) and one to background (2).
constexpr int FirstClassForThread(uint64_t started) {
  const auto turn = static_cast<int>(started % kLeastShare);
  return std::max(turn + 3 - kLeastShare, 0);
}

// What waits for a thread.
struct Deferred {
  bool joined_child = false;
  bool high = false;
  bool normal = false;
};

// Whether a job whose class is numbered as above must leave the next thread to
// one of those.
constexpr bool LeavesThreadTo(const Deferred& deferred, int own_class) {
  return own_class != 0 && (deferred.joined_child || deferred.high ||
                            (own_class == 2 && deferred.normal));
}

// Jobs wait for a thread at the limit. If none of them has started for kStall,
// the running fibers may be waiting for them, so the limit rises.
class StallTimer {
 public:
  bool running() const { return since_ != INT64_MAX; }
  void Stop() { since_ = INT64_MAX; }

  // `started` counts the jobs that have got a thread after waiting for one.
  bool Stalled(uint64_t started, int64_t now) {
    if (!running() || started != started_) since_ = now;
    started_ = started;
    if (now - since_ < kStall) return false;
    since_ = now;
    return true;
  }

 private:
  int64_t since_ = INT64_MAX;
  uint64_t started_ = 0;
};

constexpr int RaisedLimit(int threads) {
  return threads + std::clamp(threads, 16, 1000);
}

}  // namespace baton::internal

#endif  // BATON_RUNTIME_POLICY_THREADS_H_
