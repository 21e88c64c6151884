// Select waits for the first of several things: channel sends and receives,
// fibers ending, notifications, sockets, times.
//
//   std::optional<Job> job;
//   absl::StatusOr<size_t> ready = baton::Select(
//       {stop.OnNotified(), jobs.OnReceive(&job)}, absl::Seconds(1));
//   if (!ready.ok()) return ready.status();
//   if (*ready == 1 && job.has_value()) Run(*job);
//
// To switch a case off and keep the others' indices, put Case{} in its place.

#ifndef BATON_SELECT_H_
#define BATON_SELECT_H_

#include <cstddef>
#include <initializer_list>
#include <span>

#include "absl/status/statusor.h"
#include "baton/deadline.h"
#include "baton/internal/export.h"
#include "baton/internal/wait.h"

namespace baton {

// Commits exactly one case and returns its index. If several are ready the
// lowest wins, so order is priority: use FairSelect if one that is always ready
// must not shut out the rest. A zero deadline polls. With no case that can be
// ready, only the deadline or cancellation ends the wait.
//
// Cancel-safety: on Cancelled or DeadlineExceeded no case has committed. A case
// that did not commit has sent, received and written nothing.
inline absl::StatusOr<size_t> Select(std::span<const Case> cases,
                                     Deadline deadline = {}) {
  const int result =
      internal::Wait(cases, {internal::WaitReason::kSelect, deadline});
  if (result < 0) return internal::WaitError(result);
  return static_cast<size_t>(result);
}

inline absl::StatusOr<size_t> Select(std::initializer_list<Case> cases,
                                     Deadline deadline = {}) {
  return Select(std::span<const Case>(cases.begin(), cases.size()), deadline);
}

// As Select, but of several ready cases each is equally likely to win.
BATON_API absl::StatusOr<size_t> FairSelect(std::span<const Case> cases,
                                            Deadline deadline = {});

inline absl::StatusOr<size_t> FairSelect(std::initializer_list<Case> cases,
                                         Deadline deadline = {}) {
  return FairSelect(std::span<const Case>(cases.begin(), cases.size()),
                    deadline);
}

// A case that is ready from `deadline` on, for a time that is an event and not
// an error: a tick, a flush. A duration counts from this call, not from each
// Select.
inline Case OnDeadline(Deadline deadline) {
  return internal::CaseAccess::Make({.ready_at = deadline});
}

}  // namespace baton

#endif  // BATON_SELECT_H_
