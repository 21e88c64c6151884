// A Deadline says when a wait gives up. Pass a duration or a time point
// wherever one is asked for:
//
//   channel.Receive(absl::Milliseconds(5));
//   channel.Receive(std::chrono::steady_clock::now() + 5ms);
//   channel.Receive(absl::ZeroDuration());  // polls
//   channel.Receive();                      // waits for ever
//
// A duration is counted from the moment of conversion, so one Deadline passed
// to a series of calls bounds all their waiting. A call that need not wait
// succeeds even after it. To stop the series itself, check Remaining(), or give
// its fiber the deadline:
//
//   baton::Spawn({.deadline = absl::Milliseconds(10)}, [&] {
//     while (socket.Write(NextChunk()).ok()) {}
//   }).Join();
//
// The clock is monotonic.

#ifndef BATON_DEADLINE_H_
#define BATON_DEADLINE_H_

#include <chrono>
#include <compare>
#include <cstdint>
#include <limits>

#include "absl/time/time.h"
#include "baton/internal/export.h"

namespace baton {
namespace internal {

// Times are nanoseconds on CLOCK_MONOTONIC.
inline constexpr int64_t kNever = std::numeric_limits<int64_t>::max();

struct DeadlineAccess;

}  // namespace internal

class BATON_API Deadline {
 public:
  // Never.
  constexpr Deadline() = default;

  // What is too far off to represent (292 years) is never.
  // NOLINTBEGIN(google-explicit-constructor)
  Deadline(absl::Duration timeout)
      : nanos_(After(absl::ToInt64Nanoseconds(timeout))) {}
  template <class Rep, class Period>
  Deadline(std::chrono::duration<Rep, Period> timeout)
      : nanos_(After(Saturate(timeout))) {}
  template <class Duration>
  Deadline(std::chrono::time_point<std::chrono::steady_clock, Duration> when)
      : nanos_(Saturate(when.time_since_epoch())) {}
  // NOLINTEND(google-explicit-constructor)

  // Zero once it has passed; absl::InfiniteDuration() for never.
  absl::Duration Remaining() const;

  // The earlier deadline is the lesser.
  friend constexpr auto operator<=>(Deadline, Deadline) = default;

 private:
  friend struct internal::DeadlineAccess;

  static int64_t After(int64_t timeout_nanos);

  template <class Rep, class Period>
  static constexpr int64_t Saturate(std::chrono::duration<Rep, Period> span) {
    const long double nanos =
        std::chrono::duration<long double, std::nano>(span).count();
    if (!(nanos > 0)) return 0;
    return nanos < internal::kNever ? static_cast<int64_t>(nanos)
                                    : internal::kNever;
  }

  int64_t nanos_ = internal::kNever;
};

namespace internal {

struct DeadlineAccess {
  static constexpr int64_t Nanos(Deadline deadline) { return deadline.nanos_; }
  static constexpr Deadline At(int64_t nanos) {
    Deadline deadline;
    deadline.nanos_ = nanos;
    return deadline;
  }
};

}  // namespace internal
}  // namespace baton

#endif  // BATON_DEADLINE_H_
