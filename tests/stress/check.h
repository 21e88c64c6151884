// What the stress program's scenarios are written with.

#ifndef BATON_TESTS_STRESS_CHECK_H_
#define BATON_TESTS_STRESS_CHECK_H_

#include <atomic>
#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "baton/deadline.h"
#include "baton/priority.h"

namespace baton::stress {

// Sets the text that says how to repeat the run.
void SetRunDescription(const std::string& description);

// Prints `what`, the run's description and every fiber, then aborts.
[[noreturn]] void Fail(const std::string& what);
[[noreturn]] void FailAt(const char* file, int line, const std::string& what);

#define STRESS_CHECK(condition) \
  ((condition) ? void() : baton::stress::FailAt(__FILE__, __LINE__, #condition))

inline void CheckOk(const absl::Status& status, const char* file, int line,
                    const std::string& what) {
  if (!status.ok()) FailAt(file, line, what + ": " + status.ToString());
}

#define STRESS_CHECK_OK(expression) \
  baton::stress::CheckOk(expression, __FILE__, __LINE__, #expression)

// What scenarios need to know of the round. Written between rounds.
inline bool mixes_classes = false;
inline bool stops_fibers = false;

// SplitMix64. Each fiber gets a generator of its own through Fork, so that its
// choices depend on the seed and not on the schedule.
class Random {
 public:
  constexpr explicit Random(uint64_t seed) : state_(seed) {}

  uint64_t Next() {
    uint64_t z = state_ += 0x9e3779b97f4a7c15;
    z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9;
    z = (z ^ (z >> 27)) * 0x94d049bb133111eb;
    return z ^ (z >> 31);
  }
  int Below(int limit) { return static_cast<int>(Next() % limit); }
  int Between(int low, int high) { return low + Below(high - low + 1); }
  bool OneIn(int n) { return Below(n) == 0; }
  absl::Duration Micros(int limit) { return absl::Microseconds(Below(limit)); }
  Random Fork() { return Random(Next()); }

  // Never, now, or so soon that it races with whatever is awaited.
  Deadline AnyDeadline() {
    if (OneIn(2)) return {};
    return OneIn(4) ? absl::ZeroDuration() : Micros(300);
  }

  Priority AnyClass() { return static_cast<Priority>(Between(1, 3)); }
  // Half of the time kInherit, and always so unless `mixes_classes`.
  Priority AnyPriority() {
    const Priority priority = AnyClass();
    return OneIn(2) && mixes_classes ? priority : Priority::kInherit;
  }

 private:
  uint64_t state_;
};

// Entries that must each be marked exactly once before the ledger is destroyed.
// It orders nothing, so it hides no race from ThreadSanitizer.
class Ledger {
 public:
  Ledger(const char* name, int size) : name_(name), marks_(size) {}
  ~Ledger();

  void Mark(int entry);
  int size() const { return static_cast<int>(marks_.size()); }

 private:
  const char* name_;
  std::vector<std::atomic<bool>> marks_;
};

// Computes for `duration` with no system call and no baton call.
void Burn(absl::Duration duration);

// Sleeps in the kernel, unannounced. A signal may cut it short.
void Block(absl::Duration duration);

// Usually nothing; otherwise something that makes the scheduler act: a yield, a
// sleep, an overrun, a blocking call. Checks that the thread stays the same.
void Disturb(Random& random);

}  // namespace baton::stress

#endif  // BATON_TESTS_STRESS_CHECK_H_
